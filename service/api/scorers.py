"""The server's side of the copies: which there are of a model, which one is for an event, and how fresh it is."""

import asyncio
import socket
import struct
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal, cast

import msgspec

from driftchain.service.api.copies import Edition, packed
from driftchain.service.api.refusal import Refused
from driftchain.service.runtime.shard_process import ShardProcess
from driftchain.streams.batch import Batch
from driftchain.streams.state.snapshots import Place

ANSWER_SECONDS = 5.0
# After a change of shards, the old ones' copies answer until all the new ones have theirs, or for this long.
CHANGE_SECONDS = 120.0
_LENGTH = struct.Struct("!i")  # as multiprocessing frames a message
_LONGEST_EDITION = 1 << 17


class Scorer(asyncio.Protocol):
    def __init__(self, edition: Edition, place: Place, process: ShardProcess) -> None:
        self.edition, self.place, self._process = edition, place, process
        self._is_busy = self._is_retired = False
        self._transport: asyncio.Transport
        self._reply, self._replied = bytearray(), asyncio.Future[bool]()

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
        loop, request, self._reply = asyncio.get_running_loop(), packed(batch), bytearray()
        self._replied, deadline = loop.create_future(), loop.call_later(ANSWER_SECONDS, self._transport.abort)
        if is_open := not self._transport.is_closing():
            self._transport.write(_LENGTH.pack(len(request)) + request)
        has_replied = is_open and await self._replied
        deadline.cancel()
        self._is_busy = False
        if self._is_retired:
            self._transport.close()
        if not has_replied:
            raise Refused(503, "the model's copy has stopped answering, and is being made again")
        return msgspec.msgpack.decode(memoryview(self._reply)[_LENGTH.size :], type=list[bytes])

    def retire(self) -> None:
        self._is_retired = True
        if not self._is_busy:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if len(self._reply) >= _LENGTH.size and len(self._reply) == _LENGTH.size + _LENGTH.unpack_from(self._reply)[0]:
            self._replied.set_result(True)

    def connection_lost(self, _: Exception | None) -> None:
        if not self._replied.done():
            self._replied.set_result(False)


class Scorers:
    def __init__(self, model: str, processes: Sequence[ShardProcess]) -> None:
        self._model, self._processes = model, processes
        self._scorers: dict[Place, Scorer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._serials, self._changed_at = [0] * len(processes), 0.0

    def listen(self) -> None:
        for process in self._processes:
            if process.copies:
                asyncio.get_running_loop().add_reader(process.copies, self._receive, process, process.copies)

    @property
    def current(self) -> list[Scorer]:
        """Those of one generation, by shard: the newest that is whole, or else the newest."""
        if len(scorers := list(self._scorers.values())) < 2:
            return scorers
        generations: dict[int, list[Scorer]] = {}
        for scorer in sorted(scorers, key=lambda each: (-each.place.generation, each.place.number)):
            generations.setdefault(scorer.place.generation, []).append(scorer)
        newest, *older = generations.values()
        if (
            older
            and len(newest) < min(newest[0].place.shards, len(self._processes))
            and time.monotonic() < self._changed_at + CHANGE_SECONDS
        ):
            return older[-1]
        return newest

    @property
    def is_whole(self) -> bool:
        return bool(scorers := self.current) and len(scorers) == min(scorers[0].place.shards, len(self._processes))

    @property
    def is_beyond_help(self) -> bool:
        """No replica has what is missing, so there is no sense in sending the requests elsewhere."""
        return any(process.status.fault or process.status.is_excused for process in self._processes)

    def for_partition(self, partition: int, scorers: list[Scorer]) -> Scorer:
        """Among the `current` scorers."""
        # While a rolling restart changes the shards, this replica may have settings for fewer than there are.
        number = partition % scorers[0].place.shards % len(self._processes) if scorers else 0
        if found := next((each for each in scorers if each.place.number == number), None):
            return found
        what = f"shard {number} of {self._model}" if scorers else self._model
        if self._processes[number].order.role != "rest":
            raise Refused(503, f"this replica has not loaded {what} yet")
        raise Refused(503, f"this replica neither owns nor follows {what}; if that lasts, raise standbys or unset it")

    def _receive(self, process: ShardProcess, announcements: socket.socket) -> None:
        message, files, _, _ = socket.recv_fds(announcements, _LONGEST_EDITION, 1)
        task = asyncio.create_task(self._take(process, msgspec.msgpack.decode(message, type=Edition), files))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _take(self, process: ShardProcess, edition: Edition, files: list[int]) -> None:
        number, scorer = process.shard.number, None
        if place := edition.place:
            _, scorer = await asyncio.get_running_loop().create_unix_connection(
                partial(Scorer, edition, place, process), sock=socket.socket(fileno=files[0])
            )
        if edition.serial < self._serials[number]:  # two copies can overtake each other
            if scorer:
                scorer.retire()
            return
        self._serials[number] = edition.serial
        if place and place.generation > max((each.generation for each in self._scorers), default=0):
            self._changed_at = time.monotonic()
        for each in [each for each in self._scorers if (each == place if place else each.number == number)]:
            self._scorers.pop(each).retire()
        if scorer:
            self._scorers[scorer.place] = scorer
        oldest = min((each.place.generation for each in self.current), default=0)
        for each in [each for each in self._scorers if each.generation < oldest]:
            self._scorers.pop(each).retire()
