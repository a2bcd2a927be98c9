import json
import re

import pytest

from driftchain.service.cli import state
from driftchain.service.runtime.saving import load_engine
from driftchain.streams.errors import UserError
from driftchain.streams.state import snapshots
from tests.harness.traffic import Traffic, answers, audit, largest_difference
from tests.kafka.by_hand import Run, delete_topic, rewrite_state


def labelled(numbers, right=True):
    cells = {n: n * 7 % 19 - 9.5 for n in numbers}
    return [
        {"id": n, "stream": "s", "time": 1_800_000_000 + n, "x": x, "label": (x > 0) == right} for n, x in cells.items()
    ]


def accuracy_on_new_events(deployment, first):
    events = labelled(range(first, first + 19))
    with Run(deployment) as run:
        run.feed(event | {"label": None} for event in events)
    return sum(a["prediction"] == e["label"] for a, e in zip(deployment.read()[-19:], events, strict=True)) / 19


def listed(deployment, capsys):
    capsys.readouterr()
    state.list_models(deployment.settings, as_json=True)
    return json.loads(capsys.readouterr().out)["models"][0]


@pytest.mark.slow
def test_a_rollback_undoes_bad_labels_keeps_the_offsets_and_can_itself_be_undone(deploy, capsys):
    deployment = deploy({"m": {"step": 50}}, history_interval="1ms")
    with Run(deployment) as run:
        run.feed(labelled(range(500)))
        run.feed(labelled(range(500, 2000), right=False))
    assert accuracy_on_new_events(deployment, 2000) < 0.3
    before = next(point for point in listed(deployment, capsys)["history"] if point["events"] == 500)

    state.rollback(deployment.settings, before["time"])
    undo = re.search(r"rollback --to (\S+)", capsys.readouterr().out)[1]
    assert accuracy_on_new_events(deployment, 2019) > 0.8
    state.rollback(deployment.settings, undo)
    assert accuracy_on_new_events(deployment, 2038) < 0.3
    assert [answer["id"] for answer in deployment.read()] == list(range(2057))

    with pytest.raises(UserError, match=r"no rollback point at or before .*; the oldest is from"):
        state.rollback(deployment.settings, "1h")
    for unclear in "yesterday", "2026-03-01 10:00", "60":
        with pytest.raises(UserError, match="neither a length of time"):
            state.rollback(deployment.settings, unclear)


def test_a_reset_ends_the_open_alarms_with_a_message(deploy):
    deployment = deploy({"m": {"step": 50}})
    with Run(deployment) as run:
        run.feed(labelled(range(1500)) + labelled(range(1500, 1560), right=False))
        [alarm] = run.engine.outlook.open_alarms
    state.reset(deployment.settings, None)
    last = deployment.read("drift")[-1]
    assert (last["kind"], last["episode"], last["outcome"]) == ("recovered", alarm["episode"], "replaced")


def test_a_rollback_assumes_no_label_for_events_whose_labels_have_come(deploy):
    deployment = deploy({"m": {"label_wait": "1h", "unlabelled_as": 0}}, history_interval="1ms")
    with Run(deployment) as run:
        run.feed({"id": n, "time": 1_800_000_000 + n, "x": n} for n in range(10))
        run.feed({"id": n, "label": 1} for n in range(10))
    state.rollback(deployment.settings, "0s")
    with Run(deployment) as run:
        run.feed({"id": n, "time": 1_800_007_200 + n, "x": n, "label": 1} for n in range(10, 20))
        assert (run.engine.counts["events"], run.engine.counts["labels_assumed"]) == (20, 0)


def test_an_export_imported_elsewhere_predicts_the_same(deploy, tmp_path):
    first, second = (deploy({"m": {"step": 50}}) for _ in range(2))
    with Run(first) as run:
        run.feed(labelled(range(400)))
        state.export_state(first.settings, tmp_path / "m.state")
        run.feed(labelled(range(400, 600)))  # an export does not fence the owner
    assert (tmp_path / "m.state").stat().st_mode & 0o077 == 0
    state.import_state(second.settings, tmp_path / "m.state")
    with Run(second) as run:
        run.feed(labelled(range(400, 600)))
    assert largest_difference(answers(first)[400:], answers(second)) <= 1e-6


