"""What each transaction did to the engine, so that it can be done again after a crash."""

from typing import Any, Literal

import msgspec

from driftchain.streams.event import Event
from driftchain.streams.state.snapshots import Mark, unseal

# A part of the engine that starts afresh, because its state made the engine fail.
Renewal = Literal["monitor", "model"]


class Entry(msgspec.Struct):
    # `replace`: the state was made new, imported or rolled back, so no replay leads past this entry.
    action: Literal["process", "tick", "configure", "replace"]
    mark: Mark
    events: list[Any] = []  # of Event, read back unchecked so that the engine sees exactly what it saw before
    config: dict[str, Any] = {}
    renewal: Renewal | None = None  # before the events


def read_entry(sealed: bytes) -> Entry:
    entry = unseal(sealed, Entry)
    entry.events = [Event(*fields) for fields in entry.events]
    return entry
