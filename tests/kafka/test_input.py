"""Input topics as they are in the wild."""

import contextlib
import itertools
import json
import subprocess
import time

import pytest
from kafka import KafkaProducer
from kafka.record.memory_records import MemoryRecords

from driftchain.service.config import load_settings
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.records import sample_records, send_records
from driftchain.streams.records import MAX_MESSAGE_BYTES, Partition
from tests.harness.real_parts import program, wait_for
from tests.kafka.by_hand import Run, delete_topic

pytestmark = pytest.mark.slow


def events(numbers, **more):
    return [json.dumps({"id": n, "x": n % 7, "label": n % 2, **more}).encode() for n in numbers]


def answered(deployment):
    return [answer["id"] for answer in deployment.read()]


def gaps(deployment):
    return [(reject["offset"], reject["reason"]) for reject in deployment.read("rejected") if reject["code"] == "gap"]


def test_a_missing_topic_is_waited_for_and_not_created(deploy):
    deployment = deploy()
    deployment.configure({"m": {"topics": [deployment.input(), deployment.input("labels")], "start": "latest"}})
    with Run(deployment) as run:
        run.worker.cycle(0.01)
        assert run.status.phase == "waiting"
        assert not deployment.cluster.topics([deployment.input()])
        run.feed(events(range(5)))
        assert run.status.phase == "running"
        assert deployment.input("labels") in run.consumer.waiting_for
    assert answered(deployment) == list(range(5))


def test_latest_is_fixed_at_the_first_start(deploy):
    deployment = deploy({"m": {"start": "latest"}})
    deployment.send(events(range(5)))
    with Run(deployment) as run:
        run.catch_up()
    deployment.send(events(range(5, 9)))
    with Run(deployment) as run:
        run.catch_up()
    assert answered(deployment) == [5, 6, 7, 8]


def test_offsets_that_have_aged_out_are_reported_once(deployment):
    with Run(deployment) as run:
        run.feed(events(range(10)))
    deployment.send(events(range(10, 30)))
    deployment.cluster.delete_before(Partition(deployment.input(), 0), 25)
    for errors in {"gap": 1}, {}:
        with Run(deployment) as run:
            run.catch_up()
            assert run.status.errors == errors
    assert answered(deployment) == [*range(10), *range(25, 30)]
    assert gaps(deployment) == [(10, "offsets 10 to 24 were deleted before they were read")]


def test_offsets_that_age_out_under_a_running_worker_are_reported(deployment):
    with Run(deployment) as run:
        run.feed(events(range(10)))
        time.sleep(0.5)  # the fetch in flight comes back empty
        deployment.send(events(range(10, 30)))
        deployment.cluster.delete_before(Partition(deployment.input(), 0), 25)
        run.catch_up()
    ids, [(offset, _)] = answered(deployment), gaps(deployment)
    assert ids == [*range(offset), *range(25, 30)]


@pytest.mark.parametrize("refill", [3, 30], ids=["shorter", "longer"])
def test_a_recreated_topic_is_reported_and_read_from_its_beginning(deployment, admin, refill):
    with Run(deployment) as run:
        run.feed(events(range(10)))
        delete_topic(admin, deployment, deployment.input())
        time.sleep(0.3)
        run.feed(events(range(100, 100 + refill)))
    assert answered(deployment) == [*range(10), *range(100, 100 + refill)]
    [(offset, reason)] = gaps(deployment)
    assert offset == 10 and "deleted and made again" in reason


def test_a_deleted_topic_does_not_stop_the_models_other_topics(deployment, admin):
    deployment.configure({"m": {"topics": [deployment.input(), deployment.input("old")]}})
    deployment.send(events(range(3)), "old")
    with Run(deployment) as run:
        run.feed(events([3]))
    delete_topic(admin, deployment, deployment.input("old"))
    with Run(deployment) as run:
        run.feed(events([4]))
    assert sorted(answered(deployment)) == list(range(5))


