"""Explains the pause on a first run, and shows how far it has got."""

import sys
import time
from collections.abc import Callable

from numba.core import event

from driftchain.models.compiled import loops

NOTICE = "compiling the numerics for this machine, which takes about half a minute"
ONCE = "and is done once"
EVERY_TIME = "at every start, since no cache can be written; set NUMBA_CACHE_DIR to a writable folder"
SECONDS_BETWEEN_LINES = 3.0


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.say: Callable[[str], None] = print
        self._said_at: float | None = None

    def on_start(self, _: object) -> None:
        if self._said_at is None:
            self._said_at = time.monotonic()
            self.say(f"{NOTICE} {ONCE if loops[0].stats.cache_path else EVERY_TIME}")

    def on_end(self, _: object) -> None:
        if self._said_at and time.monotonic() > self._said_at + SECONDS_BETWEEN_LINES:
            self._said_at = time.monotonic()
            self.say(f"compiled {sum(bool(loop.signatures) for loop in loops)} of up to {len(loops)} loops")


_announcer = _Announcer()


def announce_compiling(say: Callable[[str], None] | None = None) -> None:
    if _announcer.say is print:
        event.register("numba:compile", _announcer)
    _announcer.say = say or (lambda text: print(text, file=sys.stderr))
