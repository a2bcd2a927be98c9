"""Short runs of `benchmarks.kafka.faults` and `.failover`, which hold the assertions about the output."""

import pytest

from benchmarks.kafka.failover import run_failover
from benchmarks.kafka.faults import KILLS, run_faults
from benchmarks.kafka.traffic import Traffic, audit
from tests.kafka.by_hand import Run


def test_kills_a_freeze_and_a_broker_restart_change_no_output(start_broker):
    with start_broker() as broker:
        result = run_faults([broker], seed=1, faults=[*KILLS[:3], "freeze", "kill a broker"])
    assert sum(count for fault, count in result["faults"].items() if fault.startswith("kill")) == 4


def test_six_models_keep_an_owner_as_three_replicas_come_and_go(broker):
    seconds = run_failover(broker, rounds=1, session_timeout="6s")
    assert len(seconds["SIGKILL"]) == len(seconds["SIGTERM"]) == 1


def test_the_audit_notices_a_repeated_event(deployment):
    traffic = Traffic()
    records = traffic.take(100)
    with Run(deployment) as run:
        run.feed([*records, next(record for record in records if isinstance(record, dict))])
    with pytest.raises(AssertionError, match="0 events are unanswered and 1 answered again"):
        audit(deployment, traffic)
