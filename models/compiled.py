"""Scalar loops, compiled by numba and cached on disk where a folder can be written."""

import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba found no folder that it can write
        return cast(_Function, numba.njit(**options)(function))


def is_cached(function: Any) -> bool:
    return function.stats.cache_path is not None
