"""What each transaction did to the engine, so that it can be done again after a crash."""

from typing import Any, Literal

import msgspec

from driftchain.streams.batch import Batch
from driftchain.streams.state.letters import Letter
from driftchain.streams.state.snapshots import Mark

# A part of the engine that starts afresh, because its state made the engine fail.
Renewal = Literal["monitor", "model"]


class Entry(msgspec.Struct):
    # `replace`: the state was made new, imported or rolled back, so no replay leads past this entry.
    # `shelve`: pages were written for a snapshot.
    action: Literal["process", "tick", "configure", "replace", "shelve"]
    mark: Mark
    batch: Batch | None = None
    config: dict[str, Any] = {}
    renewal: Renewal | None = None  # before the batch
    room: int | None = None  # the bytes of disk that the waiting events may take from this entry on
    rejects: dict[str, int] = {}  # the records beside the batch that were rejected, by their code
    is_tallied: bool = False  # the report topic has all the outputs up to here
    letters: list[Letter] = []  # what concerned this shard in those that it read after the batch
    pages: list[tuple[int, int]] = []  # the name and offset of each that the waiting topic has got since the last entry
