"""Scoring over HTTP, on `serve` processes."""

import codecs
import contextlib
import http.client
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.harness.deployment import DRIFTCHAIN, Deployment
from tests.harness.real_parts import program, wait_for

PREDICT, TOKEN = "/v1/models/m:predict", "a token of some length"
FIELDS = {"id": "payment.id", "stream": "shop", "time": "at", "label": "fraud", "keep": ["ref"], "ignore": ["ref"]}


def payment(number, **more):
    amount = 5 + number * 37 % 900
    return {"payment": {"id": number}, "shop": f"s{number % 3}", "at": 1_800_000_000 + number, "amount": amount} | {
        "card": f"c{number % 50}",
        "ref": f"r{number}",
        **more,
    }


def train(deployment):
    deployment.send(each | {"fraud": each["amount"] > 700} for each in map(payment, range(1500)))
    deployment.await_answers()


def settled(deployment, *replicas):
    """Waits until their copies have all the input."""
    deployment.await_answers()
    events = len(deployment.read())
    for replica in replicas:
        wait_for(lambda: [each["events"] for each in replica.call("/v1/models/m")[1]["copies"]] == [events])  # noqa: B023


@contextlib.contextmanager
def trained(broker, **kafka):
    with Deployment(broker, **kafka) as deployment:
        model = {
            "topics": {deployment.input(): FIELDS},
            "step": 100,
            "threshold": 0.5,
            "reasons": 2,
            "entities": ["card"],
        }
        deployment.configure({"m": model})
        replica = deployment.serve("--api-port", "0")
        train(deployment)
        settled(deployment, replica)
        yield deployment, replica


@pytest.fixture(scope="module")
def served(broker):
    with trained(broker) as both:
        yield both


def test_it_gives_what_kafka_would_and_changes_nothing(served):
    deployment, replica = served
    body = {"instances": [payment(2020)]}
    (status, first), (_, again) = replica.call(PREDICT, body), replica.call(PREDICT, body)
    assert status == 200 and first["predictions"] == again["predictions"] and first["stale_seconds"] < 5
    assert deployment.lag() == 0
    deployment.send(body["instances"])
    settled(deployment, replica)
    assert first["predictions"] == deployment.read()[-1:]
    assert {"flagged", "reasons", "ref"} <= first["predictions"][0].keys()


def test_a_remembered_event_is_answered_on_kafka_too_and_takes_its_label(served):
    deployment, replica = served
    learned = replica.metric("driftchain_labels_learned_total")
    status, reply = replica.call(f"{PREDICT}?remember=true", {"instances": [payment(3000)]})
    assert status == 200
    deployment.send([{"payment": {"id": 3000}, "fraud": True}])
    settled(deployment, replica)
    assert reply["predictions"] == deployment.read()[-1:]
    wait_for(lambda: replica.metric("driftchain_labels_learned_total") == learned + 1)
    time.sleep(1)
    wait_for(lambda: replica.call("/v1/models/m")[1]["stale_seconds"] < 1)  # or the next test's copy would change


