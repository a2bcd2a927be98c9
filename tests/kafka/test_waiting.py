import shutil

import pytest

from driftchain.service.cli import state
from driftchain.service.engine.waiting import join, store
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.streams.state.snapshots import Damaged
from tests.harness.traffic import Traffic, answers, audit
from tests.kafka.by_hand import Run, assert_same_as_unbroken, delete_topic

CHARGEBACKS = {"label_wait": "30d", "unlabelled_as": "good", "features": "linear"}


def payments(numbers):
    return [{"id": n, "stream": f"s{n % 3}", "time": 1_700_000_000 + 60 * n, "amount": n * 37 % 100} for n in numbers]


def chargebacks(numbers):
    return [{"id": n, "label": "fraud"} for n in numbers if n * 37 % 100 >= 90]


def pages(deployment):
    return sorted(deployment.scratch.rglob("*.page"))


def delete_all(deployment):
    shutil.rmtree(deployment.scratch)


def cut_all_short(deployment):
    for number, page in enumerate(pages(deployment)):
        page.write_bytes(page.read_bytes()[: [0, 3, 200, -1][number % 4]])


def make_it_a_file(deployment):
    delete_all(deployment)
    deployment.scratch.touch()


@pytest.mark.slow
@pytest.mark.parametrize("harm", [delete_all, cut_all_short, make_it_a_file])
def test_a_replica_with_an_empty_damaged_or_useless_disk_rebuilds_from_kafka(deploy, harm):
    deployment, traffic = deploy({"m": {"idle_ticks": False}}), Traffic()
    with Run(deployment) as run:
        for _ in range(4):
            run.feed(traffic.take(600))
            run.snapshot()
        run.feed(traffic.take(300))
    assert len(pages(deployment)) >= 4
    harm(deployment)
    with Run(deployment) as run:
        run.feed(traffic.take(1500))
    audit(deployment, traffic)
    assert_same_as_unbroken(deploy, deployment)


@pytest.mark.slow
def test_pages_that_nothing_needs_leave_the_disk_and_the_topic(deployment, monkeypatch):
    monkeypatch.setattr(join, "CORRECTABLE", 0)
    monkeypatch.setattr(join, "REMEMBERED", 0)
    with Run(deployment) as run:
        for first in range(0, 4000, 500):
            run.feed(
                [*payments(range(first, first + 500)), *({"id": n, "label": n % 2} for n in range(first, first + 400))]
            )
            run.snapshot()
            run.feed({"id": n, "label": n % 2} for n in range(first + 400, first + 500))
    kept = {record.key.split()[1] for record in deployment.records(deployment.settings.kafka.topic("m", "waiting"))}
    assert len(pages(deployment)) <= 4 and len(kept) <= 5, "of eight"
    with Run(deployment) as run:
        assert run.engine.counts["labels_learned"] == 4000


@pytest.mark.slow
def test_the_room_on_disk_is_replayed_and_a_full_store_is_logged(deployment, monkeypatch, caplog):
    monkeypatch.setattr(store, "LEAST_ROOM", 0)
    with Run(deployment) as run:
        monkeypatch.setattr(run.engine.shelf, "room", lambda: 2_400_000)
        run.feed([payments(range(first, first + 100)) for first in range(0, 4100, 100)])
        assert "of their room" in caplog.text and not run.engine.counts["events_sampled_out"]
        run.feed([payments(range(first, first + 100)) for first in range(4100, 6000, 100)])
        assert "found no room to wait" in caplog.text
    with Run(deployment) as again:
        assert again.engine.counts == run.engine.counts
    assert len(answers(deployment)) == 6000


@pytest.mark.slow
def test_a_model_whose_waiting_topic_is_lost_stops_until_it_is_rolled_back(deploy, admin, capsys):
    deployment = deploy(history_interval="1ms")
    with Run(deployment) as run:
        for first in 0, 100, 200:
            run.feed(payments(range(first, first + 100)))
            run.snapshot()
    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "waiting"))
    delete_all(deployment)
    with pytest.raises(Damaged, match=r"pages of waiting events are missing.*state rollback"):
        Run(deployment)
    state.rollback(deployment.settings, "0s")
    assert "its waiting events, which cannot be read" in capsys.readouterr().out
    with Run(deployment) as run:
        run.feed(payments([300]))
    assert len(answers(deployment)) == 301


@pytest.mark.slow
def test_a_lost_waiting_topic_is_written_again_from_the_disk(deployment, admin, caplog):
    with Run(deployment) as run:
        for first in 0, 100, 200:
            run.feed(payments(range(first, first + 100)))
            run.snapshot()
    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "waiting"))
    with Run(deployment) as run:
        run.feed(payments([300]))
        run.snapshot()
    assert caplog.text.count("has lost the waiting events") == 1
    delete_all(deployment)
    with Run(deployment) as run:
        run.feed(chargebacks(range(300)))
        assert run.engine.counts["labels_learned"] == 30
    assert caplog.text.count("has lost the waiting events") == 1


def rolled_back(deployment, folder):
    state.rollback(deployment.settings, "0s")


def imported(deployment, folder):
    state.import_state(deployment.settings, folder / "early.state")


