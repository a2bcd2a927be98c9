"""The worked examples, from their own settings and kcat commands, on the real broker."""

import json
import re
import subprocess
from itertools import compress
from pathlib import Path

import numpy as np
import pytest

from driftchain.examples.records import write_records
from driftchain.service.config import load_settings
from tests.harness.deployment import Deployment
from tests.harness.real_parts import program

ROOT = Path(__file__).parents[2]
PAGE = "".join(
    (ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("reference/topics.md", "tutorials/kafka.md")
)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    write_records(folder)
    return folder


@pytest.fixture
def load_example(broker, records):
    """Produces an example's records. Only the broker's address and a prefix on the topics differ from the page."""
    program("kcat")
    with Deployment(broker) as deployment:

        def load(name, loop=None):
            path, prefix = ROOT / f"examples/{name}.toml", deployment.prefix
            settings = path.read_text()
            assert settings in PAGE
            (model,) = load_settings(path).models.values()
            for topic in model.topics:
                settings = re.sub(rf'(topics\.|"){topic}(?=[\]"])', rf"\g<1>{prefix}-{topic}", settings)
                deployment.cluster.create_topic(f"{prefix}-{topic}", 2)
            kafka = f'[kafka]\nbootstrap_servers = "{broker}"\nprefix = "{prefix}"\n'
            deployment.config.write_text(f"metrics_port = 0\n{kafka}{settings}")
            deployment.settings = load_settings(deployment.config)

            loop = loop or re.search(rf"^for [^`]*?/tmp/records/{name}/[^`]*?^done", PAGE, re.MULTILINE)[0]
            loop = loop.replace("127.0.0.1:9092", broker).replace("/tmp/records", str(records))
            subprocess.run(["sh", "-ec", loop.replace("-t ", f"-t {prefix}-")], check=True)
            return deployment

        yield load


def serve_all(deployment, model):
    replica = deployment.serve()
    deployment.await_answers(model)
    assert deployment.read("rejected", model) == []
    assert replica.stop() == 0
    return deployment.read("predictions", model)


def lines(folder, pattern):
    return [line for path in sorted(folder.glob(pattern)) for line in path.read_text().splitlines()]


TOPIC_BY_TOPIC = """for topic in payments chargebacks; do
  cat /tmp/records/payments/*/$topic.jsonl | kcat -P -b 127.0.0.1:9092 -t $topic
done"""


@pytest.mark.parametrize("loop", [None, TOPIC_BY_TOPIC], ids=["day by day", "topic by topic"])
@pytest.mark.slow
def test_payments_with_a_chargeback_topic(load_example, records, loop):
    deployment = load_example("payments", loop)
    found = json.loads(deployment.run("check", "--json", "--limit", 100_000))
    assert (found["streams"], found["join"]["rate"], found["warnings"]) == (5, 1.0, [])
    assert "example.com" not in json.dumps(found)

    answers = serve_all(deployment, "fraud")
    assert sorted(answer["id"] for answer in answers) == sorted(f"p{number}" for number in range(100_000))
    frauds = {
        each["payment_id"]: each["reason"] for each in map(json.loads, lines(records, "payments/*/chargebacks.jsonl"))
    }
    late = sorted((answer for answer in answers if int(answer["id"][1:]) >= 62_500), key=lambda answer: answer["time"])
    predicted = np.array([answer["probabilities"]["fraud"] for answer in late])
    is_fraud, flagged = np.array([(answer["id"] in frauds, answer["flagged"]) for answer in late]).T
    named = {
        "stolen card": "payment.amount, against this customer.card's usual",
        "tampered terminal": "payment.terminal",
    }
    explained = [
        answer["reasons"][0]["feature"].startswith(named[frauds[answer["id"]]])
        for answer in compress(late, is_fraud & flagged)
    ]
    last_step = [message for message in deployment.read("drift", "fraud") if message["kind"] == "step"][-1]
    ours, theirs = last_step["quality"]["average_precision"], last_step["compare"]["average_precision"]
    print(f"\nlast 15 days: predicted {predicted.mean():.3%}, true {is_fraud.mean():.3%}, flagged {flagged.mean():.3%}")
    print(f"recall {flagged[is_fraud].mean():.0%}, right reasons {np.mean(explained):.0%}")
    print(f"average precision at the last step: {ours}, and {theirs} for old_score")
    print(json.dumps(next(compress(reversed(late), (is_fraud & flagged)[::-1]))))
    assert predicted.mean() == pytest.approx(is_fraud.mean(), rel=0.2)
    assert flagged.reshape(15, -1).mean(axis=1) == pytest.approx(0.01, rel=0.2)
    assert flagged[is_fraud].mean() > 0.4 and np.mean(explained) > 0.9
    assert ours > 3 * theirs


@pytest.mark.slow
def test_a_topic_for_each_sensor(load_example, records):
    deployment = load_example("sensors")
    answers = {answer["id"]: answer for answer in serve_all(deployment, "pumps")}
    assert len(answers) == 6000
    for topic in deployment.settings.models["pumps"].topics:
        pairs = [(answers[f"{topic}:{r.partition}:{r.offset}"], json.loads(r.value)) for r in deployment.records(topic)]
        assert {answer["stream"] for answer, _ in pairs} == {topic}
        assert min(answer["time"] for answer, _ in pairs) == "2026-03-01T00:00:00Z"
        assert np.mean([answer["prediction"] is reading["overheats"] for answer, reading in pairs]) > 0.85


@pytest.mark.slow
def test_two_stores_with_the_same_order_ids(load_example, records):
    deployment = load_example("stores")
    answers = serve_all(deployment, "returns")
    outcomes = [map(json.loads, line.split("|")) for line in lines(records, "stores/*/outcomes.txt")]
    returned = {(key["store"], str(key["order"])): value["returned"] for key, value in outcomes}
    assert sorted((answer["stream"], answer["id"]) for answer in answers) == sorted(returned)
    for store in ("north", "south"):
        late = [answer for answer in answers if answer["stream"] == store and int(answer["id"]) > 1000]
        # The stores follow opposite rules, and labels joined across them would be noise.
        assert np.mean([answer["prediction"] is returned[store, answer["id"]] for answer in late]) > 0.85