def test_added_partitions_are_read_from_their_beginning_even_under_latest(deploy, admin):
    deployment = deploy({"m": {"start": "latest"}})
    deployment.send(events([-1]))
    with Run(deployment) as run:
        run.feed(events(range(5)))
        admin.create_partitions({deployment.input(): 3})
        admin.wait_for_topics([deployment.input()])
        run.feed(events(range(5, 10)), partition=2)
    assert answered(deployment) == list(range(10))
    assert not gaps(deployment)


def test_aborted_input_is_skipped_and_an_open_transaction_holds_up_only_its_partition(deployment, broker):
    topic = deployment.input()
    deployment.cluster.create_topic(topic, 2)
    with KafkaProducer(bootstrap_servers=broker, transactional_id=topic) as producer, Run(deployment) as run:
        producer.init_transactions()
        for numbers, finish in ([0], producer.commit_transaction), ([-1], producer.abort_transaction), ([1], None):
            producer.begin_transaction()
            producer.send(topic, events(numbers)[0], partition=0).get(30)
            if finish:
                finish()
        run.feed(events([2, 3]), partition=1)
        assert answered(deployment) == [0, 2, 3]
        assert run.consumer.caught_up
        producer.commit_transaction()
        run.until(lambda: run.engine.counts["events"] == 4 and deployment.lag() == 0)
    assert answered(deployment) == [0, 2, 3, 1]


def test_a_compacted_topic_that_was_written_in_transactions(deployment, broker, local_broker):
    if broker != local_broker.address:
        pytest.skip("it looks into the broker's files")
    topic = deployment.input()
    eager = {"segment.ms": 100, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0, "cleanup.policy": "compact"}
    deployment.cluster.create_topic(topic, 1, **eager)

    def holds_an_empty_marker():
        segments = (local_broker.folder / "data" / f"{topic}-0").glob("*.log")
        with contextlib.suppress(FileNotFoundError):
            batches = [batch for segment in segments for batch in MemoryRecords(segment.read_bytes())]
            return any(batch.is_control_batch and not batch.records_count for batch in batches)

    # The second producer's start writes a marker of a new epoch, as every commit of a Kafka 4 client does.
    with contextlib.ExitStack() as stack:
        first, second = (
            stack.enter_context(KafkaProducer(bootstrap_servers=broker, transactional_id=topic)) for _ in "12"
        )
        first.init_transactions()
        first.begin_transaction()
        first.send(topic, events([0])[0], b"key").get(30)
        second.init_transactions()
    numbers = itertools.count(1)

    def is_cleaned():
        # The cleaner runs only when there is something new to clean.
        send_records(deployment.settings.kafka, topic, [(b"key", *events([next(numbers)]))])
        return holds_an_empty_marker()

    wait_for(is_cleaned, seconds=30)
    with Run(deployment) as run:
        run.catch_up()
    assert answered(deployment)[-1] == next(numbers) - 1


def test_every_codec_from_two_clients(deployment, broker):
    topic, count = deployment.input(), 0
    deployment.cluster.create_topic(topic, 1)
    for codec in "gzip", "snappy", "lz4", "zstd":
        lines = b"\n".join(events(range(count, count + 200)))
        subprocess.run([program("kcat"), "-P", "-b", broker, "-t", topic, "-z", codec], input=lines, check=True)
        with KafkaProducer(bootstrap_servers=broker, compression_type=codec, linger_ms=100) as producer:
            for value in events(range(count + 200, count + 400)):
                producer.send(topic, value, headers=[("trace", b"\xff")])
        count += 400
    with Run(deployment) as run:
        run.catch_up()
    assert answered(deployment) == list(range(count))


def test_a_backlog_is_merged_by_record_time_across_many_fetches(deployment, broker):
    topic, count = deployment.input(), 600
    deployment.cluster.create_topic(topic, 4)
    start = int(time.time() * 1000) - 3_600_000
    with KafkaProducer(bootstrap_servers=broker) as producer:
        for n in range(count):
            # The first partition is several fetches long, and the last stays empty.
            value = events([n])[0] + b" " * (40_000 if n % 3 == 0 else 0)
            producer.send(topic, value, partition=n % 3, timestamp_ms=start + n)
    with Run(deployment) as run:
        run.catch_up()
        assert run.status.commits.counts.sum() > 2
    assert answered(deployment) == list(range(count))


