"""A restart from Kafka changes no output, wherever it comes and whatever is damaged, or it says why it cannot go on."""

import itertools
import json
import time
from types import SimpleNamespace

import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from driftchain.models.memory import table
from driftchain.service.engine import engine as engine_module
from driftchain.service.runtime import checkpoints, worker
from driftchain.streams import intake as batch
from driftchain.streams.errors import UserError
from driftchain.streams.kafka import state_log
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.producer import Transactions
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog
from driftchain.streams.state import chunks
from driftchain.streams.state.snapshots import seal
from tests.harness.real_parts import wait_for
from tests.harness.traffic import Traffic, audit
from tests.kafka.by_hand import Run, assert_same_as_unbroken, delete_topic, rewrite_state
from tests.service.drifting import POISON, fail_on_poison


class Crash(Exception):
    pass


@pytest.fixture
def traffic():
    return Traffic()


@pytest.fixture
def stored(deployment, traffic):
    """A state topic with two snapshots, each with journal entries after it."""
    with Run(deployment) as run:
        for _ in range(2):
            run.feed(traffic.take(700))
            run.snapshot()
            run.feed(traffic.take(300))
    return deployment


def carries_on(deploy, deployment, traffic):
    with Run(deployment) as run:
        run.feed(traffic.take(700))
    audit(deployment, traffic)
    assert_same_as_unbroken(deploy, deployment)
    return run


@pytest.mark.slow
def test_restarts_from_a_journal_a_snapshot_or_both_change_no_output(deploy, deployment, traffic):
    for ends_with_snapshot in False, False, True, False:
        with Run(deployment) as run:
            run.feed(traffic.take(1500))
            if ends_with_snapshot:
                run.snapshot()
    carries_on(deploy, deployment, traffic)


@pytest.mark.slow
def test_a_crash_at_each_step_of_a_commit_loses_and_repeats_nothing(deploy, deployment, traffic, monkeypatch):
    wait = Transactions._wait
    for step in "records written", "offsets written", "commit done":
        with Run(deployment) as run, monkeypatch.context() as patch:
            run.feed(traffic.take(300))
            deployment.send(traffic.take(300))
            requests = iter(["offsets written", "commit done"])

            def crash(self, result, deadline, step=step, requests=requests):
                wait(self, result, deadline)
                if step == ("records written" if hasattr(result, "topic_partition") else next(requests)):
                    raise Crash

            patch.setattr(Transactions, "_wait", crash)
            with pytest.raises(Crash):
                run.catch_up()
    carries_on(deploy, deployment, traffic)


