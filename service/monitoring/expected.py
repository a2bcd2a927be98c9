"""Quality with no labels: what the newest answers will score, if their probabilities are right.

An answer with confidence c is right with the chance c, and an event with the probability p counts as p of a positive.
This follows a shift in the features. It cannot see a changed rule, which leaves the probabilities as they were.
"""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Answered
from driftchain.service.monitoring import ranking, recalibration
from driftchain.service.monitoring.dates import iso
from driftchain.service.monitoring.quality import RANKED_LABELS
from driftchain.service.monitoring.ranking import COARSE_BINS, Ranking, score_bin
from driftchain.service.monitoring.recalibration import LOG_ODDS
from driftchain.service.monitoring.scoring import best_of

FEWEST_EVENTS, MOST_EVENTS = 256, 2048  # in a window
QUANTILES = {"p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99}
_DEVIATIONS = 1.96
_DOUBT = 0.05  # the probabilities' own error, as a share of what a figure lacks to 1
_ANSWERS, _CONFIDENCE, _VARIANCE, _SUMS = range(4)
_SHARES = np.array(list(QUANTILES.values()))


class Saved(TypedDict):
    sums: Floats
    scores: Floats
    events: int
    times: list[float]  # of the window's first and last event
    ranked: ranking.Saved
    ranked_before: ranking.Saved
    recalibration: recalibration.Saved
    latest: dict[str, Any] | None


class Expectations:
    def __init__(self, saved: Saved | None = None) -> None:
        self._sums = np.array(saved["sums"]) if saved else np.zeros(_SUMS)
        self._scores = np.array(saved["scores"]) if saved else np.zeros(COARSE_BINS)
        self._events, self._times = (saved["events"], saved["times"]) if saved else (0, [])
        self._ranked = Ranking(COARSE_BINS, saved["ranked"] if saved else None)
        self._before = Ranking(COARSE_BINS, saved["ranked_before"] if saved else None)
        self.latest = saved["latest"] if saved else None
        self.recalibration = recalibration.Recalibration(saved["recalibration"] if saved else None)

    def state(self) -> Saved:
        return {
            "sums": self._sums,
            "scores": self._scores,
            "events": self._events,
            "times": self._times,
            "ranked": self._ranked.state(),
            "ranked_before": self._before.state(),
            "recalibration": self.recalibration.state(),
            "latest": self.latest,
        }

    def see(self, answered: Answered) -> None:
        start = 0
        while start < len(answered.items):
            part = answered.part(start, start + MOST_EVENTS - self._events)
            _count(part.probabilities, part.positive.number if part.positive else -1, self._sums, self._scores)
            self._ranked.expect(part)
            self._times = [self._times[0] if self._events else part.times.item(0), part.times.item(-1)]
            self._events, start = self._events + len(part.items), start + len(part.items)
            # Without labels no step closes, and that is when these figures are needed most.
            if self._events == MOST_EVENTS:
                self.close_window()

    def close_window(self) -> None:
        """A window too small to judge stays open, and the last figures stand."""
        if self._events < FEWEST_EVENTS:
            return
        answers, confidence, variance = self._sums.tolist()
        self._ranked.reach_back(self._before, RANKED_LABELS)
        figures, totals = self._ranked.figures(4), self._scores.cumsum()
        self.latest = None
        if answers:
            ranked, positive = figures["ranked"] or {}, self._ranked.positive
            gaps, log_odds = self.recalibration.gaps(positive), LOG_ODDS[totals.searchsorted(_SHARES * answers)]
            if positive and positive.is_of_two:
                confidence += float(np.sum(self._scores * gaps * np.sign(LOG_ODDS)))
            self.latest = {
                "from": iso(self._times[0]),
                "to": iso(self._times[1]),
                "answers": int(answers),
                "scores": dict(zip(QUANTILES, (1 / (1 + np.exp(-log_odds))).round(6).tolist(), strict=True)),
                "positive": ranked.get("positive"),
                "predicted_rate": ranked.get("predicted_rate"),
                "accuracy": _with_interval(confidence / answers, math.sqrt(variance) / answers),
                "auc": figures["auc"] and _with_interval(self._ranked.auc_with(gaps), self._ranked.auc_error()),
            }
        self._before, self._ranked = self._ranked, self._before
        self._sums[:] = self._scores[:] = self._events = 0


def _with_interval(value: float, error: float) -> dict[str, float]:
    error = math.hypot(error, _DOUBT * (1 - value))
    low, high = max(value - _DEVIATIONS * error, 0.0), min(value + _DEVIATIONS * error, 1.0)
    return {"value": round(value, 4), "low": round(low, 4), "high": round(high, 4)}


@compiled
def _count(probabilities: Floats, positive: int, sums: Floats, scores: Floats) -> None:
    for row in range(len(probabilities)):
        best, top = best_of(probabilities, row)
        if best >= 0:
            sums[_ANSWERS] += 1
            sums[_CONFIDENCE] += top
            sums[_VARIANCE] += top * max(1 - top, 0.0)
            scores[score_bin(probabilities[row, positive] if positive >= 0 else top, len(scores))] += 1
