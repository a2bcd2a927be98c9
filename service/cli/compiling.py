"""Explains the pause on a first run."""

import sys
from collections.abc import Callable

from numba.core import event

from driftchain.models.compiled import is_cached
from driftchain.models.online.turn import outputs_for

NOTICE = "compiling the numerics for this machine, which takes up to a minute"
ONCE = "and is done once"
EVERY_TIME = "at every start, since no cache can be written; set NUMBA_CACHE_DIR to a writable folder"


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._said = say, False

    def on_start(self, _: object) -> None:
        if not self._said:
            self._said = True
            self._say(f"{NOTICE} {ONCE if is_cached(outputs_for) else EVERY_TIME}")

    def on_end(self, _: object) -> None:
        pass


def announce_compiling(say: Callable[[str], None] | None = None) -> None:
    event.register("numba:compile", _Announcer(say or (lambda text: print(text, file=sys.stderr))))
