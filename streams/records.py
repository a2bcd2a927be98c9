"""Records as a log holds them, and places in that log."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

Start = Literal["earliest", "latest"]
Headers = dict[str, bytes]
# A key, a value and perhaps headers.
Message = tuple[bytes | None, bytes] | tuple[bytes | None, bytes, Headers]
# Half of what a broker takes by default. Longer answers, journals and snapshots are split.
MAX_MESSAGE_BYTES = 512 << 10


class Partition(NamedTuple):
    topic: str
    partition: int


class Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds since 1970; -1 for none
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None


class TopicPosition(msgspec.Struct, array_like=True):
    id: str | None  # tells a topic from an earlier one of the same name; None until it has been seen
    offsets: dict[int, int]  # the next to process, by partition

    def __post_init__(self) -> None:
        if self.id == "None":  # as format 1 spells a topic that has no id
            self.id = None


Positions = dict[str, TopicPosition]


class Gap(NamedTuple):
    """Input that was gone before it could be read."""

    topic: str
    partition: int
    offset: int
    reason: str


class Progress(NamedTuple):
    """How far the input has been processed."""

    positions: Positions
    gaps: list[Gap]
    moved: bool  # since it was last asked for


@dataclass
class Answers:
    """The outputs of one transaction."""

    predictions: list[Message] = field(default_factory=list)
    drift: list[bytes] = field(default_factory=list)
    rejected: list[bytes] = field(default_factory=list)
    others: dict[Partition, list[Message]] = field(default_factory=dict)  # a letter, a reply or a layout


def share_of(positions: Positions, shard: int, shards: int) -> Positions:
    """A partition's number, modulo that of the shards, says whose it is."""
    return {
        name: TopicPosition(topic.id, {number: at for number, at in topic.offsets.items() if number % shards == shard})
        for name, topic in positions.items()
    }
