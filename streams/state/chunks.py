"""Bytes of any length as Kafka records, each keyed like `snapshot 412 3/17`: kind, sequence, part and parts."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from driftchain.streams.records import MAX_MESSAGE_BYTES, Record

_KEY = re.compile(rb"([a-z]+) (\d+) (\d+)/(\d+)")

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


def assemble(records: Iterable[Record]) -> Iterator[Whole]:
    """Chunks of different kinds may be interleaved. Those of one kind come in order."""
    begun: dict[str, tuple[Whole, list[bytes]]] = {}
    for record in records:
        if not (key := _KEY.fullmatch(record.key or b"")):
            yield Whole("foreign", 0, record.offset, None)
            continue
        kind, sequence, part, parts = key[1].decode(), int(key[2]), int(key[3]), int(key[4])
        if kind in begun and (part == 1 or begun[kind][0].sequence != sequence):
            yield begun.pop(kind)[0]
        whole, chunks = begun.setdefault(kind, (Whole(kind, sequence, record.offset, None), []))
        chunks.append(record.value or b"")
        if part == parts:
            del begun[kind]
            yield whole._replace(content=b"".join(chunks) if len(chunks) == parts else None, ended=True)
    yield from (whole for whole, _ in begun.values())