def test_requests_that_come_together_each_get_their_own_answers_or_refusal(served):
    _, replica = served
    bodies = [
        {"instances": [payment(n), payment(n + 500, **({"at": "soon"} if n % 5 == 0 else {}))]} for n in range(60)
    ]
    with ThreadPoolExecutor(20) as pool:
        together = list(pool.map(lambda body: replica.call(PREDICT, body), bodies))
    for n, (body, (status, reply)) in enumerate(zip(bodies, together, strict=True)):
        assert status == (200 if n % 5 else 400)
        assert reply.get("predictions") == replica.call(PREDICT, body)[1].get("predictions")
        assert (
            [each["id"] for each in reply["predictions"]] == [n, n + 500] if n % 5 else "instances[1]" in reply["error"]
        )


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (PREDICT, b"", 400, '{"instances"'),
        (PREDICT, b"\xff\xfe{\x00", 400, "must be JSON"),
        (PREDICT, payment(1), 400, "missing required field `instances`"),
        (PREDICT, {"instances": payment(1)}, 400, "Expected `array`"),
        (PREDICT, {"instances": [[payment(1)]]}, 400, "instances[0]: it is an array"),
        (PREDICT, {"instances": [payment(1), 5]}, 400, "instances[1]"),
        (PREDICT, {"instances": [{"payment": {"id": 1}, "fraud": True}]}, 400, "label message"),
        (PREDICT, {"instances": [{"amount": 5}]}, 400, "no field 'payment.id'"),
        pytest.param(PREDICT, b'{"instances": [' + b"[" * 100_000, 400, "must be JSON", id="deep"),
        (PREDICT, {"instances": [{}] * 1001}, 413, "the limit is 1,000"),
        (f"{PREDICT}?remembre=true", {"instances": []}, 400, "no parameter 'remembre'"),
        (f"{PREDICT}?remember=perhaps", {"instances": []}, 400, "true or false"),
        (f"{PREDICT}?topic=other", {"instances": []}, 400, "?topic="),
        (f"{PREDICT}?remember=true&partition=1", {"instances": [payment(1)]}, 400, "no partition 1"),
        ("/v1/models/other:predict", {"instances": []}, 404, "this replica has m"),
        (PREDICT, None, 405, "POST"),
        ("/predict", None, 404, "/v1/models/<model>:predict"),
    ],
)
def test_a_bad_request_is_told_its_cause(served, path, body, status, cause):
    given, reply = served[1].call(path, body)
    assert (given, cause in reply["error"]) == (status, True), reply


def test_a_body_that_is_too_long_is_refused_before_it_is_sent(served):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", served[1].api_port, timeout=5)) as connection:
        connection.request("POST", PREDICT, headers={"Content-Length": str(1 << 30)})
        assert connection.getresponse().status == 413


def test_a_body_as_an_editor_saves_it_gives_the_same_answer(served):
    body = {"instances": [payment(7)]}
    saved = codecs.BOM_UTF8 + json.dumps(body, indent=2).replace("\n", "\r\n").encode() + b"\r\n"
    assert served[1].call(PREDICT, saved)[1]["predictions"] == served[1].call(PREDICT, body)[1]["predictions"]
    assert served[1].call(PREDICT, {"instances": []})[1]["predictions"] == []


def test_the_nan_that_python_writes_is_a_missing_value_as_on_the_topic(served):
    nan, null = (json.dumps({"instances": [payment(7, amount=value)]}).encode() for value in (float("nan"), None))
    assert served[1].call(PREDICT, nan)[1]["predictions"] == served[1].call(PREDICT, null)[1]["predictions"]


@pytest.mark.parametrize("header", [{"Origin": "https://shop.invalid"}, {"Origin": "null"}, {"Host": "shop.invalid"}])
def test_a_web_page_cannot_use_a_port_that_has_no_token(served, header):
    assert served[1].call(PREDICT, {"instances": [payment(1)]}, **header)[0] == 403


def test_the_openapi_document_describes_the_real_responses(served):
    _, replica = served
    api = replica.call("/openapi.json")[1]
    for name, (_, reply) in {
        "Answers": replica.call(PREDICT, {"instances": [payment(1)]}),
        "Served": replica.call("/v1/models/m"),
        "Error": replica.call(PREDICT, {}),
    }.items():
        jsonschema.validate(reply, {"$ref": f"#/components/schemas/{name}", "components": api["components"]})
        assert reply.keys() == api["components"]["schemas"][name]["properties"].keys()
    assert "POST /v1/models/{model}:predict" in replica.call("/docs")[1]
    check = subprocess.run([program("promtool"), "check", "metrics"], input=replica.get("/metrics").encode())
    assert check.returncode == 0 and replica.metric("driftchain_api_requests_total", code="200")


def processes_of(replica):
    """Its server, its learner and one copy, once any older copy has ended."""
    return wait_for(lambda: len(family := replica.family()) == 3 and family)


def test_learning_has_a_lower_priority_than_scoring(served):
    server, learner, scorer = processes_of(served[1])
    assert learner.nice() > scorer.nice() == server.nice()


