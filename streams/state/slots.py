"""Gives names small numbers, up to a limit, and takes them back from names that have gone quiet."""

import heapq
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray


class Saved(TypedDict):
    names: list[str | None]  # by slot
    seen: NDArray[np.int64]


class Slots:
    def __init__(self, limit: int, state: Saved | None = None) -> None:
        self.limit = limit
        self.names: list[str | None] = list(state["names"]) if state else []
        self.seen = np.zeros(max(limit, len(self.names)) + 1, np.int64)  # when each slot last was; -1 has one too
        if state:
            self.seen[: len(self.names)] = state["seen"]
        self._slot_of = {name: slot for slot, name in enumerate(self.names) if name is not None}
        self._free = [slot for slot, name in enumerate(self.names) if name is None]
        self.changes = 0  # slots taken or freed by this object
        self.find = self._slot_of.get
        self._copy: tuple[int, tuple[str | None, ...]] = (-1, ())

    @property
    def names_now(self) -> tuple[str | None, ...]:
        """They stay as they are when slots change."""
        if self._copy[0] != self.changes:
            self._copy = self.changes, tuple(self.names)
        return self._copy[1]

    def state(self) -> Saved:
        return {"names": self.names, "seen": self.seen[: len(self.names)]}

    def __len__(self) -> int:
        return len(self._slot_of)

    def __contains__(self, name: str) -> bool:
        return name in self._slot_of

    @property
    def is_crowded(self) -> bool:
        return len(self) >= 0.9 * self.limit

    def take(self, name: str) -> int:
        """The name's slot, new if need be; -1 if all are taken."""
        if name not in self._slot_of and len(self) < self.limit:
            if not self._free:
                self._free.append(len(self.names))
                self.names.append(None)
            self._slot_of[name] = slot = heapq.heappop(self._free)
            self.names[slot], self.changes = name, self.changes + 1
        return self._slot_of.get(name, -1)

    def retire_under_pressure(self, unseen_since: int) -> NDArray[np.int64]:
        """Once nine tenths are taken, free up to a quarter: the longest quiet of those unseen since that time."""
        if not self.is_crowded:
            return np.zeros(0, np.int64)
        taken = np.array(sorted(self._slot_of.values()), np.int64)
        quiet = taken[self.seen[taken] < unseen_since]
        retired = quiet[np.argsort(self.seen[quiet], kind="stable")[: max(1, len(taken) // 4)]]
        for slot in retired.tolist():
            del self._slot_of[self.names[slot] or ""]
            self.names[slot], self.changes = None, self.changes + 1
            heapq.heappush(self._free, slot)
        return retired
