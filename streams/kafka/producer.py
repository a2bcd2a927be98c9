"""Writes to Kafka: in transactions for the service, and plainly for `send`.

kafka-python's public calls wait for a commit without end, hide a batch that fails during one, and spend ten
microseconds on each record. So this module hands it whole batches and waits on its results itself.
"""

import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.partitioner import murmur2
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from driftchain.streams.errors import UserError
from driftchain.streams.kafka.connection import REQUEST_SECONDS, connect, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import MAX_MESSAGE_BYTES, Message, Partition

TRANSACTION_SECONDS = 30
_BUFFERED_BYTES = 16 << 20


@functools.lru_cache(maxsize=1 << 16)
def partition_for(key: bytes | None, partitions: int) -> int:
    """As Kafka's Java client chooses. Records with no key share a partition, which keeps their order."""
    return int(murmur2(key or b"") & 0x7FFFFFFF) % partitions


class Transactions:
    """Opening this fences every earlier producer of the same id. After any failure it must be closed."""

    def __init__(self, settings: KafkaSettings, name: str) -> None:
        self._name = name
        self._producer = connect(
            KafkaProducer,
            settings,
            transactional_id=name,
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            max_block_ms=REQUEST_SECONDS * 1000,
            max_request_size=4 << 20,
            retry_backoff_ms=5,
            metrics_enabled=False,
        )
        try:
            with trying_to(f"take the transactional id {name}"):
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        _abandon(self._producer)

    def commit(self, messages: Mapping[Partition, Sequence[Message]], offsets: Mapping[Partition, int]) -> None:
        """Write the messages, and the offsets to the group of the same name: all of it or none."""
        producer, transaction = self._producer, self._producer._transaction_manager
        deadline = time.monotonic() + TRANSACTION_SECONDS
        with trying_to(f"commit to the topics and group of {self._name}"):
            for partition in messages:
                producer.partitions_for(partition.topic)
            batches = [batch for partition, held in messages.items() for batch in _batches(partition, held)]
            producer.begin_transaction()
            self._queue(batches)
            for batch in batches:
                self._wait(batch.produce_future, deadline)
                if failure := batch.produce_future.value[2]:
                    raise failure(0)
            if offsets:
                positions = {TopicPartition(*p): OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
                self._wait(transaction.send_offsets_to_transaction(positions, self._name), deadline)
            self._wait(transaction.begin_commit(), deadline)

    def _queue(self, batches: list[Any]) -> None:
        accumulator, transaction = self._producer._accumulator, self._producer._transaction_manager
        for batch in batches:
            transaction.maybe_add_partition_to_transaction(batch.topic_partition)
        for batch in batches:
            with accumulator._tp_lock(batch.topic_partition):
                accumulator._batches[batch.topic_partition].append(batch)
                accumulator._incomplete.add(batch)

    def _wait(self, result: Any, deadline: float) -> None:
        self._producer._sender.wakeup()
        while not result._latch.wait(0.2):
            if error := self._producer._transaction_manager.last_error:
                raise error
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"no answer in {TRANSACTION_SECONDS} s")
        if result.exception:
            raise result.exception


def _batches(partition: Partition, messages: Iterable[Message]) -> Iterator[Any]:
    now = int(time.time() * 1000)
    builder = None
    for key, value in messages:
        if builder is None or builder.append(now, key, value) is None:
            builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=MAX_MESSAGE_BYTES)
            builder.append(now, key, value)
            yield ProducerBatch(TopicPartition(*partition), builder)


def _abandon(producer: Any) -> None:
    # close() would first wait for batches that may never go.
    producer._closed = True
    producer._unregister_cleanup()
    producer._sender.force_close()


def write_all(settings: KafkaSettings, partitions: Sequence[Partition], messages: Iterable[Message]) -> int:
    """Write each message once, soon after `messages` yields it. Returns how many there were."""
    topic = partitions[0].topic
    producer = connect(
        KafkaProducer, settings, batch_size=256 << 10, linger_ms=20, max_request_size=64 << 20, metrics_enabled=False
    )
    unconfirmed: list[Any] = []
    count = size = 0

    def confirm() -> None:
        producer.flush()
        for number, future in enumerate(unconfirmed, count - len(unconfirmed) + 1):
            if isinstance(future.exception, errors.MessageSizeTooLargeError):
                raise UserError(f"record {number} is larger than max.message.bytes of the topic {topic}")
            if future.exception:
                raise future.exception
        unconfirmed.clear()

    try:
        with trying_to(f"write to {topic}"):
            try:
                confirmed_at = time.monotonic()
                for key, value in messages:
                    unconfirmed.append(producer.send(topic, value, key, partition=partition_for(key, len(partitions))))
                    count, size = count + 1, size + len(value)
                    # Nothing else bounds the client's buffer, or shows that a slow stream of writes is failing.
                    if size > _BUFFERED_BYTES or time.monotonic() - confirmed_at > 1:
                        confirm()
                        size, confirmed_at = 0, time.monotonic()
            except UserError:
                # What came before a fault in the input is still sent in full.
                producer.flush()
                raise
            confirm()
    finally:
        _abandon(producer)
    return count
