"""The replica's end of a shard's process: it gives the orders, and holds the status that was last reported."""

import contextlib
import multiprocessing
import os
import signal
import socket
import threading
import time
from multiprocessing.connection import Connection

from driftchain.service.config import Settings
from driftchain.service.runtime.forking import forked
from driftchain.service.runtime.host import Host, Order, Role
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.kafka.settings import Shard


class ShardProcess:
    def __init__(self, settings: Settings, replica: str, shard: Shard) -> None:
        self._settings, self._replica, self.shard = settings, replica, shard
        self.status, self.order = ModelStatus(*shard), Order(0, "rest", False)
        self.copies: socket.socket | None = None  # on which its copies for scoring announce themselves
        self.ending: str | None = None  # how it ended
        self.told_at = time.monotonic()
        self._change = threading.Condition()
        self._owned_until = 0  # the number of the order after the last to own

    def start(self) -> None:
        """Call for every shard before `listen` for any, since a fork should meet few threads."""
        (self._orders, orders), copies = multiprocessing.Pipe(), None
        if self._settings.api_port is not None:
            self.copies, copies = socket.socketpair(type=socket.SOCK_DGRAM)
        ends: list[Connection | socket.socket] = [orders, *([copies] if copies else [])]
        self._id = forked(
            lambda: Host(self._settings, self._replica, self.shard, orders, copies).run(),
            [end.fileno() for end in ends],
        )
        for end in ends:
            end.close()

    def listen(self) -> None:
        threading.Thread(target=self._listen, name=f"shard {self.shard}", daemon=True).start()

    @property
    def unready(self) -> str | None:
        """A rolling upgrade should not stop an owner before its successor has caught up."""
        if self.status.is_excused:
            return None
        if self.order.role == "own":
            return {"running": None, "standby": "restoring"}.get(self.status.phase, self.status.phase)
        return "catching up" if self.order.role == "follow" and not self.status.has_caught_up else None

    def tell(self, role: Role, is_followed: bool | None = None) -> None:
        with self._change:
            is_followed = self.order.is_followed if is_followed is None else is_followed
            if self.ending or (role, is_followed) == self.order[1:]:
                return
            self._owned_until = self.order.number + 1 if self.order.role == "own" else self._owned_until
            self.order, self.told_at = Order(self.order.number + 1, role, is_followed), time.monotonic()
            try:
                self._orders.send(self.order)
            except OSError:  # it has ended, which `_listen` will report
                return

    def wait_until_given_up(self, deadline: float) -> None:
        with self._change:
            self._change.wait_for(
                lambda: self.order.role == "own" or self.status.order >= self._owned_until or self.ending,
                deadline - time.monotonic(),
            )

    def end(self) -> None:
        """At once, whatever it is doing."""
        with contextlib.suppress(ProcessLookupError):
            if not self.ending:
                os.kill(self._id, signal.SIGKILL)
        with self._change:
            self._change.wait_for(lambda: self.ending, 5)

    def _listen(self) -> None:
        while not self.ending:
            try:
                self.status = self._orders.recv()
            except EOFError, OSError:
                code = os.waitstatus_to_exitcode(os.waitpid(self._id, 0)[1])
                self.ending = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
            with self._change:
                self._change.notify_all()
