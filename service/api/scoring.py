"""One model's requests. Those that wait together are decoded and scored as one batch, and the line is kept short."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cached_property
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
_OVERLOADED = "the replica has more requests than it can answer; try again, or add replicas"


@dataclass
class Job:
    topic: str
    instances: list[bytes]
    key: bytes | None
    partition: int | None
    remembers: bool
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)
    since: float = field(default_factory=time.monotonic)
    answers: list[bytes] = field(default_factory=list)
    scorers: list[Scorer] = field(default_factory=list)  # that gave them
    records: list[tuple[Partition, Message]] = field(default_factory=list)  # to produce, if it remembers

    @cached_property
    def size(self) -> int:
        """Its instances, or its KiB if those are more."""
        return max(len(self.instances), sum(map(len, self.instances)) >> 10)

    def refuse(self, refusal: Refused) -> None:
        if not self.done.done():
            self.done.set_exception(refusal)


class Scoring:
    def __init__(self, config: ModelConfig, scorers: Scorers, inputs: Inputs) -> None:
        self.scorers, self._inputs = scorers, inputs
        self.decoders = {name: Decoder(name, topic) for name, topic in config.topics.items() if topic.role != "labels"}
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

    def _decode(self, jobs: list[Job]) -> tuple[Batch, list[tuple[Job, int]]]:
        """The batch, and for each of its rows the request and the place in that."""
        topic, now = jobs[0].topic, time.time()
        decoder, places, parsed = self.decoders[topic], list[tuple[Job, int]](), []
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
        for row in np.flatnonzero(batch.kinds == LABEL).tolist():
            _refuse(*places[row], "it is a label message, with no features to score")
        for row in [row for row, id in enumerate(batch.ids) if id == NO_ID]:
            batch.ids[row] = None  # type: ignore[call-overload]
            if places[row][0].remembers:
                _refuse(*places[row], "to be remembered it needs an id, by which its label and a retry are known")
        batch.times = np.where(np.isnan(batch.times), round(now, 3), batch.times)
        return batch, places

    async def _score(self, batch: Batch, places: list[tuple[Job, int]]) -> None:
        scorers, shares = self.scorers.current, defaultdict[Scorer, list[int]](list)
        only = scorers[0] if scorers and scorers[0].place.shards == 1 else None
        for row, ((job, place), stream) in enumerate(zip(places, batch.streams.tolist(), strict=True)):
            if job.done.done():
                continue
            try:
                partition, key = Partition(job.topic, 0), (stream or "").encode() if job.key is None else job.key
                if job.remembers or (scorers and not only):
                    partition = self._inputs.partition_for(job.topic, key, job.partition)
                shares[only or self.scorers.for_partition(partition.partition)].append(row)
                if job.remembers:
                    job.records.append((partition, (key, job.instances[place])))
            except Refused as refusal:
                job.refuse(refusal)

        async def score(scorer: Scorer, rows: list[int]) -> None:
            own = batch if len(rows) == len(batch) else batch[np.array(rows)].trimmed()
            for row, answer in zip(rows, await scorer.score(own), strict=True):
                job, place = places[row]
                job.answers[place] = answer
                job.scorers += [scorer] * (scorer not in job.scorers)

        for scorer in shares:
            scorer.reserve()
        if len(shares) == 1:  # tasks would take as long as decoding
            return await score(*shares.popitem())
        for outcome in await asyncio.gather(*starmap(score, shares.items()), return_exceptions=True):
            if outcome:
                raise outcome


def _refuse(job: Job, place: int, reason: str) -> None:
    job.refuse(Refused(400, f"instances[{place}]: {reason}"))
