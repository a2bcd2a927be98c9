"""Remembers which events have had their label."""

from driftchain.models.arrays import State


class Settled:
    """The newest events whose label has been learned, so that a second label is known for what it is."""

    def __init__(self, state: State | None) -> None:
        state = state or {"new": {}, "old": {}}
        # id -> its stream, or its streams where several use that id
        self._new, self._old = (
            {id: streams if isinstance(streams, str) else set(streams) for id, streams in state[age].items()}
            for age in ("new", "old")
        )
        self._added: int = state.get("added", 0)

    def state(self) -> State:
        new, old = (
            {id: streams if isinstance(streams, str) else sorted(streams) for id, streams in generation.items()}
            for generation in (self._new, self._old)
        )
        return {"new": new, "old": old, "added": self._added}

    def add(self, id: str, stream: str) -> None:
        self._added += 1
        streams = self._new.setdefault(id, stream)
        if streams != stream:
            if isinstance(streams, str):
                self._new[id] = {streams, stream}
            else:
                streams.add(stream)

    def holds(self, id: str, stream: str | None) -> bool:
        found = [generation[id] for generation in (self._new, self._old) if id in generation]
        return any(stream in (None, streams) or (isinstance(streams, set) and stream in streams) for streams in found)

    def forget_beyond(self, limit: int) -> None:
        if self._added >= limit // 2:
            self._new, self._old, self._added = {}, self._new, 0
