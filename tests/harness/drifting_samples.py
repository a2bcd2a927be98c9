"""Related streams whose curved boundary turns from step to step."""

from typing import NamedTuple

import numpy as np

STEPS, STREAMS, COLUMNS = 20, 4, 6


class Samples(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    step: np.ndarray
    stream: np.ndarray

    @property
    def place(self):
        return {"step": self.step, "stream": self.stream}

    def take(self, index):
        return Samples(*(part[index] for part in self))


def drifting(count, noise, seed):
    """The boundary makes half a turn over the steps. Each stream is up to 0.15 rad off it. `noise` flips labels."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, COLUMNS))
    step, stream = np.arange(count) * STEPS // count, random.integers(STREAMS, size=count)
    angle = np.pi * step / STEPS + np.linspace(-0.15, 0.15, STREAMS)[stream]
    along = np.cos(angle) * X[:, 0] + np.sin(angle) * X[:, 1]
    y = along + 0.7 * np.sin(1.5 * X[:, 2]) + 0.4 * X[:, 3] * X[:, 4] > 0
    return Samples(X, np.where(y ^ (random.random(count) < noise), 1, -1), step, stream)