@pytest.mark.slow
@pytest.mark.parametrize("replace", [rolled_back, imported])
@pytest.mark.parametrize("settings", [CHARGEBACKS, {}], ids=["unlabelled_as", "default"])
def test_after_a_rollback_or_an_import_every_chargeback_still_joins(deploy, replace, settings, tmp_path, capsys):
    """The rollback point is the empty model. The file's has seen other fields first, so its columns lie elsewhere."""
    deployment = deploy({"m": settings})
    other = deploy({"m": settings})
    with Run(other) as run:
        run.feed({"id": n, "stream": "s2", "age": n % 9, "label": ["good", "fraud"][n % 2]} for n in range(20))
    state.export_state(other.settings, tmp_path / "early.state")
    with Run(deployment) as run:
        run.feed(payments(range(3000)))
    replace(deployment, tmp_path)
    assert "Keeps its 3,000 waiting events." in capsys.readouterr().out
    delete_all(deployment)
    with Run(deployment) as run:
        before = run.engine.counts["labels_learned"]
        goods = [] if settings else [{"id": n, "label": "good"} for n in range(3000) if n * 37 % 100 < 90]
        run.feed(sorted([*chargebacks(range(3000)), *goods], key=lambda label: label["id"]))
        assert run.engine.counts["labels_learned"] - before == 300 + len(goods)
        run.feed(payments(range(3000, 6000)))
        assert run.engine.gauges()["waiting_labels"] == 0
    chances = {answer["id"] * 37 % 100: answer["probabilities"]["fraud"] for answer in answers(deployment)[3000:4000]}
    assert chances[97] > 5 * chances[30], "the amounts that were stored before were learned from"


def test_each_command_says_what_it_discards_and_a_dry_run_does_no_more(deploy, tmp_path, capsys):
    deployment = deploy({"m": CHARGEBACKS})
    settings, file = deployment.settings, tmp_path / "m.state"

    def said(command, *arguments, **options):
        capsys.readouterr()
        command(settings, *arguments, **options)
        return capsys.readouterr().out

    with Run(deployment) as run:
        run.feed([*payments(range(50)), {"id": "stray", "label": "fraud"}])
        state.export_state(settings, file)
        what = "its 50 waiting events and 1 early labels"
        assert f"Keeps {what}." in said(state.rollback, "0s", dry_run=True)
        assert f"Discards {what}, since the input is read again" in said(state.rollback, "0s", "earliest", dry_run=True)
        assert f"Discards {what}, since a reset" in said(state.reset, dry_run=True)
        assert "Discards the file's 50 waiting events" in said(state.import_state, file, dry_run=True)
        run.feed(payments([50]))  # the owner was not fenced
        assert run.engine.gauges()["waiting_events"] == 51
    deployment.send(chargebacks(range(50)))
    assert "labels may be skipped" in said(state.rollback, "0s", "latest")
    with Run(deployment) as run:
        run.feed({"id": n, "time": 1_900_000_000 + n, "amount": 1} for n in range(100, 110))
        assert (run.engine.gauges()["waiting_events"], run.engine.counts["labels_assumed"]) == (10, 0)


@pytest.mark.slow
def test_an_export_takes_its_waiting_events_to_a_new_model(deploy, tmp_path, capsys):
    first, second = deploy(), deploy()
    with Run(first) as run:
        run.feed(payments(range(200)))
    state.export_state(first.settings, tmp_path / "m.state")
    state.import_state(second.settings, tmp_path / "m.state", dry_run=True)
    assert not second.cluster.topics([second.settings.kafka.topic("m", "state")])
    state.import_state(second.settings, tmp_path / "m.state")
    assert capsys.readouterr().out.count("Keeps the file's 200 waiting events.") == 2
    delete_all(second)
    with Run(second) as run:
        run.feed(chargebacks(range(200)))
        assert run.engine.counts["labels_learned"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("is_labels_first", [False, True])
def test_history_that_is_loaded_while_the_model_runs_is_learned(deploy, is_labels_first):
    deployment = deploy({"m": CHARGEBACKS | {"label_wait": "12h"}})
    with Run(deployment) as run:
        for topic in [payments(range(4000)), chargebacks(range(4000))][:: -1 if is_labels_first else 1]:
            run.feed(topic)
        run.feed(payments(range(4000, 4100)))
    with Run(deployment) as again:
        assert again.engine.counts == run.engine.counts and not run.engine.counts["labels_too_late"]
    latest = answers(deployment)[4000:]
    assert sum((each["prediction"] == "fraud") == (each["id"] * 37 % 100 >= 90) for each in latest) >= 97


def test_a_lost_waiting_topic_is_noticed_when_only_the_journal_names_its_pages(deployment, admin, monkeypatch):
    monkeypatch.setattr(store, "OPEN_ROWS_TO_ARCHIVE", 100)
    monkeypatch.setattr(Checkpoints, "prepare", lambda *_: None)
    traffic = Traffic()
    with Run(deployment) as run:
        for count in 5000, 1:
            run.feed(traffic.take(count))
        assert run.engine.pages and not run.checkpoints.log.has_pages_to_write
    delete_topic(admin, deployment, deployment.settings.kafka.topic("m", "waiting"))
    with Run(deployment) as run:
        run.feed(traffic.take(100))
        run.snapshot()
    audit(deployment, traffic)
