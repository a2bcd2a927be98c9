"""State as bytes: checksummed, versioned and free of pickle.

magic | CRC-32C of the rest | format | LZ4 frame of: length of the tree | MessagePack tree | the arrays' bytes

In the tree an array is its type, its shape and where its bytes start. A negative start counts from the end.
"""

import math
import struct
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import crc32c
import lz4.frame  # type: ignore[import-untyped]
import msgspec
import numpy as np
from numpy.typing import NDArray

from driftchain.streams.errors import UserError
from driftchain.streams.records import Positions

FORMAT = 2
_MAGIC = b"driftchain"
_CHECKSUM, _VERSION, _LENGTH = struct.Struct(">I"), struct.Struct(">H"), struct.Struct(">Q")
_ARRAY = 1


class Damaged(UserError):
    """Stored bytes are not what was written."""


class Place(msgspec.Struct, frozen=True):
    """Which of its model's shards a state is."""

    number: int = 0
    shards: int = 1
    generation: int = 0  # counts the changes in the number of shards


class Mark(msgspec.Struct):
    """Where a model stood after a transaction."""

    sequence: int  # counts the entries of its journal
    time: float
    step: int
    events: int
    positions: Positions
    place: Place = Place()
    letters_read: list[int] = []  # by shard: the next offset of its exchange topic


class Snapshot(msgspec.Struct):
    config: dict[str, Any]
    state: dict[str, Any]
    mark: Mark | None = None  # None outside Kafka
    fields: dict[str, Any] = {}  # the field map of the file or frame that the model was trained on


@runtime_checkable
class InPieces(Protocol):
    """A large array whose owner keeps it as it was until it has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def pieces(self) -> Iterator[NDArray[Any]]: ...


class Sealing:
    """Seals all the content at once, but for one array `InPieces`. That goes last, and `advance` works through it."""

    def __init__(self, content: object) -> None:
        self._arrays, self._size, self._last_size = list[memoryview](), 0, 0
        self._pieces: Iterator[NDArray[Any]] = iter(())
        tree = msgspec.msgpack.encode(content, enc_hook=self._set_aside)
        self._frame, self._checksum = lz4.frame.LZ4FrameCompressor(block_linked=False), 0
        self.sealed = bytearray(_MAGIC + _CHECKSUM.pack(0))
        self._add(_VERSION.pack(FORMAT) + self._frame.begin(_LENGTH.size + len(tree) + self._size + self._last_size))
        for part in _LENGTH.pack(len(tree)), tree, *self._arrays:
            self._add(self._frame.compress(part))
        self._arrays.clear()

    def advance(self, most_bytes: float = math.inf) -> bool:
        """Whether `sealed` is now whole."""
        for piece in self._pieces:
            self._add(self._frame.compress(_bytes_of(piece)))
            if (most_bytes := most_bytes - piece.nbytes) <= 0:
                return False
        self._add(self._frame.flush())
        _CHECKSUM.pack_into(self.sealed, len(_MAGIC), self._checksum)
        return True

    def _add(self, part: bytes) -> None:
        self.sealed += part
        self._checksum = crc32c.crc32c(part, self._checksum)

    def _set_aside(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            start, self._size = self._size, self._size + value.nbytes
            self._arrays.append(_bytes_of(value))
        elif isinstance(value, InPieces) and not self._last_size:
            self._pieces, self._last_size = value.pieces(), math.prod(value.shape) * value.dtype.itemsize
            start = -self._last_size
        else:
            raise TypeError(f"state cannot hold {value!r}")
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode([value.dtype.str, value.shape, start]))


def seal(content: object) -> bytes:
    (sealing := Sealing(content)).advance()
    return bytes(sealing.sealed)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.ravel().view(np.uint8).data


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


def unseal[Content](sealed: bytes, kind: type[Content]) -> Content:
    format_of(sealed)
    body = memoryview(lz4.frame.decompress(memoryview(sealed)[len(_MAGIC) + _CHECKSUM.size + _VERSION.size :]))
    tree_end = _LENGTH.size + _LENGTH.unpack_from(body)[0]

    def take_back(_: int, place: memoryview) -> object:
        dtype, shape, start = msgspec.msgpack.decode(place)
        return (
            np.frombuffer(body, dtype, math.prod(shape), start + (tree_end if start >= 0 else len(body)))
            .reshape(shape)
            .copy()
        )

    return msgspec.msgpack.decode(body[_LENGTH.size : tree_end], type=kind, ext_hook=take_back)
