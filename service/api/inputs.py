"""What the server needs of the models' input topics: their partitions, and a way to add the events that it scores."""

import asyncio
import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import closing

from driftchain.service.api.refusal import Refused
from driftchain.service.runtime.logs import Complaints
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.producer import Writer, partition_for
from driftchain.streams.kafka.records import sample_records
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Message, Partition
from driftchain.streams.registry.schemas import names_schema

log = logging.getLogger(__name__)

SURVEY_SECONDS, RETRY_SECONDS, WRITE_SECONDS = 5.0, 0.5, 2.0
MOST_WAITING = 512

Records = list[tuple[Partition, Message]]


class Inputs:
    """It works on a thread of its own, and keeps what it last knew while Kafka is away."""

    def __init__(self, settings: KafkaSettings, topics: Collection[str]) -> None:
        self._settings, self._topics = settings, list(topics)
        self._partitions: dict[str, int] = {}
        self._has_schema: dict[str, bool] = {}
        self._writes: queue.Queue[tuple[Records, Future[None]]] = queue.Queue(MOST_WAITING)
        self._trouble: str | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="inputs", daemon=True).start()

    def partition_for(self, topic: str, key: bytes, chosen: int | None) -> Partition:
        if not (count := self._partitions.get(topic)):
            raise Refused(503, f"the topic {topic} has not been found yet")
        if chosen is not None and chosen >= count:
            raise Refused(400, f"the topic {topic} has no partition {chosen}; it has {count}")
        return Partition(topic, partition_for(key, count) if chosen is None else chosen)

    async def write(self, records: Records) -> None:
        """Returns once the broker has them all."""
        try:
            if self._trouble:
                raise Unavailable(self._trouble)
            self._writes.put_nowait((records, written := Future[None]()))
            await asyncio.wait_for(asyncio.wrap_future(written), WRITE_SECONDS)
        except (Unavailable, UserError, TimeoutError, queue.Full) as error:
            cause = str(error) or "Kafka is too slow"
            raise Refused(
                503, f"the events may not have been remembered ({cause}); it is safe to send them again"
            ) from None

    def _run(self) -> None:
        complaints = Complaints(log)
        while True:
            try:
                with closing(Cluster(self._settings)) as cluster:
                    self._work(cluster)
            except Exception as error:
                self._trouble = str(error)
                if not isinstance(error, Unavailable):  # the replica says that already
                    complaints.warn(f"cannot write scored events: {error}", traceback=not isinstance(error, UserError))
                time.sleep(RETRY_SECONDS)

    def _work(self, cluster: Cluster) -> None:
        writer, survey_at = None, 0.0
        try:
            while True:
                if time.monotonic() >= survey_at:
                    self._partitions |= {
                        name: len(each.partitions) for name, each in cluster.topics(self._topics).items()
                    }
                    is_whole, self._trouble = len(self._partitions) == len(self._topics), None
                    survey_at = time.monotonic() + (SURVEY_SECONDS if is_whole else RETRY_SECONDS)
                if writes := self._take(survey_at - time.monotonic()):
                    writer = writer or Writer(self._settings)
                    self._write(writer, writes)
        finally:
            if writer:
                writer.close()

    def _take(self, wait: float) -> list[tuple[Records, Future[None]]]:
        """Less those whose requests have given up."""
        try:
            writes = [self._writes.get(timeout=max(wait, 0))]
        except queue.Empty:
            return []
        writes += [self._writes.get() for _ in range(self._writes.qsize())]
        return [write for write in writes if write[1].set_running_or_notify_cancel()]

    def _write(self, writer: Writer, writes: list[tuple[Records, Future[None]]]) -> None:
        messages, sent = defaultdict[Partition, list[Message]](list), []
        for records, written in writes:
            if self._is_of_schemas(topic := records[0][0].topic):
                reason = f"the records of {topic} have a registry's schema, and JSON would break their other readers"
                written.set_exception(Refused(409, f"{reason}; produce the event there yourself"))
                continue
            sent.append(written)
            for partition, message in records:
                messages[partition].append(message)
        try:
            writer.write(messages, WRITE_SECONDS)
        except Exception as error:
            for written in sent:
                written.set_exception(error)
            raise
        for written in sent:
            written.set_result(None)

    def _is_of_schemas(self, topic: str) -> bool:
        if self._settings.schema_registry and topic not in self._has_schema:
            if not (newest := sample_records(self._settings, topic, 8)):
                return False
            self._has_schema[topic] = any(map(names_schema, newest))
        return self._has_schema.get(topic, False)
