"""The records inside a Kafka batch, packed and unpacked in one tight loop each.

kafka-python builds several objects for every record, which costs about as much as the engine does. Here it still
handles each batch: its header, checksum, compression and transaction. A record is, with zigzag varints for numbers,

    length | attributes (a byte) | time delta | offset delta | key length | key | value length | value | headers
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import TopicPartition
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.default_records import DefaultRecord
from kafka.record.util import decode_varint, encode_varint

from driftchain.streams.kafka import internals
from driftchain.streams.records import MAX_MESSAGE_BYTES, Message, Partition, Record


@functools.lru_cache(maxsize=1 << 16)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def pack(partition: Partition, messages: Sequence[Message], times_ms: Sequence[int]) -> Iterator[Any]:
    """Batches for the producer's queue, each under the message limit unless one record alone is over it."""
    parts: list[bytes] = []
    first = size = 0
    for number, (key, value) in enumerate(messages):
        keyed = b"\1" if key is None else _varint(len(key)) + key
        if size + len(keyed) + len(value) > MAX_MESSAGE_BYTES and parts:
            yield _batch(partition, parts, times_ms[first:number])
            parts, first, size = [], number, 0
        deltas = _varint(times_ms[number] - times_ms[first]) + _varint(number - first)
        record = b"".join((b"\0", deltas, keyed, _varint(len(value)), value, b"\0"))
        parts += _varint(len(record)), record
        size += len(record) + 3
    if parts:
        yield _batch(partition, parts, times_ms[first:])


def _batch(partition: Partition, parts: list[bytes], times_ms: Sequence[int]) -> Any:
    return ProducerBatch(TopicPartition(*partition), internals.records_from(b"".join(parts), times_ms))


def unpack(topic: str, partition: int, batch: Any) -> list[Record]:
    if batch.magic < 2:
        return [Record(topic, partition, old.offset, old.timestamp or -1, old.key, old.value) for old in batch]
    data, end = internals.record_bytes(batch)
    base_offset, base_time = batch.base_offset, batch.first_timestamp
    records = []
    for _ in range(batch.records_count):
        length, at = decode_varint(data, end)
        end = at + length
        time_delta, at = decode_varint(data, at + 1)
        offset_delta, at = decode_varint(data, at)
        length, at = decode_varint(data, at)
        key = data[at : (at := at + length)] if length >= 0 else None
        length, at = decode_varint(data, at)
        value = data[at : at + length] if length >= 0 else None
        records.append(Record(topic, partition, base_offset + offset_delta, base_time + time_delta, key, value))
    if batch.timestamp_type == batch.LOG_APPEND_TIME:
        for record in records:
            record.timestamp = batch.max_timestamp
    return records


class AsOneRecord:
    """Makes the consumer return one record for a whole batch. Its value is the batch's list of `Record`."""

    def __init__(self, batch: Any, partition: Any, fetch_offset: int) -> None:
        self._batch, self._partition, self._fetch_offset = batch, partition, fetch_offset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        records = unpack(self._partition.topic, self._partition.partition, self._batch)
        if records and records[0].offset < self._fetch_offset:  # a fetch returns whole batches
            records = [record for record in records if record.offset >= self._fetch_offset]
        if records:
            yield DefaultRecord(0, records[-1].offset, 0, 0, None, records, [])
