"""Writes to Kafka: in transactions for the service, and plainly for `send`.

kafka-python's public calls wait for a commit without end, hide a batch that fails during one, and spend ten or more
microseconds on each record. So this module hands it whole batches and waits on its results itself.
"""

import functools
import logging
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.partitioner import murmur2

from driftchain.streams.errors import UserError
from driftchain.streams.kafka import internals
from driftchain.streams.kafka.connection import REQUEST_SECONDS, connect, trying_to
from driftchain.streams.kafka.record_batches import pack
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Message, Partition

log = logging.getLogger(__name__)

TRANSACTION_SECONDS = 30
DELIVERY_SECONDS = 120
LINGER_SECONDS = 0.01
_BUFFERED_BYTES = 8 << 20


@functools.lru_cache(maxsize=1 << 16)
def partition_for(key: bytes | None, partitions: int) -> int:
    """As Kafka's Java client chooses. Records with no key share a partition, which keeps their order."""
    return int(murmur2(key or b"") & 0x7FFFFFFF) % partitions


class _Producer:
    def __init__(self, settings: KafkaSettings, transactional_id: str | None = None) -> None:
        self._client = connect(
            KafkaProducer,
            settings,
            transactional_id=transactional_id,
            enable_idempotence=True,
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            delivery_timeout_ms=DELIVERY_SECONDS * 1000,
            max_block_ms=REQUEST_SECONDS * 1000,
            max_request_size=4 << 20,
            retry_backoff_ms=5,
            metrics_enabled=False,
        )
        self._transaction = internals.transaction_manager(self._client)
        internals.never_split(self._client)

    def close(self) -> None:
        internals.close_at_once(self._client)

    def add_partitions(self, batches: list[Any]) -> None:
        for partition in {batch.topic_partition for batch in batches}:
            self._client.partitions_for(partition.topic)
            if self._transaction.is_transactional():
                self._transaction.maybe_add_partition_to_transaction(partition)

    def enqueue(self, batches: list[Any]) -> None:
        internals.enqueue(self._client, batches)

    def confirm(self, batches: list[Any], deadline: float) -> None:
        for batch in batches:
            self._wait(batch.produce_future, deadline)
            if failure := batch.produce_future.value[2]:
                raise failure(0)

    def _wait(self, result: Any, deadline: float) -> None:
        while not internals.is_done(self._client, result, 0.2):
            if error := self._transaction.last_error:
                raise error
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError("the broker did not answer in time")
        if result.exception:
            raise result.exception


class Transactions(_Producer):
    """Opening this fences every earlier producer of the same id. After any failure it must be closed.

    A request whose reply was not seen may still be on its way, and the broker would apply it to whichever transaction
    of the same epoch is open when it lands. A late EndTxn would commit half of one. So such a request spends the epoch.
    """

    def __init__(self, settings: KafkaSettings, name: str, group: str | None = None) -> None:
        super().__init__(settings, name)
        self._name, self._group = name, group or name
        self._epoch_is_spent = False
        internals.on_unanswered_request(self._client, self._spend_epoch)
        internals.never_take_back_the_id(self._transaction)
        try:
            with trying_to(f"take the transactional id {name}"):
                self._client.init_transactions()
        except BaseException:
            self.close()
            raise

    def commit(
        self,
        messages: Mapping[Partition, Sequence[Message]],
        receipt: tuple[Partition, Message] | None,
        offsets: Mapping[Partition, int],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Write the messages, the receipt, and the offsets to the group: all of it or none.

        The receipt and the offsets say that input is done. They leave only once the broker has every message, so not
        even a commit that cut this transaction short could hold them without the answers.
        """
        now, deadline = _now_ms(), time.monotonic() + TRANSACTION_SECONDS
        batches = [batch for partition, held in messages.items() for batch in pack(partition, held, [now] * len(held))]
        last = list(pack(receipt[0], [receipt[1]], [now])) if receipt else []
        with trying_to(f"commit to the topics and group of {self._name}"):
            if self._epoch_is_spent:
                self._take_next_epoch(deadline)
            self._client.begin_transaction()
            self.add_partitions([*batches, *last])
            self.enqueue(batches)
            meanwhile()
            self.confirm(batches, deadline)
            self.enqueue(last)
            if offsets:
                positions = {TopicPartition(*p): OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
                self._wait(self._transaction.send_offsets_to_transaction(positions, self._group), deadline)
            self.confirm(last, deadline)
            self._wait(self._transaction.begin_commit(), deadline)

    def _spend_epoch(self, _: Exception) -> None:
        self._epoch_is_spent = True

    def _take_next_epoch(self, deadline: float) -> None:
        """The request names the present epoch (KIP-360), so the broker refuses it if another owner has come since."""
        log.warning("a request of %s got no reply and was sent again; taking a new epoch", self._name)
        self._epoch_is_spent = False
        self._wait(internals.ask_for_next_epoch(self._transaction), deadline)


class Writer(_Producer):
    """Writes each message once, and says when the broker has it. After any failure it must be closed."""

    def write(self, messages: Mapping[Partition, Sequence[Message]], seconds: float) -> None:
        now = _now_ms()
        batches = [batch for partition, held in messages.items() for batch in pack(partition, held, [now] * len(held))]
        with trying_to(f"write to {', '.join({partition.topic for partition in messages})}"):
            self.add_partitions(batches)
            self.enqueue(batches)
            self.confirm(batches, time.monotonic() + seconds)


def write_all(settings: KafkaSettings, partitions: Sequence[Partition], messages: Iterable[Message]) -> int:
    """Write each message once, soon after `messages` yields it, however long it then waits. Returns their number."""
    waiting: queue.SimpleQueue[tuple[Message, int] | None] = queue.SimpleQueue()
    count = size = 0
    with closing(_Producer(settings)) as producer, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(_write_waiting, producer, partitions, waiting)
        try:
            for message in messages:
                waiting.put((message, _now_ms()))
                count, size = count + 1, size + len(message[1]) + 100
                if size > _BUFFERED_BYTES:
                    while not (waiting.empty() or writer.done()):
                        time.sleep(0.001)
                    size = 0
                if writer.done():
                    break
        finally:
            # What came before a fault in the input is still sent in full.
            waiting.put(None)
        writer.result()
    return count


def _write_waiting(
    producer: _Producer, partitions: Sequence[Partition], waiting: queue.SimpleQueue[tuple[Message, int] | None]
) -> None:
    topic, ended = partitions[0].topic, False
    while not ended:
        taken = [waiting.get()]
        time.sleep(LINGER_SECONDS)
        taken += [waiting.get() for _ in range(waiting.qsize())]
        ended = taken[-1] is None
        shares = defaultdict(list)
        for stamped in filter(None, taken):
            shares[partitions[partition_for(stamped[0][0], len(partitions))]].append(stamped)
        batches = [batch for partition, share in shares.items() for batch in pack(partition, *zip(*share, strict=True))]
        with trying_to(f"write to {topic}"):
            try:
                producer.add_partitions(batches)
                producer.enqueue(batches)
                producer.confirm(batches, time.monotonic() + DELIVERY_SECONDS)
            except errors.MessageSizeTooLargeError:
                size = max(batch.records.size_in_bytes() for batch in batches)
                raise UserError(f"max.message.bytes of the topic {topic} is too low for {size:,} bytes") from None


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
