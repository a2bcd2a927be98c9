"""How well scores rank the positive class, and how good the flags were: AUC, average precision, precision and recall.

Scores are counted in bins of their log odds, so the figures need no list of events. Scores in one bin are ties.
"""

import math
from typing import Any, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine.observations import Answered, Positive, Scored
from driftchain.service.monitoring.scoring import best_of

WIDEST = 14.0  # in log odds
FINE_BINS, COARSE_BINS = 1 << 15, 1 << 9
RARE_SHARE = 0.15
# The tables of counts: our scores on all answered events, then ours and another model's on those that it has scored.
_ALL, _SHARED, _COMPARED = range(3)
# The sums, for the first two of those.
_LABELS, _POSITIVES, _PREDICTED, _FLAGS, _TRUE_FLAGS = range(5)
TABLES, SUMS = (3, 2), (2, 5)  # their shapes, but for the bins
_NO_FLAGS, _NO_LABELS, _NOT_COMPARED = np.zeros(0, bool), np.zeros(0, np.int64), np.zeros(0, np.float32)


class Saved(TypedDict):
    positive: list[Any] | None  # the fields of Positive
    counts: Floats  # tables by (negatives, positives) by bins
    sums: Floats
    has_flags: bool


class Curve(NamedTuple):
    """From the highest scores down."""

    recall: Floats
    precision: Floats


class Ranking:
    def __init__(self, bins: int, saved: Saved | None = None) -> None:
        self.positive = Positive(*saved["positive"]) if saved and saved["positive"] else None
        self._has_flags = saved["has_flags"] if saved else False
        self._counts = np.array(saved["counts"]) if saved else np.zeros((*TABLES, bins))
        self._sums = np.array(saved["sums"]) if saved else np.zeros(SUMS)

    def state(self) -> Saved:
        return {
            "positive": list(self.positive) if self.positive else None,
            "counts": self._counts,
            "sums": self._sums,
            "has_flags": self._has_flags,
        }

    def add(self, scored: Scored, sign: float = 1.0) -> None:
        """-1 takes them back."""
        self.turn_to(scored.positive)
        if self.positive:
            self._has_flags, groups = scored.flagged is not None, np.zeros(len(scored.labels), np.int64)
            count_labels(scored, groups, sign, self._counts[None], self._sums[None])

    def expect(self, answered: Answered) -> None:
        """Count each event as a positive by its probability, and as a negative by the rest."""
        self.turn_to(answered.positive)
        if self.positive:
            self._has_flags, groups = answered.flagged is not None, np.zeros(len(answered.items), np.int64)
            count_expected(answered, groups, self._counts[None], self._sums[None])

    def turn_to(self, positive: Positive | None) -> None:
        turn(self.positive, positive, self._counts, self._sums)
        self.positive = positive

    def settle(self) -> None:
        """A label that was taken back may have been counted elsewhere. It then cancels one with a score nearby."""
        if self._counts.min() < 0:
            totals = self._counts.cumsum(axis=2)
            self._counts[:] = np.diff(np.minimum(np.maximum.accumulate(totals, 2), totals[..., -1:]).clip(0), prepend=0)
            self._sums[:] = self._sums.clip(0)

    def reach_back(self, earlier: Ranking, least: float) -> None:
        """Take as much of the earlier counts as gives this many of each side, and leave those empty."""
        earlier.turn_to(self.positive)
        self.settle()
        _reach_back(self._counts, self._sums, earlier._counts, earlier._sums, least)

    def figures(self, digits: int = 6) -> dict[str, Any]:
        """Each is None while nothing defines it, and so are `ranked` and `compare` as a whole."""
        labels, positives, own = self._measure(_ALL, digits)
        _, _, predicted, flags, _ = self._sums[_ALL].tolist()
        ranked = compare = None
        if labels and self.positive:
            ranked = {"positive": self.positive.name, "labels": round(labels), "positives": round(positives)}
            ranked |= {"rate": round(positives / labels, 6), "predicted_rate": round(predicted / labels, 6)}
            ranked["flag_rate"] = round(flags / labels, 6) if self._has_flags else None
        if labels and self._sums.item(_SHARED, _LABELS):
            shared, _, served = self._measure(_SHARED, digits)
            compare = {"labels": round(shared), **self._measure(_COMPARED, digits)[2], "served": served}
        return own | {"ranked": ranked, "compare": compare}

    @property
    def counts(self) -> Floats:
        """Negatives and positives, by bin."""
        own: Floats = self._counts[_ALL]
        return own

    def clear(self) -> None:
        self._counts[:] = self._sums[:] = 0

    def auc_error(self) -> float:
        """Of expected counts: the standard deviation of the AUC, were the labels drawn by the probabilities."""
        return float(_auc_error(self._counts[_ALL]))

    def auc_with(self, gaps: Floats) -> float:
        """Of expected counts: the AUC, were the class so much likelier in each bin."""
        moved = np.outer([-1, 1], self._counts[_ALL].sum(axis=0) * gaps)
        return float(_measure((self._counts[_ALL] + moved).clip(0), 0.0)[2])

    def curve(self, compared: bool = False) -> Curve:
        counts = self._counts[_COMPARED if compared else _ALL, :, ::-1]
        negatives, positives = counts.cumsum(axis=1)[:, counts[1] > 0]
        return Curve(positives / counts[1].sum(), positives / (positives + negatives))

    def _measure(self, table: int, digits: int) -> tuple[float, float, dict[str, float | None]]:
        """The other model is given as many flags as ours gave."""
        *_, flags, found = self._sums[min(table, _SHARED)].tolist()
        negatives, positives, auc, average_precision, among_top = _measure(self._counts[table], flags)
        found = among_top if table == _COMPARED else found
        figures = {
            "auc": auc if negatives and positives else None,
            "average_precision": average_precision if positives else None,
            "precision": found / flags if flags else None,
            "recall": found / positives if positives and self._has_flags else None,
        }
        return (
            negatives + positives,
            positives,
            {name: each and round(min(each, 1.0), digits) for name, each in figures.items()},
        )


