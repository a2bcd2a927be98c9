"""Learns from the labels how far the served probabilities of the positive class are off, for the estimates' sake.

The fit is an isotonic regression over the bins of the scores. It is believed as far as the labels near a bin outweigh
the prior that the probabilities are right to within _USUAL_GAP.
"""

from typing import TypedDict

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from driftchain.models.arrays import Floats
from driftchain.service.engine.observations import Positive, Scored
from driftchain.service.monitoring import ranking
from driftchain.service.monitoring.ranking import COARSE_BINS, WIDEST, Ranking

LOG_ODDS = (np.arange(COARSE_BINS) + 0.5) * (2 * WIDEST / COARSE_BINS) - WIDEST  # of each bin's middle
_CHANCES = expit(LOG_ODDS)
_REMEMBERED = 5000  # labels of the rarer side
_LABELS_PER_FIT = 2000
_USUAL_GAP = np.minimum(0.01, np.minimum(_CHANCES, 1 - _CHANCES))
_NEARNESS = np.bartlett(27)  # over 0.7 in log odds to each side
_IMAGINED = 0.01  # labels in each bin, as predicted


class Saved(TypedDict):
    fresh: ranking.Saved
    past: ranking.Saved


class Recalibration:
    def __init__(self, saved: Saved | None = None) -> None:
        self._fresh = Ranking(COARSE_BINS, saved["fresh"] if saved else None)
        self._past = Ranking(COARSE_BINS, saved["past"] if saved else None)
        self._gaps = _fitted_gaps(self._past)

    def state(self) -> Saved:
        return {"fresh": self._fresh.state(), "past": self._past.state()}

    def see(self, scored: Scored) -> None:
        if scored.arrival == "even":
            self._fresh.add(scored)

    def close_step(self, is_usual: bool) -> None:
        """The labels of a time of trouble say nothing about the answers after it."""
        if not is_usual:
            self._fresh.clear()
        elif self._fresh.counts.sum() >= _LABELS_PER_FIT:
            self._fresh.reach_back(self._past, _REMEMBERED)
            self._past, self._fresh, self._gaps = self._fresh, self._past, _fitted_gaps(self._fresh)

    def gaps(self, positive: Positive | None) -> Floats:
        """For each bin, how much likelier the class is than the answers say."""
        if positive == (fitted := self._past.positive):
            return self._gaps
        # Of two classes, the other's scores are the same ones in reverse.
        return -self._gaps[::-1] * bool(positive and fitted and positive.is_of_two and positive.name != fitted.name)


def _fitted_gaps(past: Ranking) -> Floats:
    negatives, positives = past.counts
    labels = negatives + positives + _IMAGINED
    fitted = isotonic_regression((positives + _IMAGINED * _CHANCES) / labels, weights=labels).x
    evidence = np.convolve(negatives + positives, _NEARNESS, "same") * _USUAL_GAP**2
    gaps: Floats = (fitted - _CHANCES) * evidence / (evidence + _CHANCES * (1 - _CHANCES))
    return gaps
