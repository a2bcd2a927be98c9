"""Reads committed records from given offsets, outside any group."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from kafka import KafkaConsumer, TopicPartition, errors

from driftchain.streams.kafka import internals
from driftchain.streams.kafka.connection import REQUEST_SECONDS, BrokerError, connect, disconnect, trying_to
from driftchain.streams.kafka.record_batches import AsOneRecord
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Partition, Record

FETCH_BYTES = 6 << 20


class OffsetsGone(BrokerError):
    """Records were deleted under the reader. `rewind` says where a log that was cut back now differs."""

    def __init__(self, rewind: Mapping[Partition, int]) -> None:
        super().__init__("records were deleted while they were being read")
        self.rewind = rewind


class Reader:
    def __init__(self, settings: KafkaSettings, offsets: Mapping[Partition, int], wait_ms: int = 500) -> None:
        self._task = f"read {', '.join(sorted({partition.topic for partition in offsets}))}"
        self._partitions = {partition: TopicPartition(*partition) for partition in offsets}
        self._consumer = connect(
            KafkaConsumer,
            settings,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            metrics_enabled=False,
            retry_backoff_ms=5,
            fetch_max_wait_ms=wait_ms,
            fetch_max_bytes=2 * FETCH_BYTES,
            max_partition_fetch_bytes=max(FETCH_BYTES // len(offsets), 256 << 10),
            max_poll_records=1 << 30,
        )
        internals.wrap_fetched_batches(self._consumer, AsOneRecord)
        self._consumer.assign(list(self._partitions.values()))
        for partition, offset in offsets.items():
            self._consumer.seek(self._partitions[partition], offset)

    def close(self) -> None:
        disconnect(self._consumer)

    def poll(self, seconds: float, paused: Collection[Partition] = ()) -> dict[Partition, list[Record]]:
        self._consumer.resume(*self._consumer.paused())
        self._consumer.pause(*(self._partitions[partition] for partition in paused))
        with trying_to(self._task):
            try:
                fetched = self._consumer.poll(timeout_ms=seconds * 1000)
            except errors.OffsetOutOfRangeError:
                raise OffsetsGone({}) from None
            except errors.LogTruncationError as error:
                rewind = {Partition(*cut): at.offset for cut, at in error.divergent_offsets.items() if at}
                raise OffsetsGone(rewind) from None
            # Fetch ahead only in a backlog. Otherwise the next poll would get just the first record to arrive.
            positions = self.positions()
            if any(self._consumer.highwater(partition) > positions[partition] for partition in fetched):
                internals.fetch_ahead(self._consumer)
        return {Partition(*p): list(chain.from_iterable(batch.value for batch in held)) for p, held in fetched.items()}

    def positions(self) -> dict[Partition, int]:
        """The next offsets to fetch, past any transaction markers and aborted records."""
        return dict(zip(self._partitions, internals.positions(self._consumer, self._partitions.values()), strict=True))

    def ends(self) -> dict[Partition, int]:
        """Where the last fetch said that each partition ends, open transactions included."""
        return {ours: self._consumer.highwater(theirs) or 0 for ours, theirs in self._partitions.items()}


def read_range(settings: KafkaSettings, partition: Partition, start: int, end: int) -> Iterator[Record]:
    """The committed records from `start` up to `end`. Waits for open transactions in that range to finish."""
    if start >= end:
        return
    with contextlib.closing(Reader(settings, {partition: start}, wait_ms=20)) as reader:
        position, progressed = start, time.monotonic()
        while position < end:
            yield from (record for record in reader.poll(0.02).get(partition, []) if record.offset < end)
            # Markers take offsets too, so only the position says when the end is reached.
            if (reached := reader.positions()[partition]) > position:
                position, progressed = reached, time.monotonic()
            elif time.monotonic() - progressed > REQUEST_SECONDS:
                raise BrokerError(f"could not read {partition.topic} past offset {position}")
