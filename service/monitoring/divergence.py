"""How far the shared link moved and how far each stream stands from it, both as shares of decisions that change."""

from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, State, grown, room_for
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import ClosedStep, Names

TOP_STREAMS = 10
_MIN_LABELS, _MEMORY = 24, 100


class Divergence:
    def __init__(self, names: Names, state: State | None = None) -> None:
        self._names = names
        # Per stream: the labels on which its twin had a view, and the running share on which it differed.
        self._streams = np.array(state["streams"]) if state else np.zeros((0, 2))
        self._leaders: list[int] = list(state["leaders"]) if state else []

    def see(self, step: ClosedStep) -> dict[str, Any]:
        self._streams = grown(self._streams, room_for(int(step.streams.max()) + 1))
        changed = _compare(step.streams, step.margins_before, step.margins_after, step.stream_margins, self._streams)
        # Only this step's streams can have overtaken the leaders, so there is no need to look at all of them.
        slots = np.array(sorted({*step.streams.tolist(), *self._leaders} - {-1}), np.int64)
        slots = slots[self._streams[slots, 0] >= _MIN_LABELS]
        self._leaders = slots[np.argsort(-self._streams[slots, 1], kind="stable")[:TOP_STREAMS]].tolist()
        shares = self._streams[self._leaders, 1].round(4).tolist()
        return {
            "chain_movement": round(changed / len(step.streams), 4),
            "stream_divergence": [
                {"stream": self._names.streams[slot], "divergence": share}
                for slot, share in zip(self._leaders, shares, strict=True)
            ],
        }

    def retire(self, slots: Ints) -> None:
        self._streams[slots[slots < len(self._streams)]] = 0

    def state(self) -> State:
        return {"streams": self._streams, "leaders": self._leaders}


@compiled
def _compare(slots: Ints, before: Floats, after: Floats, own: Floats, streams: Floats) -> int:
    changed = 0
    for row, slot in enumerate(slots):
        shared = np.argmax(after[row])
        changed += int(shared != np.argmax(before[row]))
        if slot >= 0 and own[row].any():
            streams[slot, 0] += 1
            differs = np.argmax(own[row]) != shared
            streams[slot, 1] += (differs - streams[slot, 1]) / min(streams[slot, 0], _MEMORY)
    return changed