def test_it_answers_while_the_learner_stands_still_and_sheds_what_it_cannot_take(served):
    _, replica = served
    _, learner, scorer = processes_of(replica)
    learner.suspend()
    try:
        time.sleep(1.2)
        status, reply = replica.call(PREDICT, {"instances": [payment(1)]})
        assert status == 200 and reply["stale_seconds"] > 1
        scorer.suspend()
        with ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(replica.call, PREDICT, {"instances": [payment(1)] * 1000}) for _ in range(8)]
            wait_for(lambda: sum(call.done() for call in calls) >= 3, "refusals", 4, every=0.01)
            assert {call.result()[0] for call in calls if call.done()} == {503}
            scorer.resume()
        assert 200 in [call.result()[0] for call in calls]
    finally:
        learner.resume()
    scorer.kill()
    wait_for(lambda: replica.call(PREDICT, {"instances": [payment(1)]})[0] == 200, "a new copy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("token", "flags", "cause"),
    [("", ["--api-host", "0.0.0.0"], "DRIFTCHAIN_API_TOKEN"), ("hunter2", [], "16 or more")],
)
def test_it_refuses_to_start_unguarded(monkeypatch, token, flags, cause):
    monkeypatch.setenv("DRIFTCHAIN_API_TOKEN", token)
    command = [DRIFTCHAIN, "serve", "--topic", "t", "--metrics-port", "0", "--api-port", "0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and cause in result.stderr and "hunter2" not in result.stderr


@pytest.mark.slow
def test_a_token_guards_the_models_and_an_event_needs_an_id_only_to_be_remembered(deployment):
    replica = deployment.serve("--api-port", "0", environment={"DRIFTCHAIN_API_TOKEN": f"{TOKEN}\n"})
    deployment.send([{"x": 1}])
    wait_for(lambda: replica.call("/readyz")[0] == 200)
    body, right = {"instances": [{"x": 1}]}, {"Authorization": f"Bearer {TOKEN}"}
    for wrong in {}, {"Authorization": "Bearer é"}, {"Authorization": TOKEN}:
        assert [replica.call(PREDICT, body, **wrong)[0], replica.call("/v1/models/other", **wrong)[0]] == [401, 401]
    assert replica.call(PREDICT, body, **right)[1]["predictions"][0]["id"] is None
    assert "needs an id" in replica.call(f"{PREDICT}?remember=true", body, **right)[1]["error"]
    assert TOKEN not in json.dumps(replica.lines)


@pytest.mark.slow
def test_owner_and_follower_agree_and_answer_through_an_outage_and_a_kill(start_broker):
    with start_broker() as broker, trained(broker.address, session_timeout="3s") as (deployment, owner):
        follower, body = deployment.serve("--api-port", "0"), {"instances": list(map(payment, range(4000, 4050)))}
        follower.await_log("following")
        train(deployment)
        wait_for(lambda: owner.positions() == follower.positions() and not deployment.lag())
        settled(deployment, owner, follower)
        expected = owner.call(PREDICT, body)[1]["predictions"]

        def answer(replica):
            status, reply = replica.call(PREDICT, body)
            assert status == 200 and reply["predictions"] == expected
            return reply["stale_seconds"]

        broker.stop(signal.SIGKILL)
        wait_for(lambda: min(answer(owner), answer(follower)) > 30, "a long outage", every=0.2)
        status, reply = follower.call(f"{PREDICT}?remember=true", body)
        assert (status, reply["predictions"]) == (503, expected) and "safe to send them again" in reply["error"]
        broker.start()
        wait_for(lambda: max(answer(owner), answer(follower)) < 2, "both to be fresh", every=0.2)
        wait_for(lambda: owner.running() or follower.running())
        owner, follower = (owner, follower) if owner.running() else (follower, owner)
        owner.stop(signal.SIGKILL)
        wait_for(lambda: answer(follower) >= 0 and follower.running(), "a takeover", every=0.01)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", owner.api_port))
