"""Reads one kind of chunked record from some partitions as they grow, on a thread of its own.

It goes on while its caller is busy, so a long restore does not fall behind a topic that is being trimmed. It outlasts
any failure of the brokers.
"""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import CALL_SECONDS, BrokerError
from driftchain.streams.kafka.reader import OffsetsGone, Reader
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Partition, Record
from driftchain.streams.state.chunks import Assembler, Whole

SURVEY_SECONDS, RETRY_SECONDS = 1.0, 0.5
POLL_SECONDS = 0.1  # a marker with no records moves the position only when a poll ends


class Tail:
    def __init__(self, settings: KafkaSettings, offsets: Mapping[Partition, int], kind: str, most_bytes: int) -> None:
        """It holds about `most_bytes` of each partition, and then waits for them to be taken."""
        self._settings, self._key, self._most_bytes = settings, f"{kind} ".encode(), most_bytes
        self.positions = dict(offsets)  # all before these is held, or has been taken
        self.current_at = 0.0  # the last time at which that was all that had been committed
        self._held = {partition: deque[tuple[Whole, int]]() for partition in offsets}
        self._bytes, self._assemblers = dict.fromkeys(offsets, 0), {partition: Assembler() for partition in offsets}
        self._change, self._is_closed = threading.Condition(), False
        self._failure: Exception | None = None
        threading.Thread(target=self._run, name=f"tail of {kind}", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True

    def wait(self, seconds: float) -> None:
        """Until something is held, or a position has moved."""
        with self._change:
            if not any(self._held.values()):
                self._change.wait(seconds)

    def take(self, partition: Partition) -> tuple[Whole, int] | None:
        """The next one, and the offset after it. Raises OffsetsGone if records were deleted before they were read."""
        with self._change:
            if self._held[partition]:
                self._bytes[partition] -= len(self._held[partition][0][0].content or b"")
                return self._held[partition].popleft()
        if self._failure:
            raise self._failure
        return None

    def _run(self) -> None:
        while not (self._is_closed or self._failure):
            try:
                with (
                    closing(Cluster(self._settings)) as cluster,
                    closing(Reader(self._settings, self.positions)) as reader,
                ):
                    self._read(cluster, reader)
            except Exception as error:
                if isinstance(error, OffsetsGone) or not isinstance(error, BrokerError):
                    self._failure = error
                time.sleep(RETRY_SECONDS)

    def _read(self, cluster: Cluster, reader: Reader) -> None:
        topics = cluster.topics(names := {partition.topic for partition in self.positions})
        ends, surveyed_at, progressed_at = dict[Partition, int](), 0.0, time.time()
        while not self._is_closed:
            full = [partition for partition, size in self._bytes.items() if size > self._most_bytes]
            fetched, now = reader.poll(POLL_SECONDS, paused=full), time.time()
            if now > surveyed_at + SURVEY_SECONDS:
                if cluster.topics(names) != topics:
                    raise OffsetsGone({})
                ends, surveyed_at = cluster.offsets(self.positions, "committed end"), now
            positions = reader.positions()
            behind = [partition for partition, end in ends.items() if positions[partition] < end]
            if positions != self.positions or not set(behind).difference(full):
                progressed_at = now
            elif now > progressed_at + CALL_SECONDS:  # the client tries a failed fetch again without a word
                return
            with self._change:
                for partition, records in fetched.items():
                    self._hold(partition, records)
                self.positions, self.current_at = positions, self.current_at if behind else surveyed_at
                self._change.notify_all()

    def _hold(self, partition: Partition, records: list[Record]) -> None:
        for record in records:
            for whole in self._assemblers[partition].take(record) if (record.key or b"").startswith(self._key) else ():
                # One without its last chunk was never made.
                if whole.ended:
                    self._held[partition].append((whole, record.offset + 1))
                    self._bytes[partition] += len(whole.content or b"")
