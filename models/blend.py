"""Turns the learners' outputs into calibrated probabilities: softmax regression, fitted online by Newton steps.

All classes share one weight for each input, so a new class needs no new weights. It learns from the inputs as they
were served, which were out of sample.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, compiled, grown
from driftchain.models.turn import (
    FAST_MARGIN,
    INPUTS,
    NEIGHBOURS,
    SLOW_LOG_ODDS,
    SLOW_MARGIN,
    STREAM_OFFSET,
    TILES,
    TREES,
    Turn,
)

LABELS_PER_UPDATE = 8
HALF_LIFE = 20_000.0
RIDGE = 20.0
LONGEST_STEP = 0.2
PRIOR = {
    SLOW_MARGIN: 0.5,
    SLOW_LOG_ODDS: 0.1,
    FAST_MARGIN: 0.5,
    STREAM_OFFSET: 0.2,
    TILES: 0.2,
    NEIGHBOURS: 0.15,
    TREES: 0.4,
}


class Blend:
    def __init__(self, weights: Floats, gradient: Floats, hessian: Floats, labels: Ints, errors: Floats) -> None:
        self.weights, self.gradient, self.hessian, self.labels = weights, gradient, hessian, labels
        # The errors' long-run variance, their plain variance, and then each class's recent sum.
        self.errors = errors

    @classmethod
    def fresh(cls) -> "Blend":
        weights = np.array([PRIOR.get(column, 0.0) for column in range(INPUTS)])
        return cls(weights, np.zeros(INPUTS), RIDGE * np.eye(INPUTS), np.zeros(1, np.int64), np.full(2, 8.0))

    @property
    def worth(self) -> float:
        return _worth(self.errors[0], self.errors[1])

    def run(self, turn: Turn) -> None:
        self.errors = grown(self.errors, 2 + turn.probabilities.shape[1])
        _run(turn.rows, turn.labels, turn.known, turn.inputs, turn.probabilities, *vars(self).values())


@compiled
def _worth(long_run_variance: float, variance: float) -> float:
    """What a label is worth beside an independent one. Streams that share a day's weather err together."""
    return variance / max(long_run_variance, variance)


@compiled
def _softmax(inputs: Singles, row: int, classes: int, weights: Floats, out: Floats) -> None:
    """With two classes the first scores 0 and the second has the one output."""
    first = int(classes == 2)
    out[0] = total = 0.0
    top = 0.0 if first else -np.inf
    for c in range(first, classes):
        score = 0.0
        for k in range(INPUTS):
            score += weights[k] * inputs[row, c - first, k]
        out[c], top = score, max(top, score)
    for c in range(classes):
        out[c] = np.exp(out[c] - top)
        total += out[c]
    for c in range(classes):
        out[c] /= total


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    known: Ints,
    inputs: Singles,
    probabilities: Floats,
    weights: Floats,
    gradient: Floats,
    hessian: Floats,
    learned: Ints,
    errors: Floats,
) -> None:
    fitted, mean = np.empty(probabilities.shape[1]), np.empty(INPUTS)
    keep = 0.5 ** (LABELS_PER_UPDATE / HALF_LIFE)
    for item, label in enumerate(labels):
        row = rows[item]
        classes = known[row]
        if classes:
            _softmax(inputs, row, classes, weights, fitted)
        if label < 0:
            # Laplace's rule: n labels cannot justify more certainty than this. A lone class leaves room for another.
            doubt = 2 / (learned[0] + 2)
            for c in range(classes):
                probabilities[row, c] = (1 - doubt) * fitted[c] + doubt / max(classes, 2)
            continue

        learned[0] += 1
        if label < classes and classes > 1:
            first = int(classes == 2)
            mean[:] = 0
            worth = _worth(errors[0], errors[1]) ** 0.7  # discounted in full, the blend is slow to leave its prior
            for c in range(classes):
                error = fitted[c] - (c == label)
                errors[0] += error * (error + 2 * errors[2 + c])
                errors[1] += error * error
                errors[2 + c] = 0.95 * (errors[2 + c] + error)
            errors[0], errors[1] = 0.9997 * errors[0] + 1e-6, 0.9997 * errors[1] + 1e-6
            for c in range(first, classes):
                for j in range(INPUTS):
                    mean[j] += fitted[c] * inputs[row, c - first, j]
                    gradient[j] += worth * (fitted[c] - (c == label)) * inputs[row, c - first, j]
            for c in range(first, classes):
                for j in range(INPUTS):
                    scale = worth * fitted[c] * (inputs[row, c - first, j] - mean[j])
                    for k in range(INPUTS):
                        hessian[j, k] += scale * inputs[row, c - first, k]
        if learned[0] % LABELS_PER_UPDATE == 0:
            step = np.linalg.solve(hessian, gradient)
            # Labels that arrive together are often wrong together, and a full step would overshoot.
            scale = min(1.0, LONGEST_STEP / np.sqrt((step * step).sum() + 1e-300))
            for j in range(INPUTS):
                weights[j] -= scale * step[j]
                gradient[j] = 0
                for k in range(INPUTS):
                    hessian[j, k] *= keep
                hessian[j, j] += (1 - keep) * RIDGE