def count_labels(scored: Scored, groups: Ints, sign: float, counts: Floats, sums: Floats) -> None:
    """The arrays are those of several rankings, and `groups` has each label's."""
    if scored.positive:
        flagged = _NO_FLAGS if scored.flagged is None else scored.flagged
        answers = scored.probabilities, scored.labels, scored.positive.number, scored.compared, flagged
        _add(*answers, groups, sign, counts, sums)


def count_expected(answered: Answered, groups: Ints, counts: Floats, sums: Floats) -> None:
    if answered.positive:
        flagged = _NO_FLAGS if answered.flagged is None else answered.flagged
        answers = answered.probabilities, _NO_LABELS, answered.positive.number, _NOT_COMPARED, flagged
        _add(*answers, groups, 1.0, counts, sums)


def turn(old: Positive | None, new: Positive | None, counts: Floats, sums: Floats) -> None:
    """Of two classes, the other's scores are the same ones in reverse. Its flags and compared scores are not."""
    if old and old.name != (new and new.name):
        mirrored, own = counts[..., _ALL, ::-1, ::-1].copy(), sums[..., _ALL, :_FLAGS].copy()
        counts[:] = sums[:] = 0
        if new and new.is_of_two:
            own[..., _POSITIVES:] = own[..., :_POSITIVES] - own[..., _POSITIVES:]
            counts[..., _ALL, :, :], sums[..., _ALL, :_FLAGS] = mirrored, own


def is_rare(figures: dict[str, Any]) -> bool:
    """Whether these figures say more than accuracy does."""
    return bool(figures["ranked"]) and not RARE_SHARE < figures["ranked"]["rate"] < 1 - RARE_SHARE


@jitable
def score_bin(probability: float, bins: int) -> Any:
    log_odds = min(max(math.log(probability / (1 - probability)), -WIDEST), WIDEST)
    return min(whole((log_odds + WIDEST) * (bins / (2 * WIDEST))), bins - 1)


@compiled
def _add(
    probabilities: Floats,
    labels: Ints,
    positive: int,
    compared: Singles,
    flagged: Mask,
    groups: Ints,
    sign: float,
    counts: Floats,
    sums: Floats,
) -> None:
    for row in range(len(groups)):
        if best_of(probabilities, row)[0] < 0:
            continue
        group, probability = groups[row], probabilities[row, positive]
        share = 1.0 * (labels[row] == positive) if len(labels) else probability
        is_flagged, is_compared = (
            len(flagged) > 0 and flagged[row],
            len(compared) > 0 and compared[row] == compared[row],
        )
        for table in range(1 + 2 * is_compared):
            own = score_bin(np.float64(compared[row]) if table == _COMPARED else probability, counts.shape[3])
            counts[group, table, 0, own] += sign * (1 - share)
            counts[group, table, 1, own] += sign * share
            if table != _COMPARED:
                sums[group, table, _LABELS] += sign
                sums[group, table, _POSITIVES] += sign * share
                sums[group, table, _PREDICTED] += sign * probability
                sums[group, table, _FLAGS] += sign * is_flagged
                sums[group, table, _TRUE_FLAGS] += sign * is_flagged * share


@compiled
def _reach_back(counts: Floats, sums: Floats, old_counts: Floats, old_sums: Floats, least: float) -> None:
    own = min(sums[_ALL, _POSITIVES], sums[_ALL, _LABELS] - sums[_ALL, _POSITIVES])
    old = min(old_sums[_ALL, _POSITIVES], old_sums[_ALL, _LABELS] - old_sums[_ALL, _POSITIVES])
    share = 0.0 if own >= least else min((least - own) / old, 1.0) if old > 0 else 1.0
    for table in range(len(counts) if old_sums[_SHARED, _LABELS] else 1):
        for side in range(2):
            for at in range(counts.shape[2]):
                counts[table, side, at] += share * old_counts[table, side, at]
                old_counts[table, side, at] = 0
    for table in range(len(sums)):
        for at in range(sums.shape[1]):
            sums[table, at] += share * old_sums[table, at]
            old_sums[table, at] = 0


@compiled
def _measure(counts: Floats, top: float) -> tuple[float, float, float, float, float]:
    """Negatives, positives, AUC, average precision, and the positives among the `top` highest scores."""
    negatives = positives = pairs = precisions = among_top = 0.0
    for at in range(counts.shape[1] - 1, -1, -1):
        bad, good = counts[0, at], counts[1, at]
        pairs += bad * (positives + good / 2)
        if good:
            among_top += good * min(max((top - negatives - positives) / (bad + good), 0.0), 1.0)
            precisions += good * (positives + good) / (negatives + positives + bad + good)
        negatives, positives = negatives + bad, positives + good
    return negatives, positives, pairs / (negatives * positives), precisions / positives, among_top


@compiled
def _auc_error(counts: Floats) -> float:
    negatives, positives, auc, _, _ = _measure(counts, 0.0)
    below, above, variance = 0.0, positives, 0.0
    for at in range(counts.shape[1]):
        bad, good = counts[0, at], counts[1, at]
        if bad + good > 0:
            # What the AUC gains if one of these events is a positive, and not a negative.
            gain = ((below + bad / 2) / negatives - auc) / positives - (
                (above - good / 2) / positives - auc
            ) / negatives
            variance += bad * good / (bad + good) * gain * gain
        below, above = below + bad, above - good
    return math.sqrt(variance)
