"""Turns the learners' outputs into calibrated probabilities, fitted online by Newton steps (Fisher scoring).

    p_c = (1 − ε) softmax(θ·inputs_c) + ε/classes

All classes share θ, so a new class needs no new weights. ε is the share of labels that look random: without it the
blend is too sure far from the boundary and, to make up for that, too timid near it. The blend learns from the inputs
as they were served, which were out of sample.
"""

import numpy as np

from driftchain.models import turn
from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.turn import INPUTS, Turn

LABELS_PER_UPDATE = 8
HALF_LIFE = 20_000.0
RIDGE = 20.0
LONGEST_STEP = 0.2
# The last weight is the log odds of ε over this scale, which lets it move faster than θ under the same ridge.
NOISE_SCALE = 4.0
PRIOR = {
    turn.SLOW_MARGIN: 0.5,
    turn.SLOW_LOG_ODDS: 0.1,
    turn.FAST_MARGIN: 0.5,
    turn.STREAM_OFFSET: 0.2,
    turn.TILES: 0.2,
    turn.NEIGHBOURS: 0.15,
    turn.TREES: 0.4,
    INPUTS: -4 / NOISE_SCALE,
}


class Blend:
    def __init__(self, weights: Floats, gradient: Floats, hessian: Floats, labels: Ints, errors: Floats) -> None:
        self.weights, self.gradient, self.hessian, self.labels = weights, gradient, hessian, labels
        # The errors' long-run variance, their plain variance, and then each class's recent sum.
        self.errors = errors

    @classmethod
    def fresh(cls) -> "Blend":
        weights = np.array([PRIOR.get(column, 0.0) for column in range(INPUTS + 1)])
        return cls(weights, np.zeros(INPUTS + 1), RIDGE * np.eye(INPUTS + 1), np.zeros(1, np.int64), np.full(2, 8.0))

    @property
    def worth(self) -> float:
        return _worth(self.errors)

    def run(self, items: Turn) -> None:
        self.errors = grown(self.errors, 2 + items.probabilities.shape[1])
        _run(items.rows, items.labels, items.known, items.inputs, items.probabilities, *vars(self).values())


@compiled
def _worth(errors: Floats) -> float:
    """What a label is worth beside an independent one. Streams that share a day's weather err together."""
    return float(errors[1] / max(errors[0], errors[1]))


@compiled
def _note_errors(errors: Floats, shares: Floats, classes: int, label: int) -> None:
    for c in range(classes):
        error = shares[c] - (c == label)
        errors[0] += error * (error + 2 * errors[2 + c])
        errors[1] += error * error
        errors[2 + c] = 0.95 * (errors[2 + c] + error)
    errors[0], errors[1] = 0.9997 * errors[0] + 1e-6, 0.9997 * errors[1] + 1e-6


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
        out[c] = np.exp(out[c] - top) if out[c] < top else 1.0
        total += out[c]
    for c in range(classes):
        out[c] /= total


@compiled
def _noise(weights: Floats) -> float:
    return float(1 / (1 + np.exp(-NOISE_SCALE * weights[INPUTS])))


@compiled
def _newton_step(weights: Floats, gradient: Floats, hessian: Floats) -> None:
    step, keep = np.linalg.solve(hessian, gradient), 0.5 ** (LABELS_PER_UPDATE / HALF_LIFE)
    # Labels that arrive together are often wrong together, and a full step would overshoot.
    scale = min(1.0, LONGEST_STEP / np.sqrt((step * step).sum() + 1e-300))
    for j in range(INPUTS + 1):
        weights[j] -= scale * step[j]
        gradient[j] = 0
        for k in range(INPUTS + 1):
            hessian[j, k] *= keep
        hessian[j, j] += (1 - keep) * RIDGE
    # At either end ε would have no slope to come back on.
    weights[INPUTS] = min(max(weights[INPUTS], -12 / NOISE_SCALE), 0.0)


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
    shares, mean, slope = np.empty(probabilities.shape[1]), np.empty(INPUTS), np.empty(INPUTS + 1)
    noise = _noise(weights)
    for item, label in enumerate(labels):
        row = rows[item]
        classes = known[row]
        if classes:
            _softmax(inputs, row, classes, weights, shares)
        if label < 0:
            # Laplace's rule: n labels cannot justify more certainty than this. A lone class leaves room for another.
            doubt = max(2 / (learned[0] + 2), noise * (classes > 1))
            for c in range(classes):
                probabilities[row, c] = (1 - doubt) * shares[c] + doubt / max(classes, 2)
            continue

        learned[0] += 1
        if label < classes and classes > 1:
            first = int(classes == 2)
            worth = _worth(errors) ** 0.7  # discounted in full, the blend is slow to leave its prior
            mean[:] = 0
            for c in range(first, classes):
                for j in range(INPUTS):
                    mean[j] += shares[c] * inputs[row, c - first, j]
            for c in range(first, classes):
                probability = (1 - noise) * shares[c] + noise / classes
                for j in range(INPUTS):
                    slope[j] = (1 - noise) * shares[c] * (inputs[row, c - first, j] - mean[j])
                slope[INPUTS] = NOISE_SCALE * noise * (1 - noise) * (1 / classes - shares[c])
                # Of two classes, the first has the opposite slope, so the second's terms stand for both.
                information = worth / (probability * (1 - probability) if first else probability)
                surprise = information * ((c == label) - first * probability)
                for j in range(INPUTS + 1):
                    gradient[j] -= surprise * slope[j]
                    for k in range(INPUTS + 1):
                        hessian[j, k] += information * slope[j] * slope[k]
            _note_errors(errors, shares, classes, label)
        if learned[0] % LABELS_PER_UPDATE == 0:
            _newton_step(weights, gradient, hessian)
            noise = _noise(weights)
