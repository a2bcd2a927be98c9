"""Remembers the newest events that have been learned, so that a repeat or a second label is known for what it is."""

from typing import Final

import msgspec

from driftchain.models.arrays import State

# For an event that was stored by a format with no fingerprints.
UNKNOWN_CONTENT: Final = -1

Generation = dict[tuple[str, str], int]  # (id, stream) -> the event's fingerprint


class Settled:
    """Two generations, so that forgetting the older needs no order."""

    def __init__(self, state: State | None = None) -> None:
        self._new, self._old = (
            msgspec.msgpack.decode(state[age], type=Generation) if state else {} for age in ("new", "old")
        )
        self._new_ids, self._old_ids = {id for id, _ in self._new}, {id for id, _ in self._old}

    def state(self) -> State:
        return {"new": msgspec.msgpack.encode(self._new), "old": msgspec.msgpack.encode(self._old)}

    def add(self, id: str, stream: str, content: int) -> None:
        self._new[id, stream] = content
        self._new_ids.add(id)

    def holds(self, id: str, stream: str | None) -> bool:
        if stream is None:
            return id in self._new_ids or id in self._old_ids
        return (id, stream) in self._new or (id, stream) in self._old

    def holds_same(self, id: str, stream: str, content: int) -> bool:
        return content in (self._new.get((id, stream)), self._old.get((id, stream)))

    def forget_beyond(self, limit: int) -> None:
        if len(self._new) >= limit // 2:
            self._new, self._old = {}, self._new
            self._new_ids, self._old_ids = set(), self._new_ids
