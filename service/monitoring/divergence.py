"""How far the shared link moved and how far each stream stands from it, both as shares of decisions that change."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown, room_for
from driftchain.models.compiled import compiled, jitable
from driftchain.service.engine.observations import ClosedStep, Names

TOP_STREAMS = 10
_MIN_LABELS, _MEMORY = 24, 100
_LABELS, _SHARE = range(2)


class Saved(TypedDict):
    streams: Floats  # for each: the labels on which its twin had a view, and the running share on which it differed
    leaders: list[int]


class Divergence:
    def __init__(self, names: Names, state: Saved | None = None) -> None:
        self._names = names
        self._streams = np.array(state["streams"]) if state else np.zeros((0, 2))
        self._leaders: list[int] = list(state["leaders"]) if state else []

    def see(self, step: ClosedStep) -> dict[str, Any]:
        if len(self._streams) < len(self._names.streams):
            self._streams = grown(self._streams, room_for(len(self._names.streams)))
        # Only this step's streams can have overtaken the leaders, so there is no need to look at all of them.
        leaders = np.array([*self._leaders, *[-1] * (TOP_STREAMS + 1 - len(self._leaders))])
        changed = _compare(step.streams, step.margins_before, step.margins_after, step.stream_margins, self._streams)
        count = _rank(np.concatenate((leaders, step.streams)), self._streams, leaders)
        self._leaders = leaders[:count].tolist()
        return {
            "chain_movement": round(changed / max(len(step.streams), 1), 4),
            "stream_divergence": [
                {"stream": self._names.streams[slot], "divergence": round(self._streams.item(slot, _SHARE), 4)}
                for slot in self._leaders
            ],
        }

    def retire(self, slots: Ints) -> None:
        self._streams[slots[slots < len(self._streams)]] = 0

    def state(self) -> Saved:
        return {"streams": self._streams, "leaders": self._leaders}


@jitable
def _best(margins: Floats, row: int) -> int:
    """-1 if all are 0."""
    best, has_view = 0, False
    for c in range(margins.shape[1]):
        best, has_view = c if margins[row, c] > margins[row, best] else best, has_view or margins[row, c] != 0
    return best if has_view else -1


@compiled
def _compare(slots: Ints, before: Floats, after: Floats, own: Floats, streams: Floats) -> int:
    changed = 0
    for row in range(len(slots)):
        slot, shared, view = slots[row], max(_best(after, row), 0), _best(own, row)
        changed += shared != max(_best(before, row), 0)
        if slot >= 0 and view >= 0:
            streams[slot, _LABELS] += 1
            streams[slot, _SHARE] += ((view != shared) - streams[slot, _SHARE]) / min(streams[slot, _LABELS], _MEMORY)
    return changed


@compiled
def _rank(slots: Ints, streams: Floats, leaders: Ints) -> int:
    """Writes the `slots` that differ most to `leaders`, which has one place to spare, and returns their number."""
    count = 0
    for at in range(len(slots)):
        slot, place, is_new = slots[at], 0, slots[at] >= 0
        for other in range(count):
            share, others = streams[slot, _SHARE], streams[leaders[other], _SHARE]
            place += others > share or (others == share and leaders[other] < slot)
            is_new &= leaders[other] != slot
        if is_new and streams[slot, _LABELS] >= _MIN_LABELS:
            for other in range(count, place, -1):
                leaders[other] = leaders[other - 1]
            leaders[place], count = slot, min(count + 1, TOP_STREAMS)
    return count
