"""The records inside a Kafka batch, packed and unpacked in one tight loop each.

kafka-python builds several objects for every record, which costs about as much as the engine does. Here it still
handles each batch: its header, checksum, compression and transaction. A record is, with zigzag varints for numbers,

    length | attributes (a byte) | time delta | offset delta | key length | key | value length | value | headers
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kafka import TopicPartition
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.default_records import DefaultRecord
from kafka.record.util import decode_varint, encode_varint

from driftchain.streams.kafka import internals
from driftchain.streams.records import MAX_MESSAGE_BYTES, Headers, Message, Partition, Record

_SHORT = [decode_varint(bytes([byte]))[0] for byte in range(128)]
_CACHED_VARINTS = 1 << 16


class _Varints(dict[int, bytes]):
    def __missing__(self, number: int) -> bytes:
        encoded = bytearray()
        encode_varint(number, encoded.append)
        if abs(number) < _CACHED_VARINTS:
            self[number] = bytes(encoded)
        return bytes(encoded)


_varints = _Varints()


def pack(partition: Partition, messages: Sequence[Message], times_ms: Sequence[int]) -> Iterator[Any]:
    """Batches for the producer's queue, each under the message limit unless one record alone is over it."""
    parts: list[bytes] = []
    first = size = 0
    for number, message in enumerate(messages):
        key, value, headers = message[0], message[1], b"\0" if len(message) == 2 else _packed_headers(message[2])
        keyed = b"\1" if key is None else _varints[len(key)] + key
        if size + len(keyed) + len(value) + len(headers) > MAX_MESSAGE_BYTES and parts:
            yield _batch(partition, b"".join(parts), times_ms[first:number])
            parts, first, size = [], number, 0
        deltas = _varints[times_ms[number] - times_ms[first]] + _varints[number - first]
        record = b"".join((b"\0", deltas, keyed, _varints[len(value)], value, headers))
        parts += _varints[len(record)], record
        size += len(record) + 3
    if parts:
        yield _batch(partition, b"".join(parts), times_ms[first:])


def _packed_headers(headers: Headers) -> bytes:
    parts = (part for name, value in headers.items() for part in (name.encode(), value))
    return _varints[len(headers)] + b"".join(_varints[len(part)] + part for part in parts)


def _unpacked_headers(data: bytes, at: int) -> Headers:
    """Of several with one name, the last counts."""
    parts, (count, at) = [], decode_varint(data, at)
    for _ in range(2 * count):
        length, at = (_SHORT[data[at]], at + 1) if data[at] < 128 else decode_varint(data, at)
        parts.append(data[at : (at := at + max(length, 0))])
    return {name.decode(errors="replace"): value for name, value in zip(parts[::2], parts[1::2], strict=True)}


def _batch(partition: Partition, packed: bytes, times_ms: Sequence[int]) -> Any:
    return ProducerBatch(TopicPartition(*partition), internals.records_from(packed, times_ms))


def unpack(topic: str, partition: int, batch: Any) -> list[Record]:
    if batch.magic < 2:
        return [Record(topic, partition, old.offset, old.timestamp or -1, old.key, old.value) for old in batch]
    data, end = internals.record_bytes(batch)
    base_offset, base_time = batch.base_offset, batch.first_timestamp
    records = []
    for _ in range(batch.records_count):
        # The usual numbers of one or two bytes are read in place, which takes a third of the time of a call.
        if data[end] > 127 >= data[end + 1]:
            length, at = data[end] >> 1 & 63 | data[end + 1] << 6, end + 3
        else:
            length, at = decode_varint(data, end)
            at += 1
        end = at - 1 + length
        time_delta, at = (_SHORT[data[at]], at + 1) if data[at] < 128 else decode_varint(data, at)
        if data[at] > 127 >= data[at + 1]:
            offset_delta, at = data[at] >> 1 & 63 | data[at + 1] << 6, at + 2
        else:
            offset_delta, at = decode_varint(data, at)
        length, at = (_SHORT[data[at]], at + 1) if data[at] < 128 else decode_varint(data, at)
        key = data[at : (at := at + length)] if length >= 0 else None
        if data[at] > 127 >= data[at + 1]:
            length, at = data[at] >> 1 & 63 | data[at + 1] << 6, at + 2
        else:
            length, at = decode_varint(data, at)
        value = data[at : (at := at + length)] if length >= 0 else None
        headers = _unpacked_headers(data, at) if data[at] else None
        records.append(
            Record(topic, partition, base_offset + offset_delta, base_time + time_delta, key, value, headers)
        )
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
