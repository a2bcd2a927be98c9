"""Turns the learners' margins into a calibrated probability: softmax regression, fitted online by Newton steps.

All classes share one weight for each input, so a new class needs no new weights. It learns from the inputs as they
were served, which were out of sample.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, State, compiled
from driftchain.models.turn import Turn

LABELS_PER_UPDATE = 8
HALF_LIFE = 5000.0
RIDGE = 5.0


class Blend:
    def __init__(self, prior: Floats, state: State | None = None) -> None:
        self._prior = prior
        self.weights = prior.copy()
        self._gradient = np.zeros_like(prior)
        self._hessian = np.zeros((len(prior), len(prior)))
        self._labels = np.zeros(1, np.int64)
        for name, array in (state or {}).items():
            getattr(self, name)[:] = array

    def state(self) -> State:
        return {name: getattr(self, name) for name in ("weights", "_gradient", "_hessian", "_labels")}

    def run(self, turn: Turn) -> None:
        state = self.weights, self._prior, self._gradient, self._hessian, self._labels
        _run(turn.rows, turn.labels, turn.known, turn.inputs, turn.probabilities, *state)


@compiled
def _softmax(inputs: Singles, weights: Floats, out: Floats) -> None:
    top, total = -np.inf, 0.0
    for c in range(len(out)):
        score = 0.0
        for k in range(len(weights)):
            score += weights[k] * inputs[c, k]
        out[c], top = score, max(top, score)
    for c in range(len(out)):
        out[c] = np.exp(out[c] - top)
        total += out[c]
    for c in range(len(out)):
        out[c] /= total


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    known: Ints,
    inputs: Singles,
    probabilities: Floats,
    weights: Floats,
    prior: Floats,
    gradient: Floats,
    hessian: Floats,
    learned: Ints,
) -> None:
    size = len(weights)
    fitted, mean = np.empty(probabilities.shape[1]), np.empty(size)
    keep = 0.5 ** (LABELS_PER_UPDATE / HALF_LIFE)
    for item, label in enumerate(labels):
        row = rows[item]
        classes, served = known[row], inputs[row]
        if label < 0:
            _softmax(served, weights, probabilities[row, :classes])
            continue
        if label >= classes or classes < 2:
            continue
        _softmax(served, weights, fitted[:classes])
        mean[:] = 0
        for c in range(classes):
            for k in range(size):
                mean[k] += fitted[c] * served[c, k]
        for k in range(size):
            gradient[k] += mean[k] - served[label, k]
        for c in range(classes):
            for j in range(size):
                scale = fitted[c] * (served[c, j] - mean[j])
                for k in range(size):
                    hessian[j, k] += scale * (served[c, k] - mean[k])
        learned[0] += 1
        if learned[0] % LABELS_PER_UPDATE == 0:
            weights -= np.linalg.solve(hessian + RIDGE * np.eye(size), gradient + (1 - keep) * RIDGE * (weights - prior))
            gradient[:] = 0
            hessian *= keep
