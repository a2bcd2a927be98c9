"""Child processes that start with the parent's memory, and so with its compiled code and its engine."""

import os
import resource
import traceback
import warnings
from collections.abc import Callable, Iterable


def forked(work: Callable[[], None], files: Iterable[int]) -> int:
    """Returns the child's id. It keeps only these files open, so that the parent's sockets and locks end with it."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it takes no lock of another thread's
        if child := os.fork():
            return child
    try:
        start = 3
        for kept in [*sorted(files), resource.getrlimit(resource.RLIMIT_NOFILE)[0]]:
            os.closerange(start, kept)
            start = kept + 1
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
