"""One model's requests. Those that wait together are decoded and scored as one batch, and the line is kept short."""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import starmap

import numpy as np

from driftchain.service.api.inputs import Inputs
from driftchain.service.api.refusal import Refused
from driftchain.service.api.scorers import Scorer, Scorers
from driftchain.service.config import ModelConfig
from driftchain.streams.batch import Batch
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.refusals import SKIPS
from driftchain.streams.event import LABEL, NO_ID, Refusal
from driftchain.streams.records import Message, Partition, Record

log = logging.getLogger(__name__)

MOST_INSTANCES = 1000  # in a request, and about as many in a batch
# The line holds so many requests and instances, and none of them for longer than this.
LONGEST_LINE, MOST_WAITING, LONGEST_WAIT_SECONDS = 512, 4000, 0.5
MOST_GATHERINGS = 4
_OVERLOADED = "the replica has more requests than it can answer; try again, or add replicas"


class Job:
    def __init__(
        self, instances: list[bytes], topic: str, key: bytes | None, partition: int | None, remembers: bool
    ) -> None:
        self.instances = instances
        self.topic, self.key, self.partition = topic, key, partition
        self.remembers = remembers
        self.size = max(len(instances), sum(map(len, instances)) >> 10)  # its instances, or its KiB if those are more
        self.since = time.monotonic()
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.answers: list[bytes] = []
        self.freshness = b"" if instances else _freshness(())  # the reply's fields about the copies that answered
        self.records: list[tuple[Partition, Message]] = []  # to produce, if it remembers

    def refuse(self, refusal: Refused) -> None:
        if not self.done.done():
            self.done.set_exception(refusal)


Places = list[tuple[Job, int]]  # for each row of a batch: its request, and its place in that


