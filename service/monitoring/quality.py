"""Scores the served answers and the baselines over the open step."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown, only_kept
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Scored
from driftchain.service.monitoring import scoring
from driftchain.service.monitoring.scoring import Outcomes, Scorecard, log_loss
from driftchain.streams.event import Label
from driftchain.streams.messages import class_name

_LABELS, _SERVED, _MAJORITY, _REPEAT_LAST = range(4)


class Saved(TypedDict):
    card: scoring.Saved
    hits: Floats  # for each class: its labels in this step, and how many of them each predictor got right
    majority_loss: float
    class_counts: Floats  # of all labels so far


class StepQuality:
    def __init__(self, saved: Saved | None = None) -> None:
        self._card = Scorecard(saved["card"] if saved else None)
        self._hits = np.array(saved["hits"]) if saved else np.zeros((0, 4))
        self._majority_loss = saved["majority_loss"] if saved else 0.0
        self._class_counts = np.array(saved["class_counts"]) if saved else np.zeros(0)

    def state(self) -> Saved:
        card, loss = self._card.state(), self._majority_loss
        return {"card": card, "hits": self._hits, "majority_loss": loss, "class_counts": self._class_counts}

    def see(self, scored: Scored) -> tuple[Outcomes, Floats]:
        """Also gives the majority baseline's log loss on each label."""
        outcomes, losses = self._card.add(scored.probabilities, scored.labels), np.empty(len(scored.labels))
        if (classes := self._card.classes) > len(self._hits):
            self._hits, self._class_counts = grown(self._hits, classes), grown(self._class_counts, classes)
        answers = scored.labels, outcomes.wrong, scored.majority, scored.repeat_last
        self._majority_loss = _count(*answers, self._hits, self._class_counts, self._majority_loss, losses)
        return outcomes, losses

    def close(self, classes: list[Label]) -> dict[str, Any]:
        """The step's figures, as fields of its message."""
        card, present = self._card, {label: hits for label, hits in enumerate(self._hits.tolist()) if hits[_LABELS]}
        card.classes = int(np.count_nonzero(self._class_counts))
        right = list(map(sum, zip(*present.values(), strict=True)))
        recalls = list(
            map(sum, zip(*([hit / hits[_LABELS] for hit in hits] for hits in present.values()), strict=True))
        )
        served, majority, repeat_last = (
            {
                "accuracy": round(right[by] / right[_LABELS], 4),
                "balanced_accuracy": round(recalls[by] / len(present), 4),
            }
            for by in (_SERVED, _MAJORITY, _REPEAT_LAST)
        )
        served["log_loss"], served["calibration_error"] = (
            round(card.log_loss or 0.0, 4),
            round(card.calibration_error or 0.0, 4),
        )
        majority["log_loss"] = round(self._majority_loss / right[_LABELS], 4)
        self._card, self._hits[:], self._majority_loss = Scorecard(), 0, 0.0
        return {
            "quality": served,
            "baselines": {"majority": majority, "repeat_last": repeat_last},
            "class_balance": {
                class_name(classes[c]): round(hits[_LABELS] / right[_LABELS], 4) for c, hits in present.items()
            },
        }

    def keep_classes(self, kept: Mask) -> None:
        self._hits, self._class_counts = only_kept(self._hits, kept), only_kept(self._class_counts, kept)


@compiled
def _count(
    labels: Ints,
    wrong: Mask,
    majority: Ints,
    repeat_last: Ints,
    hits: Floats,
    class_counts: Floats,
    total_loss: float,
    losses: Floats,
) -> float:
    seen, known = 0.0, 0
    for label in range(len(class_counts)):
        seen, known = seen + class_counts[label], known + (class_counts[label] > 0)
    for row in range(len(labels)):
        label = labels[row]
        # The majority baseline's probability is the class's share of the labels so far.
        losses[row] = log_loss((class_counts[label] + 1) / (seen + row + max(known, 2)))
        total_loss += losses[row]
        known += class_counts[label] == 0
        class_counts[label] += 1
        hits[label, _LABELS] += 1
        hits[label, _SERVED] += not wrong[row]
        hits[label, _MAJORITY] += majority[row] == label
        hits[label, _REPEAT_LAST] += repeat_last[row] == label
    return total_loss
