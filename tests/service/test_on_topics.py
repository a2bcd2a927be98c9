"""`send`, `check` and broken records on the real broker."""

import json
import random
import subprocess
import time

import msgspec
import pytest

from driftchain.service.engine.config import EngineConfig
from driftchain.service.replay.label_delay import delay_labels
from driftchain.streams.batch import concatenated
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.intake import Intake
from tests.harness.deployment import Deployment
from tests.harness.real_parts import program
from tests.service.commands import driftchain, sample_rows, write_csv


@pytest.fixture
def deployment(broker):
    with Deployment(broker) as made:
        yield made


def on_topic(deployment, *arguments):
    return driftchain(*arguments, "--topic", deployment.input(), "--config", deployment.config)


@pytest.mark.parametrize("per_record", [1, 7])
def test_a_sent_file_decodes_to_the_events_that_backtest_reads(deployment, tmp_path, per_record):
    rows = [row | {"y": "NA", "zip": f"0{place % 9}"} for place, row in enumerate(sample_rows(300))]
    file, topic = write_csv(tmp_path / "events.csv", rows), deployment.input()
    deployment.cluster.create_topic(topic, 1)
    sent = on_topic(deployment, "send", file, "--label-delay", "20m", "--categories", "zip", "--per-record", per_record)
    assert sent.stdout.startswith("sent 300 events and 300 label messages")

    events = Intake(list(deployment.records(topic)), {topic: Decoder(topic, TopicConfig())}).batch
    # A label message takes its record's timestamp, which the engine does not use.
    events = [
        msgspec.structs.replace(event, time=None, states_time=True) if event.kind == LABEL else event
        for event in events
    ]
    assert events == list(
        concatenated(list(delay_labels(EventFile(file, TopicConfig(categories="zip")), "20m", EngineConfig())))
    )


def test_send_keeps_to_its_rate_and_sends_nothing_from_a_bad_file(deployment, tmp_path):
    file = write_csv(tmp_path / "events.csv", sample_rows(21))
    with pytest.raises(UserError, match="not in time order"):
        on_topic(deployment, "send", write_csv(tmp_path / "twice.csv", sample_rows(5000) * 2))
    assert not deployment.cluster.topics([deployment.input()])
    started = time.time()
    on_topic(deployment, "send", file, "--rate", 40)
    assert max(record.timestamp for record in deployment.records(deployment.input())) / 1000 >= started + 0.49


def test_check_names_avro_and_creates_no_topic(deployment):
    with pytest.raises(UserError, match="there is no topic"):
        on_topic(deployment, "check")
    assert not deployment.cluster.topics([deployment.input()])
    deployment.send([b"\x00\x00\x00\x00\x07\x06abc\x02"] * 3)
    with pytest.raises(UserError, match="Avro or Protobuf"):
        on_topic(deployment, "check")


@pytest.mark.slow
def test_each_broken_record_is_rejected_alone_and_lag_returns_to_zero(deployment, broker):
    good, topic = {"x": 1, "label": 0}, deployment.input()
    broken = [
        b'{"x": "\xff"}',
        b'{"x": 1, "la',
        b'{"a":' * 5000 + b"1" + b"}" * 5000,
        random.Random(0).randbytes(900_000),
    ]
    deployment.send([value for bad in broken for value in (bad, good)] + [[good, "text", good]])
    subprocess.run([program("kcat"), "-P", "-Z", "-K:", "-b", broker, "-t", topic], input=b"key:\n", check=True)
    deployment.send([good])
    deployment.serve()
    deployment.await_answers()

    rejects = deployment.read("rejected")
    assert [(reject["offset"], reject.get("element"), reject["code"]) for reject in rejects] == [
        *((0, None, "bad_json"), (2, None, "bad_json"), (4, None, "too_large"), (6, None, "binary")),
        (8, 1, "bad_json"),  # and the tombstone after it is none
    ]
    assert len(json.dumps(rejects)) < 2000
    ids = [[a["id"] for a in each] if isinstance(each, list) else each["id"] for each in deployment.read()]
    assert ids == [*(f"{topic}:0:{at}" for at in (1, 3, 5, 7)), [f"{topic}:0:8:0", f"{topic}:0:8:2"], f"{topic}:0:10"]


def test_check_warns_of_keys_that_do_not_suit_the_shards(deployment):
    deployment.cluster.create_topic(deployment.input(), 2)
    for partition in 0, 1:
        numbers = range(partition, 400, 2)
        events = [{"id": n, "card": f"c{n % 50}", "terminal": f"t{n % 37}", "kind": "ab"[n % 3 > 0]} for n in numbers]
        deployment.send([*events, {"id": partition, "label": partition, "analyst": "x"}], partition=partition)

    def warnings(shards):
        deployment.configure({"m": {"shards": shards}})
        return [
            each for each in json.loads(on_topic(deployment, "check", "--json").stdout)["warnings"] if "shard" in each
        ]

    assert not warnings(1)
    scattered, of_labels = warnings(2)
    assert "not keyed by 'terminal'" in scattered and 'role = "labels"' in of_labels
    assert "only 2 of 3 shards" in warnings(3)[0]
