"""Accuracy, log loss and calibration, as step messages, `backtest` and the report all define them."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.compiled import compiled, jitable, whole

PROBABILITY_FLOOR = 0.001
CONFIDENCE_BINS = 10
_LABELS, _ANSWERED, _RIGHT, _LOSS = range(4)


class Outcomes(NamedTuple):
    """How each served answer turned out. Where there was none, it is wrong, with no confidence and no loss."""

    wrong: Mask
    confidence: Floats  # the probability of the predicted class
    loss: Floats
    best: Ints  # that class, or -1


class Saved(TypedDict):
    labels: float
    answered: float
    right: float
    loss: float  # of the answered
    gaps: Floats  # the sum of (right − confidence) in each bin of confidence


class Scorecard:
    """The figures are of the answered events. Those that came before the first label had no answer."""

    def __init__(self, saved: Saved | None = None) -> None:
        self._totals = np.array(
            [saved["labels"], saved["answered"], saved["right"], saved["loss"]] if saved else [0.0] * 4
        )
        self._gaps = np.array(saved["gaps"]) if saved else np.zeros(CONFIDENCE_BINS)

    def state(self) -> Saved:
        labels, answered, right, loss = self._totals.tolist()
        return {"labels": labels, "answered": answered, "right": right, "loss": loss, "gaps": self._gaps}

    def add(self, probabilities: Floats, labels: Ints, sign: float = 1.0) -> Outcomes:
        """Rows by classes, with 0 for a class unknown at the time; a row of zeros is no answer. -1 takes them back."""
        count = len(labels)
        outcomes = Outcomes(np.empty(count, bool), np.empty(count), np.empty(count), np.empty(count, np.int64))
        _score(probabilities, labels, sign, self._totals, self._gaps, *outcomes)
        return outcomes

    @property
    def labels(self) -> int:
        return int(self._totals[_LABELS])

    @property
    def answered(self) -> int:
        return int(self._totals[_ANSWERED])

    @property
    def accuracy(self) -> float | None:
        return float(self._totals[_RIGHT]) / self.answered if self.answered else None

    @property
    def log_loss(self) -> float | None:
        return max(float(self._totals[_LOSS]), 0.0) / self.answered if self.answered else None

    @property
    def calibration_error(self) -> float | None:
        """The expected gap between the top class's probability and how often it is right."""
        answered = float(self._totals[_ANSWERED])
        return min(sum(map(abs, self._gaps.tolist())) / answered, 1.0) if answered else None


@jitable
def log_loss(probability: float) -> float:
    return -math.log(max(probability, PROBABILITY_FLOOR))


@jitable
def best_of(probabilities: Floats | Singles, row: int) -> tuple[int, float]:
    """The predicted class and its probability; -1 and 0 for no answer."""
    best, top = -1, 0.0
    for candidate in range(probabilities.shape[1]):
        if probabilities[row, candidate] > top:
            best, top = candidate, probabilities[row, candidate]
    return best, top


@compiled
def _score(
    probabilities: Floats,
    labels: Ints,
    sign: float,
    totals: Floats,
    gaps: Floats,
    wrong: Mask,
    confidence: Floats,
    loss: Floats,
    predicted: Ints,
) -> None:
    for row in range(len(labels)):
        label, (best, top) = labels[row], best_of(probabilities, row)
        wrong[row], confidence[row], loss[row], predicted[row] = best != label, top, 0.0, best
        totals[_LABELS] += sign
        if best >= 0:
            loss[row] = log_loss(probabilities[row, label] if label < probabilities.shape[1] else 0.0)
            gaps[min(whole(top * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)] += sign * ((best == label) - top)
            totals[_ANSWERED] += sign
            totals[_RIGHT] += sign * (best == label)
            totals[_LOSS] += sign * loss[row]
