"""Keeps the blend from learning from answers that were served between a sudden change and its first labels.

The members learn the change at once, but for a whole delay the labels still show what they said before. A blend that
learned from that would come to distrust or even reverse them, and stay wrong for another delay or two.
"""

from driftchain.models.arrays import Ints
from driftchain.models.online.ensemble import Ensemble
from driftchain.service.engine.waiting.served import ServedRows

# With fewer answers on their way, the blend does better by following them.
FEWEST_STALE = 1000


class StaleAnswers:
    def __init__(self, before: int = 0) -> None:
        self.before = before  # a serial

    def close_step(self, surprise: list[int], ensemble: Ensemble) -> None:
        """`surprise` is the monitor's."""
        events, serial = surprise
        is_new = events > self.before and events - serial >= FEWEST_STALE
        self.before = events if is_new else self.before
        ensemble.review_blend(is_new)

    def hide(self, served: ServedRows, rows: Ints) -> None:
        if self.before:
            served.known[rows[served.serials[rows] < self.before]] = 0
