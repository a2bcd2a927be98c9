"""Scores the served answers and the baselines over the open step, on the same events."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown, only_kept
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Scored
from driftchain.service.monitoring import ranking, scoring
from driftchain.service.monitoring.ranking import COARSE_BINS, Ranking
from driftchain.service.monitoring.scoring import Outcomes, Scorecard, log_loss
from driftchain.streams.event import Label
from driftchain.streams.messages import class_name

# A step may hold one positive or none. So ranking figures reach back until they have so many of each side.
RANKED_LABELS = 100
_LABELS, _SERVED, _MAJORITY, _REPEAT_LAST, _ANSWERED = range(5)


class Saved(TypedDict):
    card: scoring.Saved
    hits: Floats  # for each class: its labels in this step, how many each predictor got right, and how many had answers
    majority_loss: float
    ranked: ranking.Saved | None  # the open step's labels
    ranked_before: ranking.Saved | None  # those of earlier steps, faded


class StepQuality:
    def __init__(self, classes: list[Label], saved: Saved | None = None) -> None:
        """`classes` is a live view."""
        self._classes, self._card = classes, Scorecard(saved["card"] if saved else None)
        self._hits = np.array(saved["hits"]) if saved else np.zeros((0, _ANSWERED + 1))
        self._majority_loss = saved["majority_loss"] if saved else 0.0
        self._ranked = Ranking(COARSE_BINS, saved["ranked"] if saved else None)
        self._before = Ranking(COARSE_BINS, saved["ranked_before"] if saved else None)

    def state(self) -> Saved:
        return {
            "card": self._card.state(),
            "hits": self._hits,
            "majority_loss": self._majority_loss,
            "ranked": self._ranked.state(),
            "ranked_before": self._before.state(),
        }

    def see(self, scored: Scored) -> Outcomes:
        """A correction takes back the label that it replaces. If that was in an earlier step, it takes back one of
        this step with the same class and outcome, or else is counted as one label more."""
        self._hits = grown(self._hits, int(max(scored.labels.max(), scored.replaced.max())) + 1)
        outcomes, takes_back = self._card.add(scored.probabilities, scored.labels), np.zeros(len(scored.labels), bool)
        answers = scored.labels, scored.replaced, outcomes.best, scored.majority, scored.repeat_last, scored.shares
        self._majority_loss = _count(*answers, self._hits, self._majority_loss, takes_back)
        self._ranked.add(scored)
        if takes_back.any():
            old = scored.only(takes_back).taken_back()
            self._card.add(old.probabilities, old.labels, -1.0)
            self._ranked.add(old, -1.0)
        return outcomes

    def close(self) -> dict[str, Any]:
        """The step's figures, as fields of its message. They are None if no event had an answer."""
        card, by_class = self._card, self._hits.tolist()
        answered = [hits for hits in by_class if hits[_ANSWERED]]
        served, majority, repeat_last = (
            {
                "accuracy": _share(sum(hits[by] for hits in answered), card.answered),
                "balanced_accuracy": _share(sum(hits[by] / hits[_ANSWERED] for hits in answered), len(answered)),
            }
            for by in (_SERVED, _MAJORITY, _REPEAT_LAST)
        )
        served["log_loss"] = card.log_loss and round(card.log_loss, 4)
        served["calibration_error"] = card.calibration_error and round(card.calibration_error, 4)
        majority["log_loss"] = _share(self._majority_loss, card.answered)

        self._ranked.reach_back(self._before, RANKED_LABELS)
        figures = self._ranked.figures(4)
        self._before, self._ranked = self._ranked, self._before
        self._card, self._hits[:], self._majority_loss = Scorecard(), 0, 0.0
        return {
            "labels": card.labels,
            "unanswered": card.labels - card.answered,
            "ranked": figures.pop("ranked"),
            "compare": figures.pop("compare"),
            "quality": served | figures,
            "baselines": {"majority": majority, "repeat_last": repeat_last},
            "class_balance": {
                class_name(label): _share(hits[_LABELS], card.labels)
                for label, hits in zip(self._classes, by_class, strict=False)
                if hits[_LABELS]
            },
        }

    def keep_classes(self, kept: Mask) -> None:
        self._hits = only_kept(self._hits, kept)


def _share(part: float, whole: float) -> float | None:
    return round(max(part, 0.0) / whole, 4) if whole else None


@compiled
def _count(
    labels: Ints,
    replaced: Ints,
    best: Ints,
    majority: Ints,
    repeat_last: Ints,
    shares: Singles,
    hits: Floats,
    total_loss: float,
    takes_back: Mask,
) -> float:
    for row in range(len(labels)):
        old = replaced[row]
        if old >= 0:
            answered, right = hits[old, _ANSWERED], hits[old, _SERVED]
            alike = hits[old, _LABELS] - answered if best[row] < 0 else right if best[row] == old else answered - right
            takes_back[row] = alike > 0
        for sign in range(-1 if takes_back[row] else 1, 2, 2):
            label = labels[row] if sign > 0 else old
            hits[label, _LABELS] += sign
            if best[row] >= 0:
                total_loss += sign * log_loss(np.float64(shares[row, label]))
                hits[label, _ANSWERED] += sign
                hits[label, _SERVED] += sign * (best[row] == label)
                for by in range(_MAJORITY, _REPEAT_LAST + 1):
                    answer = majority[row] if by == _MAJORITY else repeat_last[row]
                    hits[label, by] = min(max(hits[label, by] + sign * (answer == label), 0), hits[label, _ANSWERED])
    return total_loss
