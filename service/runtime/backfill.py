"""Lets labels go ahead of history that was loaded one topic after another.

Such records' Kafka timestamps say when they were loaded. Merged by those, every label would come after its event's
wait had ended, and `unlabelled_as` would be learned in its place. An early label leaks nothing, since the join
keeps it back for as long as such labels take.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from driftchain.service.config import ModelConfig
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.intake import Intake
from driftchain.streams.records import Partition, Record
from driftchain.streams.registry.client import Registry

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

_LOOKED_AT = 3  # records of a partition, in case the first is a bad one


def is_backfill(intake: Intake, config: ModelConfig) -> bool:
    """Whether some event reached Kafka so long after it happened that labels must go first."""
    delays = np.abs(intake.arrivals / 1000 - intake.batch.times)
    return config.unlabelled_as is not None and bool((delays > config.wait_seconds / 10).any())


class LabelsFirst:
    def __init__(self, config: ModelConfig, engine: Engine, registry: Registry | None = None) -> None:
        self._config, self._engine = config, engine
        self._decoders = {
            name: Decoder(name, topic, registry) for name, topic in config.topics.items() if topic.role != "labels"
        }

    def __call__(self, held: Mapping[Partition, Sequence[Record]]) -> dict[Partition, int]:
        """How many of the fetched records go ahead of all others, by partition."""
        labels = [partition for partition in held if partition.topic not in self._decoders]
        if not labels or self._config.unlabelled_as is None:
            return {}
        # Early labels wait in the engine, which drops them once their room is full.
        share = (self._engine.room_for_labels // 2 - int(self._engine.gauges()["waiting_labels"])) // len(labels)
        heads = [record for p, records in held.items() if p not in labels for record in records[:_LOOKED_AT]]
        intake = Intake(heads, self._decoders)
        goes_first = share > 0 and (bool(intake.waiting_for) or is_backfill(intake, self._config))
        return dict.fromkeys(labels, share) if goes_first else {}
