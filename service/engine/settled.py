"""Remembers the newest events that have been learned, so that a repeat or a second label is known for what it is."""

from typing import Final

import msgspec

from driftchain.models.arrays import State

# For an event that was stored by a format with no fingerprints.
UNKNOWN_CONTENT: Final = -1


class _Learned(msgspec.Struct, array_like=True, gc=False):
    stream: str
    content: int  # the event's fingerprint


# By id: its one event, or the fingerprints by stream where several use that id.
Generation = dict[str, _Learned | dict[str, int]]


class Settled:
    """Two generations, so that forgetting the older needs no order."""

    def __init__(self, state: State | None = None) -> None:
        self._new, self._old = (
            msgspec.msgpack.decode(state[age], type=Generation) if state else Generation() for age in ("new", "old")
        )
        self._added: int = state["added"] if state else 0

    def state(self) -> State:
        return {
            "new": msgspec.msgpack.encode(self._new),
            "old": msgspec.msgpack.encode(self._old),
            "added": self._added,
        }

    def add(self, id: str, stream: str, content: int) -> None:
        self._added += 1
        found = self._new.setdefault(id, learned := _Learned(stream, content))
        if found is not learned:
            self._new[id] = by_stream = _by_stream(found)
            by_stream[stream] = content

    def holds(self, id: str, stream: str | None) -> bool:
        found = [_by_stream(generation[id]) for generation in (self._new, self._old) if id in generation]
        return any(stream is None or stream in by_stream for by_stream in found)

    def holds_same(self, id: str, stream: str, content: int) -> bool:
        return (id in self._new and _by_stream(self._new[id]).get(stream) == content) or (
            id in self._old and _by_stream(self._old[id]).get(stream) == content
        )

    def forget_beyond(self, limit: int) -> None:
        if self._added >= limit // 2:
            self._new, self._old, self._added = {}, self._new, 0


def _by_stream(found: _Learned | dict[str, int]) -> dict[str, int]:
    return found if isinstance(found, dict) else {found.stream: found.content}
