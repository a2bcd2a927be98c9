"""Decides which members rest. One that rests still learns, but is asked for no predictions."""

from collections.abc import Mapping
from typing import TypedDict

from driftchain.models.online.blend import Blend

# A member is judged once the labels that it spoke on add up to this log loss. With a rare class that takes long.
TRIAL_LOSS = 250.0
# It rests if it has saved less than this share of that.
LEAST_USE = 0.004
REVIEW_LABELS = 512
# In labels. Each rest in a row is twice as long as the last.
FIRST_REST, LONGEST_REST = 8192, 65_536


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

    def review(self, blend: Blend, candidates: Mapping[str, slice]) -> None:
        """`candidates` are the members that may rest, with their columns in the blend."""
        if (now := blend.labels) < self._reviewed_at + REVIEW_LABELS:
            return
        self._reviewed_at = now
        self.resting_until = {name: until for name, until in self.resting_until.items() if until > now}
        for name, columns in candidates.items():
            if name in self.resting_until:
                continue
            saved, loss = blend.usefulness(columns)
            if loss >= TRIAL_LOSS and saved < LEAST_USE * loss:
                blend.drop(columns)
                rest = self._next_rest.get(name, FIRST_REST)
                self.resting_until[name], self._next_rest[name] = now + rest, min(2 * rest, LONGEST_REST)
            elif loss >= 4 * TRIAL_LOSS:
                self._next_rest.pop(name, None)
