"""Delayed labels that will not be due for a while. They are set aside, so that a batch costs no more for millions."""

import math
from typing import Any, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.streams.batch import Batch
from driftchain.streams.state.snapshots import seal, unseal

LEFT_AS_THEY_ARE = 200_000  # beyond these they are compressed


class Held(NamedTuple):
    messages: Batch
    due: Floats
    keys: Ints  # of their events, as is the next
    contents: Ints


class _Packed(TypedDict):
    messages: Batch
    due: Any
    keys: Any
    contents: Any


class ParkedLabels:
    def __init__(self) -> None:
        self.count = 0
        self._parts: list[tuple[float, Held | bytes]] = []  # each after its first due
        # Keys in order, with their contents and dues. Each run is over twice as long as the next, so there are few.
        self._runs: list[tuple[Ints, Ints, Floats]] = []
        self._latest = -math.inf

    @property
    def first_due(self) -> float:
        return min((due for due, _ in self._parts), default=math.inf)

    def park(self, held: Held) -> None:
        if not len(held.due):
            return
        is_packed = self.count >= LEFT_AS_THEY_ARE
        self._parts.append((held.due.min(), seal(held._asdict()) if is_packed else held))
        self.count += len(held.due)
        keys, contents, due = held.keys, held.contents, held.due
        while self._runs and len(self._runs[-1][0]) <= 2 * len(keys):
            stays = (older := self._runs.pop())[2] > self._latest
            keys, contents, due = (
                np.append(old[stays], new) for old, new in zip(older, (keys, contents, due), strict=True)
            )
        order = keys.argsort(kind="stable")
        self._runs.append((keys[order], contents[order], due[order]))

    def take_due(self, moment: float) -> list[Held]:
        """The parts of which some label is due by then, oldest first."""
        taken = [
            part if isinstance(part, Held) else Held(**unseal(part, _Packed))
            for due, part in self._parts
            if due <= moment
        ]
        self._parts = [(due, part) for due, part in self._parts if not due <= moment]
        self.count, self._latest = self.count - sum(len(part.due) for part in taken), max(self._latest, moment)
        return taken

    def look_up(self, keys: Ints, contents: Ints) -> tuple[Mask, Mask]:
        """For each event, whether a label for its key is not yet due; and whether that is for other content."""
        is_held, differs = np.zeros((2, len(keys)), bool)
        for own_keys, own_contents, due in self._runs:
            at = own_keys.searchsorted(keys, "right") - 1
            found = (own_keys[at] == keys) & (due[at] > self._latest)
            is_held, differs = is_held | found, differs | found & (own_contents[at] != contents)
        return is_held, differs
