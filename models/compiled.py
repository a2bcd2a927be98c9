"""Scalar loops, compiled by numba and cached on disk where a folder can be written.

numba compiles a copy of every numpy function that a loop calls, and of the error messages behind a slice assignment.
A first run pays for all of them, so these loops stick to indexing, arithmetic and `np.empty`.
"""

import gc
import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

# Sums may be reordered for SIMD, but NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_versions: dict[int, int] = {}  # by the id of a function that compiled code can call
# In a loop it makes any number a plain int64: a constant or a narrow integer would have its callee compiled again.
whole: Any = np.int64
loops: list[Any] = []  # all that Python can call, of the modules imported so far


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A loop that Python calls."""
    # numba renews a cached function only when its own file changes, yet it builds in the constants and functions that
    # the file imports. So they go into the name under which it is cached.
    function.__qualname__ += f"_{(version := _version(function)):08x}"
    # A loop that makes no array need not count references to those it is given, which is half the cost of a call.
    options = _OPTIONS | {"nogil": True, "_nrt": "empty" in function.__code__.co_names}
    try:
        loop = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder that it can write
        loop = numba.njit(**options)(function)
    _versions[id(loop)] = version
    loops.append(loop)
    return cast(Function, loop)


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of compiled loops. Called from Python it stays a plain function, which may then be given arrays."""
    _versions[id(function)] = _version(function)
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _version(function: Callable[..., Any]) -> int:
    built_in = [
        _versions.get(id(value), value)
        for value in function.__globals__.values()
        if id(value) in _versions or isinstance(value, int | float)
    ]
    # This file counts too, since it holds the compiler's options.
    sources = [inspect.getsource(sys.modules[name]) for name in (function.__module__, __name__)]
    return zlib.crc32(f"{''.join(sources)}{built_in}".encode())


class _CollectorPause(event.Listener):  # type: ignore[misc]
    """The compiler makes so many objects that looking for garbage among them would take a fifth of its time."""

    _depth, _was_on = 0, False

    def on_start(self, _: object) -> None:
        if not self._depth:
            self._was_on = gc.isenabled()
            gc.disable()
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if not self._depth and self._was_on:
            gc.enable()


event.register("numba:compile", _CollectorPause())
