"""A second chain that follows drift inside a step: a link for every label, on top of the slow chain's margin.

With one sample to a link the core-set loop has a closed form, which is a Kalman update when y f < 1.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import FAST_MARGIN, Turn, sign_for

NOISE = 4e-4
PENALTY = 1.0


class FastChain:
    def __init__(self, means: Floats, covariances: Floats) -> None:
        self.means, self.covariances = means, covariances

    @classmethod
    def fresh(cls, outputs: int, compact_size: int) -> "FastChain":
        return cls(np.zeros((outputs, compact_size + 2)), np.tile(np.eye(compact_size + 2), (outputs, 1, 1)))

    def run(self, turn: Turn, compact: Singles, margins: Singles) -> None:
        _run(turn.rows, turn.labels, compact, margins, turn.inputs, self.means, self.covariances, NOISE, PENALTY)

    def change_classes(self, change: ClassChange) -> None:
        # The weight on the slow margin keeps its sign, since that margin changes sign itself.
        gains = change.spreads(self.means[:, -1], 0)
        signs = np.ones((change.outputs, self.means.shape[1]))
        signs[:, -1] = change.flips
        self.means = change.means(self.means, 0)
        self.means[:, -1] = gains
        self.covariances = change.spreads(self.covariances, 0, np.eye(self.means.shape[1]))
        self.covariances *= signs[:, :, None] * signs[:, None, :]

    def remap(self, carry: Floats, novelty: Floats) -> None:
        """Go over to new features. `carry` maps the weights; `novelty` is the share of each feature that is new."""
        self.means = self.means @ carry.T
        self.covariances = carry @ self.covariances @ carry.T + np.diag(novelty)


@compiled
def fill_features(compact: Singles, item: int, features: Floats) -> None:
    """(h/√size, 1, slow margin), of which the caller sets the last for each output."""
    scale = 1 / np.sqrt(max(compact.shape[1], 1))
    for k in range(compact.shape[1]):
        features[k] = compact[item, k] * scale
    features[compact.shape[1]] = 1.0


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    compact: Singles,
    margins: Singles,
    inputs: Singles,
    means: Floats,
    covariances: Floats,
    noise: float,
    penalty: float,
) -> None:
    outputs, size = means.shape
    features, spread, decay = np.empty(size), np.zeros(size), np.sqrt(1 - noise)
    for item, label in enumerate(labels):
        fill_features(compact, item, features)
        for c in range(outputs):
            margin = features[size - 1] = np.float64(margins[item, c])
            for k in range(size):
                margin += means[c, k] * features[k]
            if label < 0:
                inputs[rows[item], c, FAST_MARGIN] = margin
                continue
            sign, gain = sign_for(label, c, outputs), 0.0
            if sign * margin < 1:
                variance = 1 / penalty
                for j in range(size):
                    total = 0.0
                    for k in range(size):
                        total += covariances[c, j, k] * features[k]
                    spread[j] = total
                    variance += total * features[j]
                gain = 1 / variance
            for j in range(size):
                means[c, j] = decay * (means[c, j] + gain * (sign - margin) * spread[j])
                scale = gain * spread[j]
                for k in range(size):
                    covariances[c, j, k] = (1 - noise) * (covariances[c, j, k] - scale * spread[k])
                covariances[c, j, j] += noise
