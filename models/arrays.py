"""Array types, and growing the arrays that hold state."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Reals = NDArray[Any]  # floats of either width
Real = Any  # a float of either width, or an array of them
State = Mapping[str, Any]  # what a part saves. Each declares its own keys, as a TypedDict


def grown[Array: NDArray[Any]](array: Array, *least: int, fill: float = 0) -> Array:
    """`array` itself if its leading axes are at least this long, or else a padded copy."""
    if all(map(int.__ge__, array.shape, map(int, least), strict=False)):
        return array
    shape = (*map(max, array.shape, least, strict=False), *array.shape[len(least) :])
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return cast(Array, larger)


def renumbering(kept: Mask) -> Ints:
    """Indexed by an old number, the new one once only the `kept` are left. The others, and -1 itself, give -1."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)


def only_kept[Array: NDArray[Any]](array: Array, kept: Mask, axis: int = 0) -> Array:
    """`array` without the entries that are not `kept`. It may be shorter than the mask."""
    return cast(Array, np.compress(kept[: array.shape[axis]], array, axis))


def room_for(count: int) -> int:
    """A capacity for `count` rows that changes rarely as the count grows."""
    step = 1 << max(count.bit_length() - 2, 0)
    return -(-count // step) * step


@lru_cache(maxsize=1)
def predictions_of(count: int) -> tuple[Ints, Ints, Mask]:
    """Items that answer so many rows: the rows, their labels, and a mask of none. Shared, so never to be written to."""
    return np.arange(count), np.full(count, -1), np.zeros(count, bool)


def writable(saved: Any) -> Any:
    """A copy of a saved tree whose arrays are its own."""
    if isinstance(saved, Mapping):
        return {key: writable(part) for key, part in saved.items()}
    return np.array(saved, order="C") if isinstance(saved, np.ndarray) else saved
