"""Bytes of any length as Kafka records, each keyed like `snapshot 412 3/17`: kind, sequence, part and parts."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from driftchain.streams.records import MAX_MESSAGE_BYTES, Message, Record

_KEY = re.compile(rb"([a-z]+\d*) (\d+) (\d+)/(\d+)")

Chunk = tuple[bytes, memoryview]  # a record's key and value


class Whole(NamedTuple):
    kind: str  # `foreign` for a record that is no chunk
    sequence: int
    offset: int  # of its first chunk
    content: bytes | None  # None where chunks are missing
    ended: bool = False  # whether its last chunk is there


def split(kind: str, sequence: int, content: bytes | bytearray) -> list[Chunk]:
    """Nothing is copied."""
    starts = range(0, len(content), MAX_MESSAGE_BYTES)
    return [
        (f"{kind} {sequence} {part}/{len(starts)}".encode(), memoryview(content)[start : start + MAX_MESSAGE_BYTES])
        for part, start in enumerate(starts, 1)
    ]


class Assembler:
    """Chunks of different kinds may be interleaved. Those of one kind come in order."""

    def __init__(self) -> None:
        self._begun: dict[str, tuple[Whole, list[bytes]]] = {}

    def take(self, record: Record) -> Iterator[Whole]:
        """What this record ends."""
        if not (key := _KEY.fullmatch(record.key or b"")):
            yield Whole("foreign", 0, record.offset, None)
            return
        kind, sequence, part, parts, begun = key[1].decode(), int(key[2]), int(key[3]), int(key[4]), self._begun
        if kind in begun and (part == 1 or begun[kind][0].sequence != sequence):
            yield begun.pop(kind)[0]
        whole, chunks = begun.setdefault(kind, (Whole(kind, sequence, record.offset, None), []))
        chunks.append(record.value or b"")
        if part == parts:
            del begun[kind]
            yield whole._replace(content=b"".join(chunks) if len(chunks) == parts else None, ended=True)

    @property
    def unfinished(self) -> list[Whole]:
        return [whole for whole, _ in self._begun.values()]


def assemble(records: Iterable[Record]) -> Iterator[Whole]:
    assembler = Assembler()
    for record in records:
        yield from assembler.take(record)
    yield from assembler.unfinished


def messages_of(kind: str, sequence: int, content: bytes) -> list[Message]:
    return [(key, bytes(value)) for key, value in split(kind, sequence, content)]
