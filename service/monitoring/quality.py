"""Scores the served answers and the baselines over the open step."""

from typing import Any, NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, grown, only_kept
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Scored
from driftchain.streams.event import Label
from driftchain.streams.messages import class_name

PROBABILITY_FLOOR = 0.001
CONFIDENCE_BINS = 10
_LABELS, _SERVED, _MAJORITY, _REPEAT_LAST = range(4)


class Outcomes(NamedTuple):
    """How each served answer turned out."""

    wrong: Mask
    confidence: Floats  # the probability of the predicted class; 0 where there was no answer
    loss: Floats
    majority_loss: Floats


class StepQuality:
    def __init__(self, state: State | None = None) -> None:
        # Per class: its labels in this step, and how many of them each predictor got right.
        self._hits = np.array(state["hits"]) if state else np.zeros((0, 4))
        # Per bin of confidence: the sum of (right − confidence).
        self._gaps = np.array(state["gaps"]) if state else np.zeros(CONFIDENCE_BINS)
        self._losses = np.array(state["losses"]) if state else np.zeros(2)
        self._class_counts = np.array(state["class_counts"]) if state else np.zeros(0)

    def see(self, scored: Scored) -> Outcomes:
        classes = max(scored.probabilities.shape[1], int(scored.labels.max()) + 1)
        self._hits, self._class_counts = grown(self._hits, classes), grown(self._class_counts, classes)
        answers = (scored.labels, scored.probabilities, scored.majority, scored.repeat_last)
        return Outcomes(*_score(*answers, self._hits, self._gaps, self._losses, self._class_counts))

    def close(self, classes: list[Label]) -> dict[str, Any]:
        """The step's figures, as fields of its message."""
        present = np.flatnonzero(self._hits[:, _LABELS])
        hits = self._hits[present]
        labels = hits[:, _LABELS].sum()
        accuracy = (hits.sum(axis=0) / labels).tolist()
        balanced = (hits / hits[:, :1]).sum(axis=0) / len(hits)
        served, majority, repeat_last = (
            {"accuracy": round(accuracy[predictor], 4), "balanced_accuracy": round(float(balanced[predictor]), 4)}
            for predictor in (_SERVED, _MAJORITY, _REPEAT_LAST)
        )
        served["log_loss"], majority["log_loss"] = (round(loss, 4) for loss in (self._losses / labels).tolist())
        served["calibration_error"] = round(float(np.abs(self._gaps).sum() / labels), 4)
        shares = zip(present.tolist(), (hits[:, _LABELS] / labels).tolist(), strict=True)
        self._hits[:], self._gaps[:], self._losses[:] = 0, 0, 0
        return {
            "quality": served,
            "baselines": {"majority": majority, "repeat_last": repeat_last},
            "class_balance": {class_name(classes[label]): round(share, 4) for label, share in shares},
        }

    def keep_classes(self, kept: Mask) -> None:
        self._hits, self._class_counts = only_kept(self._hits, kept), only_kept(self._class_counts, kept)

    def state(self) -> State:
        return {"hits": self._hits, "gaps": self._gaps, "losses": self._losses, "class_counts": self._class_counts}


@compiled
def _score(
    labels: Ints,
    probabilities: Floats,
    majority: Ints,
    repeat_last: Ints,
    hits: Floats,
    gaps: Floats,
    losses: Floats,
    class_counts: Floats,
) -> tuple[Mask, Floats, Floats, Floats]:
    wrong, confidence, loss = np.ones(len(labels), np.bool_), np.zeros(len(labels)), np.empty(len(labels))
    majority_loss = np.empty(len(labels))
    seen, known = class_counts.sum(), int(np.count_nonzero(class_counts))
    for row, label in enumerate(labels):
        for candidate, probability in enumerate(probabilities[row]):
            if probability > confidence[row]:
                confidence[row], wrong[row] = probability, candidate != label
        if confidence[row] > 0:
            truth = probabilities[row, label] if label < probabilities.shape[1] else 0.0
            gaps[min(int(confidence[row] * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)] += 1 - wrong[row] - confidence[row]
        else:
            truth = 1 / max(known, 2)
        loss[row] = -np.log(max(truth, PROBABILITY_FLOOR))
        losses[0] += loss[row]
        # The majority baseline's probability is the class's share of the labels so far.
        majority_loss[row] = -np.log(max((class_counts[label] + 1) / (seen + max(known, 2)), PROBABILITY_FLOOR))
        losses[1] += majority_loss[row]
        known += int(class_counts[label] == 0)
        class_counts[label] += 1
        seen += 1
        hits[label, _LABELS] += 1
        hits[label, _SERVED] += not wrong[row]
        hits[label, _MAJORITY] += majority[row] == label
        hits[label, _REPEAT_LAST] += repeat_last[row] == label
    return wrong, confidence, loss, majority_loss
