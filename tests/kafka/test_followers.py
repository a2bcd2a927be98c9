"""Replicas that follow a model, take it over, and obey the state commands while it runs."""

import re
import signal

import pytest

from driftchain.service.cli import state
from driftchain.service.engine.waiting import store
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.follower import Follower
from driftchain.service.runtime.replay import Replay
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.state.snapshots import Damaged
from tests.harness.real_parts import wait_for
from tests.harness.traffic import Traffic, audit
from tests.kafka.by_hand import Run, assert_same_as_unbroken, delete_topic
from tests.kafka.test_state_commands import labelled, listed

PROBE = {"instances": [{"stream": "s", "time": 1_800_009_000, "x": 5.5}]}


def follow(deployment, tmp_path):
    return Follower.restored(deployment.cluster, Shard("m"), tmp_path, pytest.fail)


@pytest.mark.slow
def test_a_follower_takes_over_with_no_restore_and_no_page_to_write(deploy, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "OPEN_ROWS_TO_ARCHIVE", 100)
    deployment, traffic = deploy({"m": {"idle_ticks": False}}, snapshot_after="1ms"), Traffic()
    with Run(deployment) as run:
        run.feed(traffic.take(500))
        follower = follow(deployment, tmp_path)
        for _ in range(4):
            run.feed(traffic.take(1500))
        run.checkpoints.write_pages()
        run.feed(traffic.take(1))
        pages = run.engine.pages
    monkeypatch.delattr(Checkpoints, "read")
    with Run(deployment, follower=follower) as run:
        assert run.engine.pages[-1].name == pages[-1].name and len(run.checkpoints.log.waiting.unwritten) <= 1
        for _ in range(3):
            run.feed(traffic.take(1000))
    monkeypatch.undo()
    audit(deployment, traffic)
    assert_same_as_unbroken(deploy, deployment)


def test_an_owner_that_was_fenced_unawares_misses_nothing_as_a_follower(deployment):
    traffic = Traffic()
    with Run(deployment) as first:
        first.feed(traffic.take(200))
        with Run(deployment) as second:
            second.feed(traffic.take(200))
        replay = Replay(first.engine, first.checkpoints.mark)
        follower = Follower.of_former_owner(deployment.cluster, Shard("m"), first.checkpoints.log, replay)
    with Run(deployment, follower=follower) as run:
        run.feed(traffic.take(200))
    audit(deployment, traffic)


def test_a_follower_does_not_go_on_once_the_waiting_topic_is_another(deployment, admin, tmp_path):
    with Run(deployment) as run:
        run.feed(Traffic().take(200))
        run.snapshot()
    follower = follow(deployment, tmp_path)
    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "waiting"))
    checkpoints = Checkpoints(deployment.cluster, ModelStatus("m"), None)
    with pytest.raises(Damaged, match="was deleted"):
        checkpoints.take_over(follower, deployment.settings.models["m"].engine)
    checkpoints.close(), follower.close()


@pytest.mark.slow
def test_ownership_passes_between_followers_and_a_third_replica_rests(deploy):
    deployment, traffic = deploy({"m": {"idle_ticks": False}}, session_timeout="3s"), Traffic()
    with deployment.feeding(lambda: traffic.take(50), 0.05):
        (first := deployment.serve()).await_log("serving")
        (second := deployment.serve()).await_log("following")
        (third := deployment.serve()).await_log("standing by")
        assert [each.shards("following") for each in (first, second, third)] == [0, 1, 0]
        children = first.family()[1:]
        first.stop(signal.SIGKILL)
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
        second.await_log("serving"), third.await_log("following")
        assert second.stop() == 0
        third.await_log("serving")
    audit(deployment, traffic)
    assert not second.logged("restoring") and not third.logged("restoring")
    assert_same_as_unbroken(deploy, deployment)


@pytest.mark.slow
def test_the_state_commands_change_a_running_model_and_its_follower(deploy, capsys, tmp_path):
    deployment = deploy({"m": {"step": 50}}, history_interval="1ms")
    (owner := deployment.serve("--api-port", "0")).await_log("serving")
    follower = deployment.serve("--api-port", "0")

    def both_answer(expected):
        def answers():
            replies = [each.call("/v1/models/m:predict", PROBE)[1] for each in (owner, follower)]
            return [reply["predictions"][0]["prediction"] for reply in replies if "predictions" in reply]

        wait_for(lambda: answers() == [expected] * 2, f"both to answer {expected}", 30)

    deployment.send(labelled(range(500)))
    deployment.await_answers()
    state.export_state(deployment.settings, tmp_path / "good.state")
    deployment.send([*labelled(range(500, 2000), right=False), labelled([2000])[0] | {"label": None}])
    deployment.await_answers()
    both_answer(False)

    good = next(point for point in listed(deployment, capsys)["history"] if point["events"] == 500)
    state.rollback(deployment.settings, good["time"])
    said = capsys.readouterr().out
    assert "Keeps its 1 waiting events" in said
    both_answer(True)
    state.rollback(deployment.settings, re.search(r"rollback --to (\S+)", said)[1])
    both_answer(False)
    state.import_state(deployment.settings, tmp_path / "good.state")
    both_answer(True)
    deployment.send([{"id": 2000, "label": True}])
    wait_for(lambda: owner.metric("driftchain_labels_learned_total") == 2001)
    state.reset(deployment.settings)
    both_answer(None)

    assert [answer["id"] for answer in deployment.read()] == list(range(2001))
    assert len(owner.logged("restoring")) == 1 and owner.metric("driftchain_errors_total") == 0
    assert not list(deployment.records(deployment.settings.kafka.topic("m", "control")))


@pytest.mark.slow
def test_a_replica_ends_when_the_process_of_a_model_is_killed(deployment):
    (replica := deployment.serve()).await_log("serving")
    replica.family()[1].kill()
    assert replica.wait() == 1
    assert "the process of the model m was killed by signal 9" in replica.lines[-1]["message"]


@pytest.mark.slow
def test_a_replica_that_is_given_the_model_while_it_restores_to_follow_takes_it_over(deployment):
    deployment.send(Traffic().take(5000))
    owner = deployment.serve()
    deployment.await_answers()
    heir, frozen = deployment.serve("--log-level", "debug"), []

    def freeze_the_restore(line):
        if line["message"] == "restoring to follow" and not frozen:
            frozen.append(heir.family()[1])
            frozen[0].suspend()

    heir.on_line = freeze_the_restore
    heir.await_log("restoring to follow")
    assert owner.stop() == 0
    group = deployment.settings.kafka.replica_group
    wait_for(lambda: [bool(each.assigned) for each in deployment.cluster.members(group) or ()] == [True])
    frozen[0].resume()
    wait_for(heir.running, "the heir to serve", 20)
