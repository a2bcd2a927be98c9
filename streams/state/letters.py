"""What the shards of a model tell each other. A transaction of a shard may hold one letter, which all the others read.

A label that finds no event at home stays there as an early label, and is *offered*. The shard that has its event
takes it and *claims* it, and only then does the first let it go. In case the label came first, each shard also
*announces* the events that come without one, and a shard that holds such a label offers it again.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from driftchain.streams.batch import Coded, Floats, Ints, Mask
from driftchain.streams.event import Label


class Keys(msgspec.Struct):
    """The fingerprints by which the join knows events."""

    ids: Ints
    streams: Ints

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Ints | slice) -> Keys:
        return Keys(self.ids[rows], self.streams[rows])


class Offers(msgspec.Struct):
    keys: Keys
    labels: Coded[Label]
    times: Floats
    states_time: Mask
    is_again: bool = False  # so the event's shard may have taken them since, and later ones too

    def __getitem__(self, rows: Ints) -> Offers:
        return Offers(self.keys[rows], self.labels[rows], self.times[rows], self.states_time[rows], self.is_again)


class SharedLessons(msgspec.Struct):
    """Labelled events as their own shard saw them. Each shard has its own slots, so these say what they stand for."""

    column_meanings: list[tuple[str, bool] | None]
    trait_meanings: list[str | None]
    cells: Floats
    traits: NDArray[np.float32]
    words: NDArray[np.float32]
    streams: Coded[str]
    times: Floats
    labels: Coded[Label]
    of_common: Floats  # the probability that each was given for the common class, or 0
    uses: Ints  # as on an agenda


class Standing(msgspec.Struct):
    """How a shard is doing, for the first shard, which speaks for the model."""

    events: int  # that it has answered itself
    gauges: dict[str, float]
    open_alarms: list[dict[str, Any]]
    input_faults: list[tuple[str, str | None, str | None]]


class Letter(msgspec.Struct):
    shard: int
    generation: int
    arrival: int  # the newest Kafka timestamp among the input behind it
    clock: float  # the shard's event time
    heard: list[float]  # by shard: the `clock` of the last letter that was read
    read_to: list[int] = []  # by shard: the offset after that letter
    offers: list[Offers] = []
    claims: list[Keys] = []
    announced: list[Keys] = []
    lessons: list[SharedLessons] = []
    kinds: dict[str, Any] | None = None  # how it tells events from label messages, if that is news
    drift: list[dict[str, Any]] = []
    standing: Standing | None = None