@pytest.mark.slow
def test_a_model_trained_by_backtest_serves_from_its_first_event(deployment, tmp_path):
    (tmp_path / "past.jsonl").write_text("\n".join(map(json.dumps, labelled(range(600)))))
    deployment.run("backtest", tmp_path / "past.jsonl", "--step", 50, "--save-state", tmp_path / "m.state")
    assert "600 labels learned" in deployment.run("state", "import", tmp_path / "m.state")
    assert accuracy_on_new_events(deployment, 600) > 0.8


def test_a_file_that_is_no_state_changes_nothing(deployment, tmp_path, capsys):
    (tmp_path / "m.csv").write_text("id,label\n")
    with pytest.raises(UserError, match="it is not a driftchain state"):
        state.import_state(deployment.settings, tmp_path / "m.csv")
    with pytest.raises(UserError, match=r"cannot read .*No such file"):
        state.import_state(deployment.settings, tmp_path / "absent")
    with pytest.raises(UserError, match="Kafka holds no model m"):
        state.reset(deployment.settings)
    assert listed(deployment, capsys)["condition"] == "no state"


def test_a_reset_forgets_and_reads_on_or_from_the_start(deployment):
    with Run(deployment) as run:
        run.feed(labelled(range(100)))
    state.reset(deployment.settings)
    with Run(deployment) as run:
        run.feed(labelled([100]))
    assert [(answer["id"], answer["prediction"]) for answer in deployment.read()[100:]] == [(100, None)]
    state.reset(deployment.settings, "earliest")
    with Run(deployment) as run:
        run.until(lambda: run.engine.counts["events"] == 101)
    assert [answer["id"] for answer in deployment.read()] == 2 * list(range(101))


def test_a_damaged_snapshot_never_undoes_a_reset(deployment, admin):
    with Run(deployment) as run:
        run.feed(labelled(range(100)))
    state.reset(deployment.settings)

    def damage_the_newest(messages):
        newest = [key for key, _ in messages if key.startswith(b"snapshot")][-1]
        return [(key, value[:-1] if key == newest else value) for key, value in messages]

    rewrite_state(admin, deployment, damage_the_newest)
    with pytest.raises(UserError, match="from before an import, a rollback or a reset"):
        Run(deployment)


def test_an_older_export_replaces_a_state_of_a_newer_format(deployment, tmp_path, monkeypatch):
    with Run(deployment) as run:
        run.feed(labelled(range(100)))
        state.export_state(deployment.settings, tmp_path / "m.state")
        with monkeypatch.context() as patch:
            patch.setattr(snapshots, "FORMAT", snapshots.FORMAT + 1)
            run.feed(labelled(range(100, 110)))
            run.snapshot()
    with pytest.raises(UserError, match="needs a newer driftchain"):
        Run(deployment)
    state.import_state(deployment.settings, tmp_path / "m.state")
    with Run(deployment) as run:
        run.feed(labelled([110]))
        assert run.engine.counts["events"] == 101
    assert [answer["id"] for answer in deployment.read()] == list(range(111))


def test_a_lost_state_topic_is_mended_by_a_rollback_without_repeating_input(deploy, admin, capsys):
    deployment = deploy({"m": {"step": 50}}, history_interval="1ms")
    with Run(deployment) as run:
        run.feed(labelled(range(500)))
        run.feed(labelled(range(500, 510)))
    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "state"))
    assert "damaged" in listed(deployment, capsys)["condition"]
    state.rollback(deployment.settings, "0s")
    assert accuracy_on_new_events(deployment, 510) > 0.8
    assert [answer["id"] for answer in deployment.read()] == list(range(529))

    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "state"))
    admin.delete_groups([deployment.settings.kafka.model_id("m")])
    with pytest.raises(UserError, match=r"offsets of m are lost.*--start"):
        state.reset(deployment.settings)


@pytest.mark.slow
def test_a_running_model_is_listed_and_exported(deployment, tmp_path, capsys):
    traffic, replica = Traffic(), deployment.serve()
    deployment.send(traffic.take(500))
    deployment.await_answers()
    state.export_state(deployment.settings, tmp_path / "m.state")
    assert load_engine((tmp_path / "m.state").read_bytes())[0].counts["events"] == traffic.events
    model = listed(deployment, capsys)
    assert model["owner"] == replica.await_log("joined the group")["replica"]
    assert (model["condition"], model["offsets"]) == ("sound", {deployment.input(): {"0": 500}})
    deployment.send(traffic.take(100))
    audit(deployment, traffic)
    assert replica.stop() == 0
    assert "m: sound; owner: none" in deployment.run("state", "list")
