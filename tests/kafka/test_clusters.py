"""Clusters as they are in the wild: old, new, managed, or short of brokers."""

import json
import logging

import pytest

from driftchain.service.cli import state
from driftchain.service.runtime.saving import new_engine, save_engine
from driftchain.streams.errors import UserError
from driftchain.streams.kafka import own_topics
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.own_topics import KINDS, UNCLEAN_ELECTION, checked_own_topics
from driftchain.streams.kafka.settings import Shard
from tests.harness import network_faults
from tests.harness.deployment import Deployment
from tests.harness.real_parts import program, wait_for
from tests.harness.relay import Relay
from tests.harness.storm import local_cluster
from tests.harness.traffic import Traffic, audit, audit_independently
from tests.kafka.by_hand import Run

WITHOUT_TOPIC_IDS = {"inter.broker.protocol.version": "2.7"}


def own_configs(deployment):
    return deployment.cluster.topic_configs([deployment.settings.kafka.topic("m", kind) for kind in KINDS]).values()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "properties"),
    [("2.8.2", WITHOUT_TOPIC_IDS), ("3.9.1", {}), ("4.3.1", {})],
    ids=["2.8 without topic ids", "3.9", "4.3"],
)
def test_every_command_works_on_a_new_cluster(start_broker, tmp_path, version, properties):
    program("kcat")
    # As many as a real cluster has, which take a while to create at the first use of a group.
    properties = properties | {"offsets.topic.num.partitions": 50, "transaction.state.log.num.partitions": 50}
    with (
        start_broker(version=version, properties=properties) as broker,
        Relay([broker]) as relay,
        Deployment(broker.address) as deployment,
    ):
        (tmp_path / "new.state").write_bytes(save_engine(new_engine(deployment.settings.models["m"].engine)))
        state.import_state(deployment.settings, tmp_path / "new.state")

        traffic = Traffic()
        events = [record for record in traffic.take(600) if not isinstance(record, bytes)]
        traffic.broken = 0
        (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        deployment.run("send", tmp_path / "events.jsonl", "--topic", deployment.input())
        assert json.loads(deployment.run("check", "--json"))["events"] == traffic.events

        deployment.route_through(relay)
        replica = deployment.serve()
        deployment.await_answers()
        for kind in "EndTxn", "Produce", "AddPartitionsToTxn", "TxnOffsetCommit":
            network_faults.replay(relay, kind, 0.3)
            for _ in range(3):
                deployment.send(traffic.take(300))
                deployment.await_answers()
        assert not relay.rules
        audit(deployment, traffic)
        audit_independently(deployment)
        assert replica.stop() == 0

        state.export_state(deployment.settings, tmp_path / "m.state")
        state.reset(deployment.settings)
        state.rollback(deployment.settings, "0s")
        state.import_state(deployment.settings, tmp_path / "m.state")
        [listed] = json.loads(deployment.run("state", "list", "--json"))["models"]
        assert (listed["condition"], listed["current"]["events"]) == ("sound", traffic.events)


@pytest.mark.slow
def test_an_offset_that_a_late_request_has_cancelled_is_stated_again(start_broker):
    traffic, late = Traffic(), []
    with start_broker(version="2.8.2") as broker, Relay([broker]) as relay, Deployment(broker.address) as deployment:
        with Run(deployment, relay=relay) as run:
            relay.once("TxnOffsetCommit", lambda request: (late.append(request), request.link.reset()))
            run.feed(traffic.take(300))
            relay.once("EndTxn", lambda end: (end.link.deliver_aside(late[0]), end.link.forward(end)))
            deployment.send(traffic.take(300))
            run.until(lambda: run.engine.counts["events"] == traffic.events)
            assert deployment.lag() > 0
            run.catch_up()
        audit(deployment, traffic)


@pytest.mark.slow
def test_topics_that_gain_an_id_in_an_upgrade_are_still_the_same_topics(start_broker):
    traffic = Traffic()
    with (
        start_broker(version="2.8.2", properties=WITHOUT_TOPIC_IDS) as broker,
        Deployment(broker.address) as deployment,
    ):
        with Run(deployment) as run:
            run.feed(traffic.take(300))
        assert run.checkpoints.mark.positions[deployment.input()].id is None
        broker.stop()
        with (broker.folder / "server.properties").open("a") as config:
            config.write("inter.broker.protocol.version=2.8\n")
        broker.start()
        wait_for(lambda: deployment.cluster.expected_topics([deployment.input()])[deployment.input()].id)
        with Run(deployment) as run:
            run.feed(traffic.take(300))
        assert run.checkpoints.mark.positions[deployment.input()].id
        audit(deployment, traffic)


@pytest.mark.slow
def test_a_first_start_while_a_broker_is_down_makes_no_weak_topic(caplog):
    with local_cluster(3, **{"default.replication.factor": 1, UNCLEAN_ELECTION: "true"}) as brokers:
        with Deployment(brokers[0].address) as weak:
            weak.cluster.create_topic(weak.settings.kafka.topic("m", "drift"), 1, 2)
            weak.cluster.create_topic(weak.settings.kafka.topic("m", "rejected"), 1, 3, **{"min.insync.replicas": 1})
            checked_own_topics(weak.cluster, Shard("m"))
        drift, rejected = (record.message for record in caplog.records if "can lose records" in record.message)
        assert "replicas from 2 to 3" in drift and f"{UNCLEAN_ELECTION}=false" in drift
        assert "min.insync.replicas=2" in rejected

        brokers[2].stop()
        with Deployment(brokers[0].address) as deployment:
            assert deployment.cluster.live_brokers() == 2
            assert {topic.replicas for topic in checked_own_topics(deployment.cluster, Shard("m")).values()} == {3}
            strength = {(config["min.insync.replicas"], config[UNCLEAN_ELECTION]) for config in own_configs(deployment)}
            assert strength == {("2", "false")}


def test_a_stated_replication_factor_is_waited_for_and_not_lowered(deploy):
    deployment = deploy(replication_factor=99)
    with pytest.raises(BrokerError, match="could not create the topic"):
        checked_own_topics(deployment.cluster, Shard("m"))


def test_a_refused_setting_is_left_out_unless_records_depend_on_it(deploy, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "driftchain")
    monkeypatch.setitem(own_topics._PREFERRED, "state", {"segment.bytes": 1, "segment.ms": 7_000_000})
    deployment = deploy()
    checked_own_topics(deployment.cluster, Shard("m"))
    assert "without segment.bytes, which" in caplog.text
    assert "7000000" in [config["segment.ms"] for config in own_configs(deployment)]

    monkeypatch.setitem(own_topics._REQUIRED, "state", {"retention.ms": -2})
    with pytest.raises(UserError, match=r"will not create the topic .*retention\.ms"):
        checked_own_topics(deploy().cluster, Shard("m"))
