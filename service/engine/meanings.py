"""What a model's slots stand for, so that rows which one model served can be taken over by another."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.service.engine.observations import Names
from driftchain.service.engine.waiting.changes import Moves
from driftchain.streams.labels import class_key


class Meanings(NamedTuple):
    """By slot, with None for one that is not in use."""

    streams: list[str | None]
    columns: list[tuple[str, bool] | None]  # a name, and whether it holds text
    traits: list[str | None]
    classes: list[str]


def meanings_of(names: Names, traits: list[tuple[int, int, int] | None]) -> Meanings:
    """`traits` are the memory's keys."""
    columns = [
        None if name is None else (name, is_text) for name, is_text in zip(names.columns, names.is_text, strict=True)
    ]
    named = [key and repr((*(columns[at] if at >= 0 else at for at in key[:2]), key[2])) for key in traits]
    return Meanings(list(names.streams), columns, named, list(map(class_key, names.classes)))


def moves_between(old: Meanings, new: Meanings, outputs: int, step: int) -> Moves:
    return Moves(
        streams=_sources(old.streams, new.streams),
        columns=_sources(old.columns, new.columns),
        traits=_sources(old.traits, new.traits),
        classes=_sources(old.classes, new.classes),
        outputs=outputs,
        step=step,
        more_events=0,
    )


def _sources(old: Sequence[Hashable], new: Sequence[Hashable]) -> Ints:
    slots = {meaning: slot for slot, meaning in enumerate(old) if meaning is not None}
    return np.array([slots.get(meaning, -1) for meaning in new], np.int64)
