"""Explains the pause on a first run."""

import sys
from collections.abc import Callable

from numba.core import event

NOTICE = "compiling the numerics for this machine, which takes up to a minute and is done once"


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._said = say, False

    def on_start(self, _: object) -> None:
        if not self._said:
            self._said = True
            self._say(NOTICE)

    def on_end(self, _: object) -> None:
        pass


def announce_compiling(say: Callable[[str], None] | None = None) -> None:
    event.register("numba:compile", _Announcer(say or (lambda text: print(text, file=sys.stderr))))
