"""Decides which members rest. One that rests still learns, but is asked for no predictions."""

from collections.abc import Iterable
from typing import TypedDict

from driftchain.models.online.blend import Blend

# A member is judged once the labels that it spoke on add up to this log loss. With a rare class that takes long.
TRIAL_LOSS = 250.0
PROVEN_LOSS = 4 * TRIAL_LOSS  # after which its past rests are forgotten
REVIEW_LABELS = 1024
# In labels. Each rest in a row is twice as long as the last.
FIRST_REST, LONGEST_REST = 8192, 65_536
_FOR_EVER = 1 << 62


class Saved(TypedDict):
    reviewed_at: int
    resting_until: dict[str, int]
    next_rest: dict[str, int]


class Rota:
    def __init__(self, saved: Saved | None = None) -> None:
        self._reviewed_at = saved["reviewed_at"] if saved else 0
        self.resting_until = saved["resting_until"] if saved else {}  # by member: a count of the blend's labels
        self._next_rest = saved["next_rest"] if saved else {}

    def state(self) -> Saved:
        return {"reviewed_at": self._reviewed_at, "resting_until": self.resting_until, "next_rest": self._next_rest}

    def is_due(self, blend: Blend) -> bool:
        return blend.labels >= self._reviewed_at + REVIEW_LABELS

    def start_over(self, benched: Iterable[str]) -> None:
        """All are asked again, but for these, which rest until the next such call."""
        self.resting_until, self._next_rest = dict.fromkeys(benched, _FOR_EVER), {}

    def review(self, blend: Blend, candidates: Iterable[tuple[str, slice, float]]) -> None:
        """`candidates` are the members that may rest: each one's name, its columns in the blend, and its least use."""
        now = self._reviewed_at = blend.labels
        self.resting_until = {name: until for name, until in self.resting_until.items() if until > now}
        for name, columns, least_use in candidates:
            if name in self.resting_until or (loss := blend.exposure(columns)) < TRIAL_LOSS:
                continue
            if blend.saved_loss(columns) < least_use * loss:
                blend.drop(columns)
                rest = self._next_rest.get(name, FIRST_REST)
                self.resting_until[name], self._next_rest[name] = now + rest, min(2 * rest, LONGEST_REST)
            elif loss >= PROVEN_LOSS:
                self._next_rest.pop(name, None)
