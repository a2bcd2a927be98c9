"""Requests that are late, lost or cut off, each placed by the relay where it does most harm."""

import contextlib
import threading
import time
import urllib.error
import urllib.request

import pytest
from kafka.future import Future

from driftchain.service.cli import state
from driftchain.service.runtime import logs
from driftchain.service.runtime.metrics_server import MetricsServer
from driftchain.service.runtime.replica import Replica
from driftchain.service.runtime.saving import new_engine, save_engine
from driftchain.streams.kafka import connection, consumer, ownership, record_batches
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.state import chunks
from tests.harness import network_faults
from tests.harness.deployment import Deployment
from tests.harness.real_parts import wait_for
from tests.harness.relay import Relay
from tests.harness.traffic import Traffic, answers, audit
from tests.kafka.by_hand import Run


@pytest.fixture
def relay(local_broker):
    with Relay([local_broker]) as made:
        yield made


@pytest.fixture
def deployment(local_broker):
    with Deployment(local_broker.address, {"m": {"idle_ticks": False}}, session_timeout="2s") as made:
        yield made


@pytest.fixture
def many_requests(monkeypatch):
    """A transaction's answers take several Produce requests, and its journal entry several chunks."""
    monkeypatch.setattr(record_batches, "MAX_MESSAGE_BYTES", 10_000)
    monkeypatch.setattr(chunks, "MAX_MESSAGE_BYTES", 5000)


def relayed(deployment, relay):
    return deployment.settings.kafka.model_copy(update={"bootstrap_servers": relay.address})


@contextlib.contextmanager
def replica_behind(relay, deployment):
    replica = Replica(deployment.settings.model_copy(update={"kafka": relayed(deployment, relay)}))
    replica.start()
    try:
        yield replica
    finally:
        replica.stop()
        replica.end_processes()


def deliver_amid_the_next_transaction(relay, request):
    def deliver_first(produce):
        request.link.deliver_aside(request)
        time.sleep(0.2)  # for the commit's markers
        produce.link.forward(produce)

    return relay.once("Produce", deliver_first, skip=2)


@pytest.mark.usefixtures("many_requests")
def test_a_commit_that_arrives_after_its_retry_changes_nothing(deployment, relay):
    traffic, held = Traffic(), []
    with Run(deployment, relay=relay) as run:
        run.feed(traffic.take(300))
        deployment.send(traffic.take(100))
        relay.once("EndTxn", lambda request: (held.append(request), request.link.reset()))
        run.catch_up()
        delivered = deliver_amid_the_next_transaction(relay, held[0])
        run.feed(traffic.take(1500))
    assert delivered.is_set()
    audit(deployment, traffic)


@pytest.mark.usefixtures("many_requests")
def test_a_commit_that_cuts_a_transaction_short_loses_no_answer(deployment, relay):
    traffic, held = Traffic(), []
    with Run(deployment, relay=relay) as run:
        run.feed(traffic.take(300))
        # The client sees this one's reply, so it has no cause to take a new epoch.
        relay.once("EndTxn", lambda request: (held.append(request), request.link.forward(request)))
        run.feed(traffic.take(100))
        deliver_amid_the_next_transaction(relay, held[0])
        with pytest.raises(BrokerError, match="InvalidTxnState"):
            run.feed(traffic.take(1500))
    assert deployment.lag() > 0
    with Run(deployment) as run:
        run.catch_up()
    assert {answer["id"] for answer in answers(deployment)} == set(range(traffic.events))
    assert run.engine.counts["labels_learned"] == traffic.labels


def test_a_fenced_owner_cannot_take_a_new_epoch(deployment, relay):
    traffic = Traffic()
    with Run(deployment, relay=relay) as zombie:
        zombie.feed(traffic.take(100))
        network_faults.reset(relay, "EndTxn", 1)
        zombie.feed(traffic.take(100))
        with Run(deployment) as successor:
            deployment.send(traffic.take(100))
            with pytest.raises(BrokerError, match="Fenced"):
                zombie.catch_up()
            successor.catch_up()
    audit(deployment, traffic)