def test_arrays_are_answered_by_arrays_and_each_reject_names_its_place(deploy):
    deployment = deploy({"m": {"max_classes": 2}})
    good = [{"id": n, "x": n, "label": n} for n in range(3)]
    with Run(deployment) as run:
        run.feed([[good[0], 17, good[1], good[2]], b"\xff", [], [{"id": 9, "label": 1}], {"id": 3, "x": 1}])
        run.feed([[{"x": 1}] * 20_000])
    first, single, *long = deployment.read()
    assert [answer["id"] for answer in first] == [0, 1] and single["id"] == 3
    assert [answer["id"] for part in long for answer in part] == [
        f"{deployment.input()}:0:5:{n}" for n in range(20_000)
    ]
    topic = deployment.settings.kafka.topic("m", "predictions")
    assert len(long) > 1 and max(len(record.value) for record in deployment.records(topic)) <= MAX_MESSAGE_BYTES
    rejects = deployment.read("rejected")
    assert [(reject["offset"], reject.get("element")) for reject in rejects] == [(0, 1), (0, 3), (1, None)]
    assert not any("value_base64" in reject for reject in rejects)


def test_predictions_are_keyed_by_stream_and_spread_as_other_clients_would(deployment, broker):
    topic = deployment.settings.kafka.topic("m", "predictions")
    deployment.cluster.create_topic(topic, 5)
    with Run(deployment) as run:
        run.feed({"stream": f"s{n}", "x": n} for n in range(20))
    placed = {record.key: record.partition for record in deployment.records(topic)}
    with KafkaProducer(bootstrap_servers=broker) as producer:
        assert placed == {
            (key := f"s{n}".encode()): producer.send(topic, b"{}", key).get().partition for n in range(20)
        }


@pytest.mark.parametrize("loaded_late", [True, False], ids=["history", "live"])
def test_labels_go_ahead_of_history_in_turns_that_fit_but_not_of_live_events(deployment, broker, loaded_late):
    labels, start = deployment.input("labels"), int(time.time()) - 2 * 86400
    deployment.config.write_text(
        deployment.config.read_text().split("[models")[0]
        + f'[models.m]\nlabel_wait = "10s"\nunlabelled_as = 0\nmax_waiting = 400\ntopics.{deployment.input()} = {{}}\n'
        + f'topics.{labels} = {{role = "labels", constant_label = 1}}'
    )
    deployment.settings = load_settings(deployment.config)
    deployment.cluster.create_topic(deployment.input(), 1)
    with KafkaProducer(bootstrap_servers=broker) as producer:
        for n in range(330):
            # Long records, so that a fetch holds fewer events than there is room for labels.
            value = json.dumps({"id": n, "time": start + n, "x": n}).encode() + b" " * 40_000
            producer.send(deployment.input(), value, timestamp_ms=1000 * (start + n + 86400 * loaded_late))
    deployment.send([{"id": n} for n in range(330)], "labels")
    with Run(deployment) as run:
        run.catch_up()
    counts = run.engine.counts
    assert counts["events"] == 330 and counts["labels_learned"] >= 300, counts
    assert counts["labels_assumed"] == 0 if loaded_late else counts["labels_assumed"] >= 300


def test_sending_creates_the_topic_and_sampling_takes_the_newest(deployment):
    settings, topic = deployment.settings.kafka, deployment.input()
    with pytest.raises(UserError, match="there is no topic"):
        sample_records(settings, topic, 5)
    assert send_records(settings, topic, [(None, value) for value in events(range(50))]) == 50
    assert [record.value for record in sample_records(settings, topic, 5)] == events(range(45, 50))
    with pytest.raises(UserError, match=r"max\.message\.bytes of the topic .* is too low"):
        send_records(settings, topic, [(None, b" " * 2_000_000)])
    with pytest.raises(UserError, match="cannot name a topic"):
        send_records(settings, "two words", [])