class Scoring:
    def __init__(self, config: ModelConfig, scorers: Scorers, inputs: Inputs) -> None:
        self.scorers, self._inputs = scorers, inputs
        self.decoders = {name: Decoder(name, topic) for name, topic in config.topics.items() if topic.role != "labels"}
        self.topics = tuple(self.decoders)
        self._line, self._waiting = deque[Job](), 0
        self._task: asyncio.Task[None] | None = None

    async def score(self, job: Job) -> None:
        """Fills in the job, or raises Refused."""
        if len(self._line) >= LONGEST_LINE or self._waiting + job.size > MOST_WAITING:
            raise Refused(503, _OVERLOADED)
        self._line.append(job)
        self._waiting += job.size
        self._task = self._task or asyncio.create_task(self._work())
        await job.done

    async def _work(self) -> None:
        while self._line:
            await self._gather()
            jobs, count = list[Job](), 0
            while self._line and count < MOST_INSTANCES and (not jobs or self._line[0].topic == jobs[0].topic):
                self._waiting -= (job := self._line.popleft()).size
                if time.monotonic() > job.since + LONGEST_WAIT_SECONDS:
                    job.refuse(Refused(503, _OVERLOADED))
                else:
                    jobs.append(job)
                    count += job.size
            await self._answer(jobs)
        self._task = None

    async def _gather(self) -> None:
        """A batch costs as much as ten requests. So let in those that the server has already received."""
        for _ in range(MOST_GATHERINGS):
            before = len(self._line)
            await asyncio.sleep(0)  # in which the server reads them
            await asyncio.sleep(0)  # and in which they join the line
            if len(self._line) == before:
                return

    async def _answer(self, jobs: list[Job]) -> None:
        try:
            if jobs:
                await self._score(*self._decode(jobs))
        except Refused as refusal:
            for job in jobs:
                job.refuse(refusal)
        except Exception:
            if len(jobs) == 1:
                log.exception("a request failed")
                jobs[0].refuse(
                    Refused(500, "driftchain failed on this request; that is a bug, and the log has the cause")
                )
            for job in jobs:  # so that one request cannot fail the others
                await self._answer([] if job.done.done() else [job])
        for job in jobs:
            if not job.done.done():
                job.done.set_result(None)

    def _decode(self, jobs: list[Job]) -> tuple[Batch, Places]:
        topic, now = jobs[0].topic, round(time.time(), 3)
        decoder, places, parsed = self.decoders[topic], Places(), []
        for job in jobs:
            job.answers, job.records, record = [b""] * len(job.instances), [], Record(topic, 0, 0, 0, job.key, None)
            for place, instance in enumerate(job.instances):
                each = decoder.parse(instance, record)
                parsed.append(
                    Refusal("bad_json", "it is an array, and must be one event") if type(each) is list else each
                )
                places.append((job, place))
        batch, rows, refusals = decoder.decode(parsed)
        for row, refusal in sorted(refusals.items()):
            _refuse(
                *places[row], f"it holds no event, but a {refusal.code}" if refusal.code in SKIPS else refusal.reason
            )
        places = [places[row] for row in rows.tolist()] if refusals else places
        for (job, place), kind, id in zip(places, batch.kinds.tolist(), batch.ids, strict=True):
            if kind == LABEL:
                _refuse(job, place, "it is a label message, with no features to score")
            elif job.remembers and id == NO_ID:
                _refuse(job, place, "to be remembered it needs an id, by which its label and a retry are known")
        batch.times = np.array([now if math.isnan(each) else each for each in batch.times.tolist()])
        return batch, places

    async def _score(self, batch: Batch, places: Places) -> None:
        shares = self._share_out(batch, places)

        async def score(scorer: Scorer, rows: list[int]) -> None:
            own = batch if len(rows) == len(batch) else batch[np.array(rows)].trimmed()
            for row, answer in zip(rows, await scorer.score(own), strict=True):
                job, place = places[row]
                job.answers[place] = answer

        for scorer in shares:
            scorer.reserve()
        if len(shares) == 1:  # tasks would take as long as decoding
            await score(*next(iter(shares.items())))
        else:
            for outcome in await asyncio.gather(*starmap(score, shares.items()), return_exceptions=True):
                if outcome:
                    raise outcome
        answered_by: dict[Job, tuple[Scorer, ...]] = {}
        for scorer, rows in shares.items():
            for job in {places[row][0] for row in rows}:
                answered_by[job] = (*answered_by.get(job, ()), scorer)
        freshness = {scorers: _freshness(scorers) for scorers in set(answered_by.values())}
        for job, scorers in answered_by.items():
            job.freshness = freshness[scorers]

    def _share_out(self, batch: Batch, places: Places) -> dict[Scorer, list[int]]:
        """The rows for each shard's copy. It also notes the records that are to be produced."""
        scorers, shares = self.scorers.current, defaultdict[Scorer, list[int]](list)
        only = scorers[0] if scorers and scorers[0].place.shards == 1 else None
        for row, ((job, place), stream) in enumerate(zip(places, batch.streams.tolist(), strict=True)):
            if job.done.done():
                continue
            if only and not job.remembers:
                shares[only].append(row)
                continue
            try:
                partition, key = Partition(job.topic, 0), (stream or "").encode() if job.key is None else job.key
                if job.remembers or scorers:
                    partition = self._inputs.partition_for(job.topic, key, job.partition)
                shares[self.scorers.for_partition(partition.partition, scorers)].append(row)
                if job.remembers:
                    job.records.append((partition, (key, job.instances[place])))
            except Refused as refusal:
                job.refuse(refusal)
        return shares


def _freshness(scorers: Sequence[Scorer]) -> bytes:
    stale = max((scorer.stale_seconds for scorer in scorers), default=0.0)
    positions = b",".join(b'"%d":%d' % (scorer.place.number, scorer.edition.sequence) for scorer in scorers)
    return b'"stale_seconds":%.3f,"positions":{%b}' % (stale, positions)


def _refuse(job: Job, place: int, reason: str) -> None:
    job.refuse(Refused(400, f"instances[{place}]: {reason}"))
