"""Our packing and unpacking against kafka-python's own."""

import random

import pytest
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from driftchain.streams.kafka.record_batches import pack, unpack
from driftchain.streams.records import MAX_MESSAGE_BYTES, Partition


def samples(count):
    draw = random.Random(0)
    sizes = [0, 1, 63, 64, 8191, 8192, 70_000]
    for _ in range(count):
        key = draw.choice([None, b"", draw.randbytes(draw.choice(sizes))])
        yield 10**12 + draw.randint(-(10**11), 10**11), key, draw.randbytes(draw.choice(sizes))


def test_the_client_reads_what_we_pack():
    written, read = [*samples(300), *[(5, None, b"")] * 70_000], []
    for batch in pack(Partition("t", 0), [sample[1:] for sample in written], [sample[0] for sample in written]):
        batch.records.close()
        assert batch.records.size_in_bytes() < MAX_MESSAGE_BYTES + 100
        [parsed] = MemoryRecords(batch.records.buffer())
        assert parsed.validate_crc()
        records = list(parsed)
        assert [record.offset for record in records] == list(range(batch.record_count))
        assert parsed.max_timestamp == max(record.timestamp for record in records)
        read += [(record.timestamp, record.key, record.value) for record in records]
    assert read == written


@pytest.mark.parametrize(("magic", "codec"), [(2, 0), (2, 1), (2, 4), (1, 0)])
def test_we_read_what_the_client_packs(magic, codec):
    builder = MemoryRecordsBuilder(magic, codec, 1 << 30)
    for number, (time, key, value) in enumerate(samples(100)):
        headers = [("trace", b"x" * number), ("none", None)] if magic == 2 and number % 2 else []
        builder.append(time, key, None if number % 10 == 0 else value, headers)
        builder.skip(number % 3)  # as compaction leaves it
    builder.close()
    ours = [record for batch in MemoryRecords(builder.buffer()) for record in unpack("t", 0, batch)]
    theirs = [record for batch in MemoryRecords(builder.buffer()) for record in batch]
    assert len(ours) == 100
    assert [(r.offset, r.timestamp, r.key, r.value) for r in ours] == [
        (r.offset, r.timestamp, r.key, r.value) for r in theirs
    ]
