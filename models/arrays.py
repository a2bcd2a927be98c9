"""Array types, and growing or copying the arrays that hold state."""

import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Real = Any  # a float of either width, or an array of them
State = dict[str, Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Array = TypeVar("_Array", bound=NDArray[Any])


def compiled(function: _Function) -> _Function:
    """Compile a scalar loop. Sums may be reordered for SIMD, but NaN and infinity keep their meaning."""
    # numba renews a cached function only when its own file changes, yet it builds in the constants and functions that
    # the file imports. So they go into the name under which it is cached.
    built_in = [
        value.__qualname__ if hasattr(value, "py_func") else value
        for value in function.__globals__.values()
        if hasattr(value, "py_func") or isinstance(value, int | float)
    ]
    source = inspect.getsource(sys.modules[function.__module__])
    function.__qualname__ += f"_{zlib.crc32(f'{source}{built_in}'.encode()):08x}"
    options = {"cache": True, "nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    return cast(_Function, numba.njit(**options)(function))


def grown(array: _Array, *least: int, fill: float = 0) -> _Array:
    """`array` itself if its leading axes are at least this long, or else a padded copy."""
    if all(have >= need for have, need in zip(array.shape, least, strict=False)):
        return array
    shape = (*map(max, array.shape, least), *array.shape[len(least) :])
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return cast(_Array, larger)


def room_for(count: int) -> int:
    """A capacity for `count` rows that changes rarely as the count grows."""
    step = 1 << max(count.bit_length() - 2, 0)
    return -(-count // step) * step
