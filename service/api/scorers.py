"""The server's side of the copies: which there are of a model, which one is for an event, and how fresh it is."""

import asyncio
import socket
import struct
import time
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Literal

import msgspec

from driftchain.service.api.copies import Edition
from driftchain.service.api.refusal import Refused
from driftchain.service.runtime.shard_process import ShardProcess
from driftchain.streams.batch import Batch
from driftchain.streams.state.snapshots import Place

ANSWER_SECONDS = 5.0
# After a change of shards, the old ones' copies answer until all the new ones have theirs, or for this long.
CHANGE_SECONDS = 120.0
_LENGTH = struct.Struct("!i")  # as multiprocessing frames a message
_LONGEST_EDITION = 1 << 17


class Scorer:
    def __init__(self, edition: Edition, place: Place, connection: socket.socket, process: ShardProcess) -> None:
        self.edition, self.place, self._connection, self._process = edition, place, connection, process
        self._is_busy = self._is_retired = False
        connection.setblocking(False)

    @property
    def stale_seconds(self) -> float:
        """The time since this was last known to be the shard's committed state."""
        if (status := self._process.status).sequence == self.edition.sequence:
            self.edition.current_at = max(self.edition.current_at, status.current_at)
        return round(max(time.time() - self.edition.current_at, 0.0), 3)

    @property
    def role(self) -> Literal["owner", "follower"]:
        return "owner" if self._process.order.role == "own" else "follower"

    def reserve(self) -> None:
        """For one call of `score`, even if a newer copy comes before that."""
        self._is_busy = True

    async def score(self, batch: Batch) -> list[bytes]:
        loop, request = asyncio.get_running_loop(), ForkingPickler.dumps(batch)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await loop.sock_sendall(self._connection, _LENGTH.pack(len(request)) + request)
                reply = bytearray()
                while len(reply) < _LENGTH.size or len(reply) < _LENGTH.size + _LENGTH.unpack_from(reply)[0]:
                    if not (part := await loop.sock_recv(self._connection, 1 << 16)):
                        raise EOFError
                    reply += part
        except (EOFError, OSError):
            self._is_retired = True
            raise Refused(503, "the model's copy has stopped answering, and is being made again") from None
        finally:
            self._is_busy = False
            if self._is_retired:
                self._connection.close()
        return msgspec.msgpack.decode(memoryview(reply)[_LENGTH.size :], type=list[bytes])

    def retire(self) -> None:
        self._is_retired = True
        if not self._is_busy:
            self._connection.close()


class Scorers:
    def __init__(self, model: str, processes: Sequence[ShardProcess]) -> None:
        self._model, self._processes = model, processes
        self._scorers: dict[Place, Scorer] = {}
        self._serials, self._changed_at = [0] * len(processes), 0.0

    def listen(self) -> None:
        for process in self._processes:
            if process.copies:
                asyncio.get_running_loop().add_reader(process.copies, self._take, process, process.copies)

    @property
    def current(self) -> list[Scorer]:
        """Those of one generation, by shard: the newest that is whole, or else the newest."""
        if len(scorers := list(self._scorers.values())) < 2:
            return scorers
        generations: dict[int, list[Scorer]] = {}
        for scorer in sorted(scorers, key=lambda each: (-each.place.generation, each.place.number)):
            generations.setdefault(scorer.place.generation, []).append(scorer)
        newest, *older = generations.values()
        if older and len(newest) < newest[0].place.shards and time.monotonic() < self._changed_at + CHANGE_SECONDS:
            return older[-1]
        return newest

    @property
    def is_whole(self) -> bool:
        return bool(scorers := self.current) and len(scorers) == scorers[0].place.shards

    def for_partition(self, partition: int) -> Scorer:
        scorers = self.current
        if found := next((each for each in scorers if partition % each.place.shards == each.place.number), None):
            return found
        number = partition % scorers[0].place.shards if scorers else 0
        what = f"shard {number} of {self._model}" if scorers else self._model
        if number < len(self._processes) and self._processes[number].order.role != "rest":
            raise Refused(503, f"this replica has not loaded {what} yet")
        raise Refused(503, f"this replica neither owns nor follows {what}; if that lasts, raise standbys or unset it")

    def _take(self, process: ShardProcess, announcements: socket.socket) -> None:
        message, files, _, _ = socket.recv_fds(announcements, _LONGEST_EDITION, 1)
        edition, number = msgspec.msgpack.decode(message, type=Edition), process.shard.number
        connection = socket.socket(fileno=files[0]) if files else None
        if edition.serial < self._serials[number]:  # two copies can overtake each other
            if connection:
                connection.close()
            return
        self._serials[number], place = edition.serial, edition.place
        if place and place.generation > max((each.generation for each in self._scorers), default=0):
            self._changed_at = time.monotonic()
        for each in [each for each in self._scorers if (each == place if place else each.number == number)]:
            self._scorers.pop(each).retire()
        if place and connection:
            self._scorers[place] = Scorer(edition, place, connection, process)
        oldest = min((each.place.generation for each in self.current), default=0)
        for each in [each for each in self._scorers if each.generation < oldest]:
            self._scorers.pop(each).retire()
