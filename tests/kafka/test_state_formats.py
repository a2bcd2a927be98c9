"""State written by every released format still loads, answers as it did, and learns."""

import json

import msgspec
import pytest

from driftchain.service.runtime.saving import load_engine, save_engine
from driftchain.streams.batch import batch_of
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.producer import write_all
from driftchain.streams.kafka.settings import Shard
from scripts import state_fixture as stored
from scripts.state_fixture import EVENTS, FOLDER, PAYMENTS, UNLABELLED, truth
from tests.kafka.by_hand import Run

pytestmark = pytest.mark.parametrize("released", ["format-1", "format-2"])


def expected(released):
    return json.loads((FOLDER / f"{released}.json").read_text())


def assert_close(served, then):
    # Processors round differently.
    assert served == [pytest.approx(probabilities, abs=1e-4) for probabilities in then]


def test_a_stored_snapshot_and_journal_carry_on(deployment, released, caplog):
    records = msgspec.msgpack.decode((FOLDER / f"{released}.msgpack").read_bytes())
    create_own_topics(deployment.cluster, Shard("m"))
    settings = deployment.settings.kafka
    write_all(settings, deployment.partitions(settings.topic("m", "state")), records)

    with Run(deployment) as run:
        assert run.checkpoints.mark.positions["past"].offsets == {0: 4}
        assert run.engine.counts["events"] == EVENTS
        assert run.engine.counts["labels_learned"] == EVENTS - len(UNLABELLED) + 1
        unseen = stored.unlabelled(range(EVENTS, EVENTS + 90))
        run.feed({"id": e.id, "stream": e.stream, "time": e.time, "features": e.features} for e in unseen)
        run.feed({"id": number, "label": truth(number), "source": "review"} for number in UNLABELLED)
        assert run.engine.counts["labels_learned"] == EVENTS
    assert_close([answer["probabilities"] for answer in deployment.read()], expected(released)["topic"])
    assert not [record.message for record in caplog.records if record.levelname == "ERROR"]


def test_an_export_keeps_its_model_its_waiting_events_and_their_labels(released):
    engine = load_engine(save_engine(load_engine((FOLDER / f"{released}.export").read_bytes())[0]))[0]
    then = expected(released)
    assert_close(stored.probabilities(engine, stored.last_payments()), then["export"])
    assert then["counts"].items() <= engine.counts.items() and then["gauges"].items() <= engine.gauges().items()

    repeated = [event for event in stored.payments(range(PAYMENTS - 60, PAYMENTS)) if event.features]
    engine.process(batch_of([*repeated, *stored.payments(range(PAYMENTS, PAYMENTS + 300))]))
    ended = range(PAYMENTS + 300 - engine.join.waiting_events)
    assert len(ended) > PAYMENTS + 100
    # A chargeback that the state had lost would leave its payment to be assumed good.
    frauds = sum(n * 7 % 18 > 14 if n % 50 else n > 0 for n in ended)
    assert engine.counts["labels_assumed"] == len(ended) - frauds + len(stored.last_payments())
