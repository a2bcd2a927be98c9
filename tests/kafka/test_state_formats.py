"""State written by every released format still loads, serves and learns."""

import msgspec
import pytest

from driftchain.service.engine import STATE_FORMAT
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.producer import write_all
from scripts.state_fixture import EVENTS, FOLDER, UNLABELLED, events, truth
from tests.kafka.by_hand import Run


@pytest.mark.parametrize("version", range(1, STATE_FORMAT + 1))
def test_a_stored_snapshot_and_journal_carry_on(deployment, version):
    records = msgspec.msgpack.decode((FOLDER / f"format-{version}.msgpack").read_bytes())
    create_own_topics(deployment.cluster, "m")
    settings = deployment.settings.kafka
    write_all(settings, deployment.partitions(settings.topic("m", "state")), records)

    with Run(deployment) as run:
        assert run.checkpoints.mark.positions["past"].offsets == {0: 4}
        assert run.engine.counts["events"] == EVENTS
        assert run.engine.counts["labels_learned"] == EVENTS - len(UNLABELLED) + 1
        unseen = events(range(EVENTS, EVENTS + 90))
        run.feed({"id": e.id, "stream": e.stream, "time": e.time, "features": e.features} for e in unseen)
        run.feed({"id": number, "label": truth(number)} for number in UNLABELLED)
        assert run.engine.counts["labels_learned"] == EVENTS
    # Chance is a third.
    assert sum(answer["prediction"] == truth(answer["id"]) for answer in deployment.read()) > 0.6 * len(unseen)
