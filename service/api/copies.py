"""Copies of a shard's engine that only score, so that no request waits for learning, a snapshot or Kafka.

A copy is a fork of the shard's process between two transactions. It shares all memory that the engine has not changed
since, so even a large model is copied in milliseconds. It hands the server a socket, and ends when that is closed.
"""

import gc
import logging
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import msgspec
import numpy as np

from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.forking import forked
from driftchain.streams.batch import Batch, batch_of
from driftchain.streams.event import NO_ID, Event, Label
from driftchain.streams.messages import prediction_messages
from driftchain.streams.state.snapshots import Mark, Place

log = logging.getLogger(__name__)

# A new copy is made at most this often, and takes at most about this share of the shard's time.
SOONEST_SECONDS, MOST_SHARE = 0.25, 0.03
MOST_COPIES = 3  # of one shard; there are more than two only while the server is too busy to take a new one
LEARNER_NICENESS = 5  # on a core that requests keep busy, it still gets a quarter of the time


class Edition(msgspec.Struct):
    """What a copy is of."""

    serial: int
    place: Place | None = None  # None withdraws the earlier ones
    sequence: int = 0
    step: int = 0
    events: int = 0
    committed_at: float = 0.0
    current_at: float = 0.0  # when that commit was last known to be the newest
    classes: list[Label] = []


# A batch's arrays are flat, so a type and bytes describe each. Pickling them takes three times as long.
packed = msgspec.msgpack.Encoder(
    enc_hook=lambda array: msgspec.msgpack.Ext(ord(array.dtype.char), array.tobytes())
).encode
_unpacked = msgspec.msgpack.Decoder(Batch, ext_hook=lambda code, data: np.frombuffer(bytearray(data), chr(code))).decode


class Copies:
    def __init__(self, server: socket.socket) -> None:
        self._server, self._serial, self._due = server, 0, 0.0
        self._copied: tuple[Place | None, int] | None = None
        self._children: list[int] = []
        self._forker = ThreadPoolExecutor(1, "forker")

    def give_way(self) -> None:
        """Lower the priority of this thread, and of those that it starts, below that of the copies and the server."""
        # A fork has its thread's priority and may not raise it, so copies are made on a thread that starts before.
        self._forker.submit(int).result()
        os.nice(LEARNER_NICENESS)

    def renew(self, engine: Engine, mark: Mark, current_at: float) -> None:
        """Call between transactions, and now and then when there are none."""
        ended = [child for child in self._children if os.waitpid(child, os.WNOHANG)[0]]
        if self._children and self._children[-1] in ended:
            self._copied = None
        self._children = [child for child in self._children if child not in ended]
        started = time.monotonic()
        if (mark.place, mark.sequence) == self._copied or started < self._due or len(self._children) >= MOST_COPIES:
            return
        self._serial += 1
        stands_at = mark.sequence, mark.step, mark.events, mark.time, current_at
        edition = Edition(self._serial, mark.place, *stands_at, list(engine.classes))
        self._due = started + max(
            SOONEST_SECONDS, self._forker.submit(self._copy, engine, edition).result() / MOST_SHARE
        )

    def withdraw(self) -> None:
        if self._copied:
            self._serial, self._copied = self._serial + 1, None
            self._server.send(msgspec.msgpack.encode(Edition(self._serial)))

    def _copy(self, engine: Engine, edition: Edition) -> float:
        """Returns the seconds of work that it took."""
        started = time.thread_time()
        try:
            self._children.append(forked(lambda: self._score(engine, edition), [self._server.fileno()]))
            self._copied = edition.place, edition.sequence
        except OSError as error:
            log.warning("cannot make a new copy for scoring: %s", error.strerror)
        return time.thread_time() - started

    def _score(self, engine: Engine, edition: Edition) -> None:
        # A collection would touch, and so copy, every object.
        gc.freeze()
        own, theirs = socket.socketpair()
        requests = Connection(own.detach())
        # The first call has pages to copy, and no request should wait for that.
        _answer(engine, batch_of([Event(0, "", None, dict.fromkeys(filter(None, engine.names.columns[:8]), 1.0))]))
        try:
            socket.send_fds(self._server, [msgspec.msgpack.encode(edition)], [theirs.fileno()])
            theirs.close()
            while True:
                requests.send_bytes(_answer(engine, _unpacked(requests.recv_bytes())))
        except EOFError, OSError:
            os.nice(LEARNER_NICENESS)  # freeing its memory takes as long as many requests


def _answer(engine: Engine, batch: Batch) -> bytes:
    """A list of JSON objects, which is empty if the engine failed."""
    try:
        batch.ids = [None if id == NO_ID else id for id in batch.ids]  # type: ignore[misc]
        return msgspec.msgpack.encode(prediction_messages(batch, engine.predict(batch)))
    except Exception:
        log.exception("the engine failed on a request")
        return msgspec.msgpack.encode([])
