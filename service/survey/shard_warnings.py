"""Signs that the keys of a topic do not suit a model's shards."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from driftchain.models.memory.survey import FEWEST_VALUES
from driftchain.service.config import ModelConfig
from driftchain.service.survey.columns import columns_of
from driftchain.streams.batch import Batch, Ints, coded
from driftchain.streams.decode.field_map import matches
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.event import LABEL

# Of the events whose value has come before: the share that may be on another shard than the last of them.
MOST_SCATTERED, FEWEST_RETURNS = 0.05, 20


def shard_warnings(topic: str, told: Batch, partitions: Ints, model: ModelConfig) -> Iterator[str]:
    """`partitions` holds each record's."""
    is_event = told.kinds != LABEL
    events, shards = told[np.flatnonzero(is_event)], partitions[is_event] % model.shards
    if 0 < (used := len(np.unique(shards))) < model.shards:
        yield f"the events of {topic} go to only {used} of {model.shards} shards; it needs more partitions or keys"
    for name, column in columns_of(events.cells).items():
        is_id = len(set(column.texts)) >= FEWEST_VALUES if model.entities is None else matches(model.entities, name)
        if is_id and _is_scattered([*column.numbers.tolist(), *column.texts], shards[column.rows]):
            yield (
                f"{topic} is not keyed by {excerpt(name)}, so each shard remembers only a part of one's past; "
                "key it by the id that matters most"
            )
    if (labels := told[np.flatnonzero(~is_event)]) and (labels.cells.ends > labels.cells.starts).any():
        yield f'labels on {topic} have other fields, so a shard may answer one; give them a topic with role = "labels"'


def _is_scattered(values: list[Any], shards: Ints) -> bool:
    order = (codes := coded(values).codes).argsort(kind="stable")
    has_moved = (np.diff(shards[order]) != 0)[np.diff(codes[order]) == 0]
    return len(has_moved) >= FEWEST_RETURNS and bool(has_moved.mean() > MOST_SCATTERED)
