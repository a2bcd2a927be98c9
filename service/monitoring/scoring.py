"""Accuracy, log loss and calibration over a whole replay, from the predictions as they were served."""

import math
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.service.engine.observations import Scored
from driftchain.service.monitoring.quality import CONFIDENCE_BINS, PROBABILITY_FLOOR


class Scorecard:
    """No answer is wrong for accuracy, and uniform over all the classes seen by the end for log loss."""

    def __init__(self) -> None:
        self.labels = 0
        self._right = 0
        self._unanswered = 0
        self._loss = 0.0
        self._classes = 0
        self._gaps = np.zeros(CONFIDENCE_BINS)  # confidence less hits, summed in bins of confidence
        self._baseline_right = {"majority": 0, "repeat_last": 0}

    def add(self, scored: Scored) -> None:
        self.add_rows(scored.probabilities, scored.labels)
        self._baseline_right["majority"] += int(np.count_nonzero(scored.majority == scored.labels))
        self._baseline_right["repeat_last"] += int(np.count_nonzero(scored.repeat_last == scored.labels))

    def add_rows(self, probabilities: Floats, labels: Ints) -> None:
        """Rows by classes, with 0 for a class unknown at the time; a row of zeros is no answer."""
        self.labels += len(labels)
        self._classes = max(self._classes, probabilities.shape[1], int(labels.max(initial=-1)) + 1)
        answered = probabilities.any(axis=1)
        self._unanswered += int(np.count_nonzero(~answered))
        if not answered.any():
            return
        rows = np.pad(probabilities[answered], ((0, 0), (0, self._classes - probabilities.shape[1])))
        labels = labels[answered]
        right, confidence = rows.argmax(axis=1) == labels, rows.max(axis=1)
        self._right += int(np.count_nonzero(right))
        self._loss -= float(np.log(np.maximum(rows[np.arange(len(rows)), labels], PROBABILITY_FLOOR)).sum())
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(np.int64)
        self._gaps += np.bincount(bins, confidence - right, CONFIDENCE_BINS)

    @property
    def accuracy(self) -> float | None:
        return self._share(self._right)

    @property
    def log_loss(self) -> float | None:
        return self._share(self._loss + self._unanswered * math.log(max(2, self._classes)))

    @property
    def calibration_error(self) -> float | None:
        """The expected gap between the top class's probability and how often it is right."""
        answered = self.labels - self._unanswered
        return float(np.abs(self._gaps).sum()) / answered if answered else None

    def summary(self) -> dict[str, Any]:
        """A figure is None while nothing defines it."""
        return {
            "scored": self.labels,
            "accuracy": self.accuracy,
            "log_loss": self.log_loss,
            "calibration_error": self.calibration_error,
            "baselines": {name: {"accuracy": self._share(right)} for name, right in self._baseline_right.items()},
        }

    def _share(self, total: float) -> float | None:
        return total / self.labels if self.labels else None
