"""Short runs of the harness's `storm` and `failover`, which hold the assertions about the output."""

import pytest

from tests.harness.failover import run_failover
from tests.harness.real_parts import program
from tests.harness.storm import CHANGES, KILLS, run_faults
from tests.harness.traffic import Traffic, audit, audit_independently
from tests.kafka.by_hand import Run


@pytest.mark.slow
def test_kills_a_freeze_a_broker_restart_and_a_bad_network_change_no_output(start_broker):
    program("kcat")
    cuts = ["replay EndTxn", "replay Produce", "replay InitProducerId", "reset TxnOffsetCommit", "reset SyncGroup"]
    cuts += ["half-close Fetch", "half-close AddPartitionsToTxn", "delay Heartbeat", "delay JoinGroup", "lose EndTxn"]
    with start_broker() as broker:
        result = run_faults([broker], seed=1, faults=[*KILLS, "freeze", "kill a broker", *cuts])
    assert sum(count for fault, count in result["faults"].items() if fault.startswith("kill")) == 6
    assert result["faults"]["replay"] == 3 and result["refills"]


@pytest.mark.slow
def test_shards_lose_and_repeat_nothing_through_kills_changes_and_rollbacks(start_broker):
    program("kcat")
    with start_broker() as broker:
        result = run_faults([broker], 1, [*CHANGES[1:], "kill at any time", "freeze", "replay EndTxn"], shards=2)
    assert result["faults"]["kill in a change of shards"] == result["faults"]["kill in a rollback"] == 1


@pytest.mark.slow
def test_six_models_keep_an_owner_as_three_replicas_come_and_go(broker):
    seconds = run_failover(broker, rounds=1, session_timeout="6s")
    assert len(seconds["SIGKILL"]) == len(seconds["SIGTERM"]) == 1


@pytest.mark.slow
def test_the_audit_notices_a_repeated_event(deployment):
    traffic = Traffic()
    records = traffic.take(100)
    with Run(deployment) as run:
        run.feed([*records, next(record for record in records if isinstance(record, dict))])
    with pytest.raises(AssertionError, match="0 events are unanswered and 1 answered again"):
        audit(deployment, traffic)


@pytest.mark.slow
def test_the_independent_audit_notices_a_lost_answer(deployment):
    program("kcat")
    traffic = Traffic()
    with Run(deployment) as run:
        run.feed(traffic.take(100))
    audit_independently(deployment)
    deployment.send([{"id": -1, "features": {}}])
    with pytest.raises(AssertionError, match="1 answers are lost and 0 repeated"):
        audit_independently(deployment)