@pytest.mark.slow
def test_a_slow_join_finishes(deployment, relay):
    def slowly(request):
        time.sleep({"SyncGroup": 0.6, "Metadata": 0.1}.get(request.kind, 0))

    relay.rules.append(slowly)
    deployment.send([{"x": 1}])
    with replica_behind(relay, deployment) as replica:
        wait_for(lambda: replica.unready() is None and deployment.lag() == 0, seconds=60)


@pytest.mark.parametrize("kind", ["JoinGroup", "SyncGroup", "Heartbeat"])
@pytest.mark.slow
def test_a_group_that_falls_silent_is_named_and_joined_again(deployment, relay, kind, monkeypatch, caplog):
    monkeypatch.setattr(ownership, "PATIENCE_SECONDS", 2)
    network_faults.lose(relay, kind, 1)
    with replica_behind(relay, deployment) as replica:
        wait_for(lambda: "within 2 s in the group" in caplog.text, seconds=15)
        assert replica.unready() and not replica.unhealthy()
        deployment.send([{"x": 1}])
        wait_for(lambda: deployment.lag() == 0, seconds=60)


def test_fetches_that_bring_nothing_are_reported_again_and_again(deployment, relay, monkeypatch, caplog):
    monkeypatch.setattr(consumer, "CALL_SECONDS", 0.3)
    monkeypatch.setattr(logs, "REMINDER_SECONDS", 0.1)
    traffic = Traffic()
    deployment.send(traffic.take(100))
    with Run(deployment, relay=relay) as run:
        relay.rules.append(lambda request: request.kind == "Fetch")
        run.until(lambda: caplog.text.count("though it has more") == 2)
        assert run.status.phase == "waiting"
        relay.rules.clear()
        run.catch_up()
    audit(deployment, traffic)


def test_a_result_that_the_client_mislays_ends_in_an_error(deployment, monkeypatch):
    monkeypatch.setattr(connection, "CALL_SECONDS", 1)
    cluster = Cluster(deployment.settings.kafka)
    with contextlib.closing(cluster), pytest.raises(BrokerError, match="Timed out"), connection.trying_to("wait"):
        cluster._admin._manager.run(Future())


def test_healthz_fails_while_a_client_is_past_its_deadlines(deployment, monkeypatch):
    monkeypatch.setattr(connection, "OVERDUE_SECONDS", 0.05)
    replica, wedged, freed = Replica(deployment.settings), threading.Event(), threading.Event()

    def wedge():
        with connection.trying_to("commit"):
            wedged.set()
            freed.wait()

    with MetricsServer(list, "127.0.0.1", 0, healthy=replica.unhealthy) as server:
        url = f"http://127.0.0.1:{server.port}/healthz"
        (thread := threading.Thread(target=wedge, daemon=True)).start()
        wedged.wait()
        time.sleep(0.1)
        with pytest.raises(urllib.error.HTTPError) as failure:
            urllib.request.urlopen(url)
        assert b"stuck trying to commit" in failure.value.read()
        freed.set()
        thread.join()
        assert urllib.request.urlopen(url).status == 200


@pytest.mark.parametrize("kind", ["CreateTopics", "OffsetFetch", "DescribeGroups", "ListOffsets", "EndTxn"])
@pytest.mark.slow
def test_a_state_command_outlasts_a_reset_connection(deployment, relay, tmp_path, kind):
    (tmp_path / "m.state").write_bytes(save_engine(new_engine(deployment.settings.models["m"].engine)))
    struck = network_faults.reset(relay, kind, 1)
    settings = deployment.settings.model_copy(update={"kafka": relayed(deployment, relay)})
    state.import_state(settings, tmp_path / "m.state")
    assert struck.is_set()
    with Run(deployment) as run:
        assert run.checkpoints.mark.sequence == 1