@pytest.mark.slow
def test_a_crash_between_the_transactions_of_a_snapshot(deploy, traffic, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_MESSAGE_BYTES", 5000)
    monkeypatch.setattr(state_log, "CHUNKS_PER_TRANSACTION", 2)
    deployment = deploy({"m": {"idle_ticks": False}})
    with Run(deployment) as run:
        run.feed(traffic.take(1000))
        run.until(lambda: not run.checkpoints.busy)
    deployment.configure({"m": {"idle_ticks": False}}, snapshot_after="1ms")
    with Run(deployment) as run:
        deployment.send(traffic.take(100))
        run.until(lambda: run.checkpoints.busy)
    deployment.configure({"m": {"idle_ticks": False}})
    assert not carries_on(deploy, deployment, traffic).status.errors


@pytest.mark.slow
def test_input_read_ahead_in_a_backlog_is_read_again_after_a_handover(deploy, deployment, traffic, monkeypatch):
    monkeypatch.setattr(batch, "MAX_EVENTS", 300)
    monkeypatch.setattr(worker, "BACKLOG_EVENTS", 100)
    deployment.send(traffic.take(1500))
    with Run(deployment) as run:
        run.until(lambda: run.engine.counts["events"] > 300)
        assert (
            run.consumer.lag[deployment.input()] < 1500 - run.checkpoints.mark.positions[deployment.input()].offsets[0]
        )
        run.snapshot()
    carries_on(deploy, deployment, traffic)


@pytest.mark.slow
def test_a_fenced_owner_commits_nothing(deploy, deployment, traffic):
    with Run(deployment) as zombie:
        zombie.feed(traffic.take(500))
        with Run(deployment) as successor:
            deployment.send(traffic.take(500))
            with pytest.raises(BrokerError, match="Fenced"):
                zombie.catch_up()
            successor.catch_up()
    carries_on(deploy, deployment, traffic)


@pytest.mark.slow
def test_a_batch_that_the_broker_refuses_fails_the_whole_transaction(deploy, deployment, traffic, admin):
    def limit_drift_records(size):
        topic = deployment.settings.kafka.topic("m", "drift")
        admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": size})])
        wait_for(lambda: deployment.cluster.topic_configs([topic])[topic]["max.message.bytes"] == size)

    with Run(deployment) as run:
        limit_drift_records("100")
        with pytest.raises(BrokerError, match="MessageSizeTooLarge"):
            run.feed(traffic.take(1000))
    with pytest.raises(UserError, match=r"--add-config max\.message\.bytes="):
        Run(deployment)
    limit_drift_records("1000000")
    carries_on(deploy, deployment, traffic)


def test_the_state_topic_is_trimmed_to_two_snapshots(stored):
    held = StateLog(stored.cluster, Shard("m")).read(fenced=False)
    assert len(held.snapshots) == 2
    assert sorted(held.entries) == list(range(held.snapshots[0].sequence + 1, held.latest + 1))


def changing(kind, change, newest_only=True):
    def rewrite(messages):
        places = [at for at, (key, _) in enumerate(messages) if key.startswith(kind)]
        for at in places[-1:] if newest_only else places:
            messages[at] = messages[at][0], change(messages[at][1])
        return [message for message in messages if message[1] is not None]

    return rewrite


def cut_short(value):
    return value[:-9]


def altered(value):
    return value[:-9] + bytes([value[-9] ^ 1]) + value[-8:]


@pytest.mark.parametrize("damage", [cut_short, altered])
@pytest.mark.slow
def test_a_damaged_snapshot_gives_way_to_the_one_before(deploy, stored, traffic, admin, damage):
    rewrite_state(admin, stored, changing(b"snapshot", damage))
    assert carries_on(deploy, stored, traffic).status.errors == {"snapshot": 1}
    with Run(stored) as run:
        assert not run.status.errors, "a sound snapshot should have replaced it"


def without_an_entry(messages):
    entry = [key for key, _ in messages if key.startswith(b"journal")][-1]
    following = f"journal {int(entry.split()[1]) + 1} 1/1".encode()
    return [(following if key == entry else key, value) for key, value in messages]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (changing(b"snapshot", altered, newest_only=False), "checksum does not match"),
        (changing(b"snapshot", lambda value: None, newest_only=False), "no snapshot is left"),
        (changing(b"journal", altered), r"journal entry \d+ cannot be read"),
        (without_an_entry, r"journal entry \d+ is missing"),
        (lambda messages: [], "has run before, but its state topic is empty"),
    ],
)
@pytest.mark.slow
def test_state_beyond_repair_stops_the_model_and_names_the_way_out(stored, admin, change, words):
    rewrite_state(admin, stored, change)
    with pytest.raises(UserError, match=f"{words}.*driftchain state rollback"):
        Run(stored)


def test_a_deleted_state_topic_is_not_a_new_model(stored, admin):
    for kind in "state", "history":
        delete_topic(admin, stored, stored.settings.kafka.topic("m", kind))
    with pytest.raises(UserError, match="has run before"):
        Run(stored)


def test_a_snapshot_from_a_newer_version_stops_the_model(deployment, traffic, monkeypatch):
    with Run(deployment) as run:
        run.feed(traffic.take(300))
        with monkeypatch.context() as patch:
            patch.setattr(engine_module, "STATE_FORMAT", engine_module.STATE_FORMAT + 1)
            run.snapshot()
    with pytest.raises(UserError, match="needs a newer driftchain"):
        Run(deployment)


def test_the_journal_replays_under_its_own_config_before_a_changed_one_applies(stored, traffic, admin):
    steps = len([message for message in stored.read("drift") if message["kind"] == "step"])
    stored.configure({"m": {"idle_ticks": False, "step": 50}})
    with Run(stored) as run:
        assert (run.engine.step, run.engine.config.step) == (steps, 50)
        run.feed(traffic.take(600))
    sizes = [m["labels"] for m in stored.read("drift") if m["kind"] == "step"][steps + 1 : steps + 5]
    assert len(sizes) == 4 and set(sizes) <= {49, 50}, "a correction fills a step, but is no label more"
    # The snapshot from before the change leads to the same place.
    rewrite_state(admin, stored, changing(b"snapshot", altered))
    with Run(stored) as again:
        assert (again.engine.step, again.engine.counts) == (run.engine.step, run.engine.counts)
    audit(stored, traffic)


@pytest.mark.slow
def test_any_changed_setting_carries_on_or_names_itself_and_harms_nothing(stored, traffic):
    changes = {"features": "linear", "max_columns": 1, "max_streams": 2, "max_classes": 2, "label_wait": "30d"}
    for name, value in changes.items():
        for settings in {name: value}, {}:
            stored.configure({"m": {"idle_ticks": False, **settings}})
            try:
                run = Run(stored)
            except UserError as error:
                assert name in str(error)
                break
            with run:
                run.feed(traffic.take(100))
    audit(stored, traffic)


