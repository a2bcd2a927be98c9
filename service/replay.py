"""Drives an engine from a file's events instead of from Kafka."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output
from driftchain.service.engine.safeguard import guarded
from driftchain.streams.event import Event

_BATCH_CELLS: Final = 200_000
_BATCH_EVENTS: Final = 4096


def replay(engine: Engine, events: Iterable[Event]) -> Iterator[tuple[list[Event], Output]]:
    """Each batch beside what the engine made of it. Wide events go in smaller batches, to bound memory."""
    remaining, process = iter(events), guarded(engine)
    size = 256
    while batch := list(islice(remaining, size)):
        yield batch, process(batch)
        width = max(len(event.features) for event in batch[-64:])
        size = max(256, min(_BATCH_EVENTS, _BATCH_CELLS // max(1, width)))
