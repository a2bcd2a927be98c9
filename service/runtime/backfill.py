"""Lets labels go ahead of history that was loaded one topic after another.

Such records' Kafka timestamps say when they were loaded. Merged by those, every label would come after its event's
wait had ended, and `unlabelled_as` would be learned in its place. An early label leaks nothing, since under that
setting an event is learned only when its wait ends.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from driftchain.service.config import ModelConfig
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.event import Event
from driftchain.streams.records import Partition, Record

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

_LOOKED_AT = 3  # records of a partition, in case the first is a bad one


def is_backfill(event: Event, timestamp_ms: int, config: ModelConfig) -> bool:
    """Whether the event reached Kafka so long after it happened that labels must go first."""
    if config.unlabelled_as is None or event.time is None:
        return False
    return abs(timestamp_ms / 1000 - event.time) > config.wait_seconds / 10


class LabelsFirst:
    def __init__(self, config: ModelConfig, engine: "Engine") -> None:
        self._config, self._engine = config, engine
        self._decoders = {name: Decoder(name, topic) for name, topic in config.topics.items() if topic.role != "labels"}

    def __call__(self, held: Mapping[Partition, Sequence[Record]]) -> dict[Partition, int]:
        """How many of the fetched records go ahead of all others, by partition."""
        labels = [partition for partition in held if partition.topic not in self._decoders]
        if not labels or self._config.unlabelled_as is None:
            return {}
        # Early labels wait in the engine, which drops them past max_waiting.
        share = int(self._config.max_waiting // 2 - self._engine.gauges()["waiting_labels"]) // len(labels)
        heads = (record for p, records in held.items() if p not in labels for record in records[:_LOOKED_AT])
        return dict.fromkeys(labels, share) if share > 0 and any(map(self._is_backfill, heads)) else {}

    def _is_backfill(self, record: Record) -> bool:
        decoder = self._decoders[record.topic]
        decoded = decoder.decode(record.value, record.key, record.partition, record.offset, record.timestamp)
        events = decoded if isinstance(decoded, list) else [decoded]
        return any(isinstance(event, Event) and is_backfill(event, record.timestamp, self._config) for event in events)
