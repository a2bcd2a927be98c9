"""Every private name of kafka-python's that we use, each with the reason that its public calls will not do.

No other module may use one. `tests/kafka/test_internals.py` fails when a class that is reached into here changes.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kafka import errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.memory_records import MemoryRecordsBuilder

_READ_BYTES = 1 << 20

# Any client


def connection_manager(client: Any) -> Any:
    """Of a network, a consumer or an admin client. Only it knows the live brokers, and runs work on their thread."""
    return client._manager


def close_network(client: Any) -> None:
    """A consumer's or admin client's `close` leaves the network's thread running if it fails half way."""
    client._client.close()


def limit_calls(manager: Any, seconds: float) -> None:
    """A blocking call waits on the client's thread, and would wait for ever for a result that was mislaid there."""
    network, run = manager._net, manager._net.run

    async def within_limit(*call: object) -> Any:
        return await manager.wait_for(network.call_soon_with_future(*call), seconds * 1000)

    network.run = lambda *call: run(within_limit, *call)


def receive_in_bulk(manager: Any) -> None:
    """The client reads 4 KiB at a time, and after each read it must win the interpreter back from a busy model."""
    build_transport = manager._build_transport

    async def build(*arguments: object, **options: object) -> Any:
        transport = await build_transport(*arguments, **options)
        receive_or_fail = transport._sock_recv

        def receive() -> Any:
            parts = []
            with contextlib.suppress(OSError):
                while part := transport._sock.recv(_READ_BYTES):
                    parts.append(part)
            return (b"".join(parts), None) if parts else receive_or_fail()

        transport._sock_recv = receive
        return transport

    manager._build_transport = build


# Consumers


def coordinator(consumer: Any) -> Any:
    """`poll` gives up on a join that outlasts it, so a join is started on the coordinator itself."""
    return consumer._coordinator


def fetch_ahead(consumer: Any) -> None:
    """Otherwise nothing is fetched while the model works."""
    consumer._fetcher.send_fetches()


def positions(consumer: Any, partitions: Iterable[Any]) -> list[int]:
    """`position` would check every partition for each one asked about."""
    states = consumer._subscription.assignment
    return [states[partition].position.offset for partition in partitions]


def wrap_fetched_batches(consumer: Any, wrap: Callable[[Any, Any, int], Any]) -> None:
    """The client builds several objects for each record. `wrap` takes a batch, its partition and an offset."""

    class Wrapped(Fetcher.PartitionRecords):  # type: ignore[misc]
        def __init__(self, fetch_offset: int, partition: Any, fetched: Any, **options: object) -> None:
            self.fetched = fetched
            super().__init__(fetch_offset, partition, self, **options)

        def next_batch(self) -> Any:
            batch = self.fetched.next_batch()
            if batch is None or (batch.magic == 2 and batch.is_control_batch):
                return batch
            return wrap(batch, self.topic_partition, self.fetch_offset)

        def _contains_abort_marker(self, batch: Any) -> bool:
            # Compaction can leave a control batch with no record in it, and the client would raise on that.
            return bool(batch.records_count and super()._contains_abort_marker(batch))

    consumer._fetcher.PartitionRecords = Wrapped


def record_bytes(batch: Any) -> tuple[bytes, int]:
    """A fetched batch's bytes, decompressed, and where its records start."""
    iter(batch)
    return bytes(batch._buffer), batch._pos


# Producers


def records_from(packed: bytes, times_ms: Sequence[int]) -> Any:
    """A full batch of records that are already packed. The client would spend ten microseconds on each."""
    # A size of 0 makes it full, so that the client sends it at once.
    records = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
    builder = records._builder
    builder._buffer += packed
    builder._first_timestamp, builder._max_timestamp = times_ms[0], max(times_ms)
    builder._num_records, builder._last_offset = len(times_ms), len(times_ms) - 1
    records.skip(len(times_ms))
    return records


def transaction_manager(producer: Any) -> Any:
    """The public calls wait for a commit without end, and hide a batch that fails during one."""
    return producer._transaction_manager


def enqueue(producer: Any, batches: Iterable[Any]) -> None:
    """`send` takes only single records."""
    accumulator = producer._accumulator
    for batch in batches:
        with accumulator._tp_lock(batch.topic_partition):
            accumulator._batches[batch.topic_partition].append(batch)
            accumulator._incomplete.add(batch)
    producer._sender.wakeup()


def is_done(producer: Any, result: Any, seconds: float) -> bool:
    """Waits at most this long. A result's own `wait` cannot be told from its failure."""
    producer._sender.wakeup()
    return bool(result._latch.wait(seconds))


def never_split(producer: Any) -> None:
    """Refused for its size, a batch would be split behind our back, and its result would never come."""
    producer._sender._can_split = lambda batch, error: False


def close_at_once(producer: Any) -> None:
    """`close` would first wait for batches that may never go."""
    producer._closed = True
    producer._unregister_cleanup()
    producer._sender.force_close()


def on_unanswered_request(producer: Any, notice: Callable[[Exception], None]) -> None:
    """The client sends such a request again without a word, though the first copy may still land."""
    network, send = producer._sender._client, producer._sender._client.send
    network.send = lambda *request, **options: send(*request, **options).add_errback(notice)


def never_take_back_the_id(transactions: Any) -> None:
    """Left alone, a fenced client would ask for a new epoch, and so abort or fence its successor."""
    transactions.classify_batch_error = lambda *_, **__: transactions.ERROR_CLASS_FATAL
    transactions._restart_epoch_bump_without_producer_id = lambda *_: transactions.transition_to_fatal_error(
        errors.ProducerFencedError()
    )


def ask_for_next_epoch(transactions: Any) -> Any:
    """Returns the request's result, which `bump_producer_id_and_epoch` keeps to itself."""
    with transactions._lock:
        if error := transactions.last_error:
            raise error
        transactions.bump_producer_id_and_epoch()
        _, _, request = max(transactions._pending_requests, key=lambda queued: queued[1])
    return request.result
