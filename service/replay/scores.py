"""The figures of a whole backtest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftchain.service.engine.observations import Scored
from driftchain.service.monitoring.ranking import FINE_BINS, Ranking, is_rare
from driftchain.service.monitoring.scoring import Scorecard


class Scores:
    def __init__(self) -> None:
        self._card, self.ranking = Scorecard(), Ranking(FINE_BINS)
        self._baselines_right = {"majority": 0, "repeat_last": 0}

    def add(self, parts: Sequence[Scored]) -> None:
        for scored in parts:
            self._count(scored, 1)
            if scored.replaced.max() >= 0:
                self._count(scored.taken_back(), -1)

    def _count(self, scored: Scored, sign: int) -> None:
        answered = self._card.add(scored.probabilities, scored.labels, float(sign)).confidence > 0
        self.ranking.add(scored, float(sign))
        for name, answers in ("majority", scored.majority), ("repeat_last", scored.repeat_last):
            self._baselines_right[name] += sign * int(np.count_nonzero((answers == scored.labels) & answered))

    def headline(self) -> str:
        if is_rare(figures := self.ranking.figures()):
            return f"average precision {shown(figures['average_precision'], '.3f')}"
        return f"accuracy {shown(self._card.accuracy, '.2%')}"

    def summary(self) -> dict[str, Any]:
        """A figure is None while nothing defines it."""
        card, baselines = self._card, self._baselines_right.items()
        return {
            "scored": card.answered,
            "unanswered": card.labels - card.answered,
            "accuracy": card.accuracy,
            "log_loss": card.log_loss,
            "calibration_error": card.calibration_error,
            **self.ranking.figures(),
            "baselines": {
                name: {"accuracy": right / card.answered if card.answered else None} for name, right in baselines
            },
        }


def shown(figure: float | None, form: str) -> str:
    return "-" if figure is None else format(figure, form)
