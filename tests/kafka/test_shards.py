"""A model of several shards, on `serve` processes."""

import pytest

from driftchain.service.cli import state
from driftchain.service.runtime import division
from driftchain.service.runtime.saving import load_engine
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.control import Control
from tests.harness.real_parts import wait_for
from tests.harness.traffic import Traffic, audit, stored_engines
from tests.kafka.by_hand import Run
from tests.kafka.test_state_commands import listed


def sharded(deploy, shards, partitions=6, **kafka):
    deployment = deploy({"m": {"shards": shards}}, **kafka)
    deployment.cluster.create_topic(deployment.input(), partitions)
    return deployment


@pytest.mark.slow
def test_two_replicas_share_four_shards_and_show_one_model(deploy, capsys, tmp_path):
    deployment, traffic = sharded(deploy, 4), Traffic()
    replicas = [deployment.serve("--api-port", "0") for _ in range(2)]
    with deployment.feeding(lambda: traffic.take(200), 0.05, partition=None):
        wait_for(lambda: all(each.shards("running") == each.shards("following") == 2 for each in replicas))
        wait_for(lambda: traffic.events > 12_000)
    audit(deployment, traffic)

    def total(name):
        return sum(each.metric(f"driftchain_{name}") for each in replicas)

    assert (total("events_total"), total("labels_learned_total")) == (traffic.events, traffic.labels)
    wait_for(lambda: total("waiting_events") == traffic.events - traffic.labels)
    drift = deployment.read("drift")
    assert total("steps_total") == sum(message["kind"] == "step" for message in drift)
    assert total("alarms_total") == sum(message["kind"] == "alarm" for message in drift) > 0
    assert {label for each in replicas for sample in each.samples() for label in [sample.labels.get("model", "m")]} == {
        "m"
    }

    wait_for(lambda: replicas[0].positions() == replicas[1].positions())
    probe = {"instances": [{"time": 1_800_400_000, "stream": f"s{n}", "x": 0.3, "y": n} for n in range(6)]}
    first, second = (each.call("/v1/models/m:predict", probe)[1] for each in replicas)
    assert first["predictions"] == second["predictions"] and len(first["positions"]) > 1
    assert list(replicas[0].call("/v1/models/m:predict?partition=5", probe)[1]["positions"]) == ["1"]

    model = listed(deployment, capsys)
    assert (model["current"]["events"], len(model["shards"])) == (traffic.events, 4)
    state.export_state(deployment.settings, tmp_path / "m.state")
    exported = load_engine((tmp_path / "m.state").read_bytes())[0]
    assert exported.gauges()["waiting_events"] == model["waiting_events"] == traffic.events - traffic.labels
    assert [each.stop() for each in replicas] == [0, 0]
    assert f"on {traffic.events:,} events" in deployment.run("report", tmp_path / "m.html")


@pytest.mark.slow
def test_a_change_in_the_number_of_shards_keeps_what_waits_and_what_was_learned(deploy):
    deployment, traffic = sharded(deploy, 1), Traffic()
    for shards in 1, 3, 2, 4, 1:
        deployment.configure({"m": {"shards": shards}})
        replica, answered = deployment.serve(), traffic.events
        deployment.send(traffic.take(1400), partition=None)
        wait_for(lambda: replica.shards("running") == shards)  # noqa: B023
        deployment.await_answers()
        assert replica.stop() == 0
        new = [each for record in deployment.read() for each in (record if isinstance(record, list) else [record])]
        assert not answered or not [each for each in new[answered:] if each["prediction"] is None]
        assert not any("traceback" in line for line in replica.lines)
    audit(deployment, traffic)


@pytest.mark.slow
@pytest.mark.parametrize("written", [0, 1, 2])
def test_a_change_that_a_crash_cut_short_is_finished_by_the_next_owner(deploy, monkeypatch, written):
    deployment, traffic = sharded(deploy, 3), Traffic()
    replica = deployment.serve()
    deployment.send(traffic.take(2000), partition=None)
    deployment.await_answers()
    assert replica.stop() == 0

    def bequeath_then_crash(*arguments, done=[], bequeath=division._bequeath):  # noqa: B006
        if len(done) < written:
            done.append(bequeath(*arguments))
        if len(done) == written:
            raise InterruptedError

    deployment.configure({"m": {"shards": 2}})
    monkeypatch.setattr(division, "_bequeath", bequeath_then_crash)
    with Run(deployment) as run, pytest.raises(InterruptedError):
        control, config = Control(deployment.cluster, "m"), deployment.settings.models["m"]
        division.divide(deployment.cluster, control, run.checkpoints, run.engine, config, deployment.scratch)
    with pytest.raises(UserError, match="is changing to 2 shard"):
        state.reset(deployment.settings)
    deployment.serve()
    deployment.send(traffic.take(2000), partition=None)
    audit(deployment, traffic)


@pytest.mark.slow
def test_a_rollback_reaches_every_shard_running_or_not_and_from_before_the_model_was_divided(deploy, capsys):
    deployment, traffic = sharded(deploy, 1, history_interval="1ms"), Traffic()
    with Run(deployment) as run:
        for _ in range(2):
            deployment.send(traffic.take(500), partition=None)
            run.catch_up()
    point = listed(deployment, capsys)["history"][-1]
    deployment.configure({"m": {"shards": 2}})
    for is_running in True, False:
        replica = deployment.serve()
        deployment.send(traffic.take(1000), partition=None)
        deployment.await_answers()
        assert is_running or replica.stop() == 0
        state.rollback(deployment.settings, point["time"])
        assert [engine.counts["events"] for engine in stored_engines(deployment)] == [point["events"]] * 2
        assert "To undo this" in capsys.readouterr().out
        replica.stop()
    deployment.serve()
    deployment.send(traffic.take(1000), partition=None)
    audit(deployment, traffic, is_rolled_back=True)
