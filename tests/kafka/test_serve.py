"""`driftchain serve` as a process."""

import json
import signal
import threading
import time
import urllib.error
from pathlib import Path

import pytest

from driftchain.streams.kafka import connection
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.settings import KafkaSettings
from scripts.broker import unused_port
from tests.harness.deployment import DRIFTCHAIN, Process
from tests.harness.end_to_end import run_end_to_end
from tests.harness.real_parts import program, wait_for
from tests.harness.traffic import Traffic, audit
from tests.kafka.by_hand import Run, rewrite_state

FLIGHTS = Path(__file__).parents[2] / "examples" / "flights.csv.gz"


@pytest.mark.slow
def test_real_data_through_send_serve_and_prometheus_is_answered_once_and_as_backtest_answers(broker, tmp_path):
    program("prometheus")
    result = run_end_to_end(broker, FLIGHTS, "1d", "4h")
    assert result["answered_once"] == result["events"] == result["prometheus"]["events_total"] > 10_000


def test_without_a_broker_it_says_so_is_healthy_but_not_ready_and_still_stops():
    address = f"127.0.0.1:{unused_port()}"
    flags = ["--bootstrap-servers", address, "--topic", "t", "--metrics-port", "0", "--log-format", "json"]
    replica = Process([DRIFTCHAIN, "serve", *flags])
    try:
        assert f"{address}: Connection refused" in replica.await_log("waiting for Kafka")["message"]
        assert replica.get("/healthz") == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="503"):
            replica.get("/readyz")
        port = replica.address.split(":")[1]
        if (table := Path("/proc/net/tcp")).exists():
            listening = [row.split()[1] for row in table.read_text().splitlines() if row.split()[3] == "0A"]
            assert [local for local in listening if local.endswith(f":{int(port):04X}")] == [
                f"0100007F:{int(port):04X}"
            ]
    finally:
        assert replica.stop() == 0
    assert len(replica.logged("waiting for Kafka")) == 1


def test_a_client_that_fails_to_connect_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr("driftchain.streams.kafka.cluster.knock", lambda settings: None)
    before = set(threading.enumerate())
    with pytest.raises(connection.BrokerError):
        Cluster(KafkaSettings(bootstrap_servers=f"127.0.0.1:{unused_port()}"))
    assert set(threading.enumerate()) <= before


def damage(admin, deployment):
    with Run(deployment) as run:
        run.feed([{"x": 1}])
    rewrite_state(admin, deployment, lambda messages: [(key, value[:-1]) for key, value in messages])


@pytest.mark.slow
def test_a_damaged_model_does_not_stop_the_others_and_alone_it_ends_the_process(deploy, admin):
    deployment, traffic = deploy({"m": {}, "sound": {}}), Traffic()
    damage(admin, deployment)
    replica = deployment.serve()
    assert replica.await_log("state is damaged")["model"] == "m"
    replica.await_log(f"waiting for the topic {deployment.input('sound')}")
    deployment.send(traffic.take(300), "sound")
    audit(deployment, traffic, "sound")
    assert replica.running() == {"sound"}
    assert replica.metric("driftchain_errors_total", model="m", kind="restore") >= 1
    assert replica.stop(signal.SIGINT) == 0

    alone = deployment.serve("--model", "m")
    assert alone.wait() == 2
    assert "driftchain state rollback" in alone.lines[-1]["message"]
    assert not any("traceback" in json.dumps(line).lower() for line in alone.lines)


@pytest.mark.slow
def test_replicas_with_different_models_share_one_group(deploy):
    deployment = deploy({"a": {}, "b": {}, "c": {}})
    for model in "abc":
        deployment.send([{"x": 1}], model)
    first = deployment.serve("--model", "a")
    wait_for(lambda: first.running() == {"a"})
    second = deployment.serve("--model", "b", "--model", "c")
    wait_for(lambda: second.running() == {"b", "c"} and second.get("/readyz"))
    time.sleep(1)
    assert len(first.logged("restoring")) == 1 and len(second.logged("restoring")) == 2