def test_a_record_that_makes_the_engine_fail_is_rejected_and_left_out_of_the_journal(
    deployment, traffic, monkeypatch, caplog
):
    fail_on_poison(monkeypatch)
    with Run(deployment) as run:
        run.feed(traffic.take(300))
        run.feed([*traffic.take(50), {"id": "bad", "features": {"x": POISON}}, *traffic.take(50)])
    assert (run.status.rejects["internal_error"], run.status.errors["internal"]) == (1, 1)
    assert "ZeroDivisionError" in caplog.records[-1].traceback
    assert [reject["offset"] for reject in deployment.read("rejected") if reject["code"] == "internal_error"] == [350]
    traffic.broken += 1
    audit(deployment, traffic)


def test_a_journal_that_a_later_version_fails_on_does_not_stop_the_model(deployment, traffic, monkeypatch):
    with Run(deployment) as run:
        run.feed([*traffic.take(50), {"id": "bad", "features": {"x": POISON}}, *traffic.take(50)])
    fail_on_poison(monkeypatch)
    with Run(deployment) as run:
        run.feed(traffic.take(50))
    assert run.engine.counts["events"] == traffic.events


def test_an_idle_tick_closes_the_step_once_and_is_replayed(deploy):
    deployment = deploy({"m": {"step": "300ms"}})
    with Run(deployment) as run:
        run.feed({"id": n, "time": 1_800_000_000, "x": n, "label": n % 2} for n in range(40))
        run.until(lambda: run.engine.step == 1)
    with Run(deployment) as run:
        assert run.engine.step == 1
    assert [message["labels"] for message in deployment.read("drift")] == [40]


def test_a_stall_after_reading_does_not_put_a_tick_in_the_batchs_place(deploy, monkeypatch):
    deployment = deploy({"m": {"step": "1s"}})
    with Run(deployment) as run:
        run.feed({"id": n, "time": 1_800_000_000, "x": n, "label": n % 2} for n in range(40))
        deployment.send({"id": n, "time": 1_800_000_000, "x": n} for n in range(40, 50))
        run.consumer.peek(5)
        with monkeypatch.context() as patch:
            hours = itertools.count(1)
            patch.setattr(worker, "time", SimpleNamespace(**vars(time) | {"monotonic": lambda: 3600 * next(hours)}))
            run.worker.cycle(0.05)
        run.catch_up()
    assert [answer["id"] for answer in deployment.read()] == list(range(50))


@pytest.mark.parametrize(
    ("partitions", "config", "words"),
    [
        (1, {"retention.ms": 604800000}, "--add-config retention.ms=-1"),
        (1, {"retention.ms": -1, "cleanup.policy": "compact"}, "--add-config cleanup.policy=delete"),
        (3, {"retention.ms": -1}, "must have 1 partition"),
    ],
)
def test_a_state_topic_that_would_lose_records_is_refused(deployment, partitions, config, words):
    deployment.cluster.create_topic(deployment.settings.kafka.topic("m", "state"), partitions, **config)
    with pytest.raises(UserError, match=words):
        Run(deployment)


@pytest.mark.slow
def test_answers_go_on_while_entities_are_sealed_and_that_snapshot_is_a_sound_one_to_fall_back_on(
    deployment, admin, monkeypatch
):
    monkeypatch.setattr(checkpoints, "SEALED_AT_A_TIME", 1)
    events = (
        json.dumps({"card": f"c{n * 7 % 300}", "x": n % 11, "label": n % 3 == 0}).encode() for n in itertools.count()
    )

    def snapshot_under_load(run):
        run.checkpoints._take_snapshot(run.engine)
        for _ in range(4):
            run.feed(list(itertools.islice(events, 50)))
        assert run.checkpoints.busy
        run.until(lambda: not run.checkpoints.busy)

    for _ in range(2):  # the second trim goes by what the restore found
        with Run(deployment) as run:
            monkeypatch.setattr(table, "PIECE_ROWS", 4096)
            run.feed(list(itertools.islice(events, 1000)))
            run.until(lambda: not run.checkpoints.busy)
            monkeypatch.setattr(table, "PIECE_ROWS", 3)
            snapshot_under_load(run)
    with Run(deployment) as run:
        snapshot_under_load(run)
        expected, newest = (
            run.engine.state()["model"]["memory"],
            f"snapshot {run.checkpoints._snapshot_sequence} ".encode(),
        )
    rewrite_state(
        admin,
        deployment,
        lambda records: [(key, value[:-1] if key.startswith(newest) else value) for key, value in records],
    )
    with Run(deployment) as run:
        assert run.status.errors["snapshot"] == 1 and run.engine.entities == {"card": 300}
        assert seal(run.engine.state()["model"]["memory"]) == seal(expected)
