"""State as bytes: checksummed, versioned and free of pickle.

magic | CRC-32C of the rest | format | LZ4 frame of: length of the tree | MessagePack tree | the arrays' bytes
"""

import math
import struct
from typing import Any, TypeVar

import crc32c
import lz4.frame  # type: ignore[import-untyped]
import msgspec
import numpy as np

from driftchain.streams.errors import UserError
from driftchain.streams.records import Positions

FORMAT = 2
_MAGIC = b"driftchain"
_CHECKSUM, _VERSION, _LENGTH = struct.Struct(">I"), struct.Struct(">H"), struct.Struct(">Q")
_ARRAY = 1

Content = TypeVar("Content")


class Damaged(UserError):
    """Stored bytes are not what was written."""


class Mark(msgspec.Struct):
    """Where a model stood after a transaction."""

    sequence: int  # counts the entries of its journal
    time: float
    step: int
    events: int
    positions: Positions


class Snapshot(msgspec.Struct):
    config: dict[str, Any]
    state: dict[str, Any]
    mark: Mark | None = None  # None outside Kafka


def seal(content: object) -> bytes:
    arrays: list[memoryview] = []
    size = 0

    def set_aside(value: object) -> object:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"state cannot hold {value!r}")
        place = msgspec.msgpack.encode([value.dtype.str, value.shape, size])
        arrays.append(value.ravel().view(np.uint8).data)
        size += value.nbytes
        return msgspec.msgpack.Ext(_ARRAY, place)

    tree = msgspec.msgpack.encode(content, enc_hook=set_aside)
    frame = lz4.frame.LZ4FrameCompressor(block_linked=False)
    parts = [_VERSION.pack(FORMAT), frame.begin(_LENGTH.size + len(tree) + size)]
    parts += [*map(frame.compress, [_LENGTH.pack(len(tree)), tree, *arrays]), frame.flush()]
    checksum = 0
    for part in parts:
        checksum = crc32c.crc32c(part, checksum)
    return b"".join([_MAGIC, _CHECKSUM.pack(checksum), *parts])


def format_of(sealed: bytes) -> int:
    """Also checks that the bytes are whole."""
    if not sealed.startswith(_MAGIC):
        raise Damaged("it is not a driftchain state")
    checked = memoryview(sealed)[len(_MAGIC) + _CHECKSUM.size :]
    if not checked or (crc32c.crc32c(checked),) != _CHECKSUM.unpack_from(sealed, len(_MAGIC)):
        raise Damaged("it is cut short or altered: its checksum does not match")
    if (version := _VERSION.unpack_from(checked)[0]) > FORMAT:
        raise UserError(f"the state has format {version}, which needs a newer driftchain than this one")
    return int(version)


def unseal(sealed: bytes, kind: type[Content]) -> Content:
    format_of(sealed)
    body = memoryview(lz4.frame.decompress(memoryview(sealed)[len(_MAGIC) + _CHECKSUM.size + _VERSION.size :]))
    tree_end = _LENGTH.size + _LENGTH.unpack_from(body)[0]

    def take_back(_: int, place: memoryview) -> object:
        dtype, shape, start = msgspec.msgpack.decode(place)
        return np.frombuffer(body, dtype, math.prod(shape), tree_end + start).reshape(shape).copy()

    return msgspec.msgpack.decode(body[_LENGTH.size : tree_end], type=kind, ext_hook=take_back)
