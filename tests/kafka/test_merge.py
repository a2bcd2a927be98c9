import random

from driftchain.streams.kafka.merge import Merge
from driftchain.streams.records import Partition, Record

A, B, C = (Partition("t", number) for number in range(3))
NOW = 10**12


def add(merge, partition, times):
    merge.add(partition, [Record(*partition, offset, time, None, b"") for offset, time in enumerate(times)], NOW)


def released(merge, behind):
    return [record.timestamp for record in merge.release(behind)]


def test_a_partition_with_more_to_read_holds_back_later_records_and_a_finished_one_does_not():
    merge = Merge()
    add(merge, A, [1, 5, 9])
    assert released(merge, [A, B]) == []
    add(merge, B, [2, 6])
    assert released(merge, [A, B]) == [1, 2, 5, 6]
    assert released(merge, [A]) == [9]


def test_a_time_from_the_future_or_the_past_keeps_its_place_and_holds_nothing_back():
    merge = Merge()
    add(merge, A, [10, 2 * NOW, 30, -1, 50])
    add(merge, B, [20, 40, 60])
    assert released(merge, []) == [10, 2 * NOW, 20, 30, -1, 40, 50, 60]


def test_any_order_of_fetches_gives_one_order_of_records():
    draw = random.Random(0)
    for _ in range(50):
        unread = {A: [], B: [], C: []}
        for time in range(200):
            unread[draw.choice([A, A, A, B, B, C])].append(time)
        merge, order = Merge(), []
        while behind := [partition for partition, times in unread.items() if times]:
            partition, count = draw.choice(behind), draw.randint(1, 30)
            add(merge, partition, unread[partition][:count])
            del unread[partition][:count]
            order += released(merge, [partition for partition, times in unread.items() if times])
        assert order == list(range(200))
