"""The worked example of docs/reference/formats.md: PostgreSQL, Debezium and `serve`."""

from pathlib import Path

import pytest

from driftchain.service.config import load_settings
from tests.harness.debezium import local_postgres, running_connector
from tests.harness.real_parts import wait_for

ROOT = Path(__file__).parents[2]
INSERT = """
    INSERT INTO payments (payment_id, created, amount, card)
    SELECT n, timestamp '2026-03-01' + n * interval '1 minute', (n * 7919 % 20000) / 100.0, 'debit'
    FROM generate_series({}, {}) AS n;
"""
SETTLE = """
    UPDATE payments SET card = 'checked' WHERE payment_id <= 100;
    UPDATE payments SET fraud = amount > 150, refund = CASE WHEN amount > 150 THEN amount END;
    DELETE FROM payments WHERE payment_id <= 10;
"""


@pytest.mark.slow
def test_inserted_payments_are_answered_once_and_later_updates_teach(deployment):
    files = {path.name: path.read_text() for path in (ROOT / "examples/debezium").iterdir()}
    assert all(text in (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8") for text in files.values())
    broker, prefix = deployment.settings.kafka.bootstrap_servers, deployment.prefix
    kafka = f'metrics_port = 0\n[kafka]\nbootstrap_servers = "{broker}"\nprefix = "{prefix}"\n'
    deployment.config.write_text(kafka + files["driftchain.toml"].replace("shop.", f"{prefix}-shop."))
    deployment.settings = load_settings(deployment.config)

    with local_postgres() as database:
        database.run(files["payments.sql"] + INSERT.format(1, 300))
        connector = (
            files["connector.properties"].replace("5432", str(database.port)).replace("=shop", f"={prefix}-shop")
        )
        with running_connector(broker, connector, deployment.folder):
            replica = deployment.serve()
            wait_for(lambda: replica.metric("driftchain_events_total") == 300, "the snapshot's rows", every=0.3)
            database.run(INSERT.format(301, 1000) + SETTLE + INSERT.format(1001, 1200))
            wait_for(lambda: replica.metric("driftchain_events_total") == 1200, "the inserts", every=0.3)

    answers = deployment.read("predictions", "fraud")
    assert [answer["id"] for answer in answers] == list(range(1, 1201)) and deployment.read("rejected", "fraud") == []
    assert answers[0]["time"] == "2026-03-01T00:01:00Z"
    assert sum(answer["prediction"] == (answer["id"] * 7919 % 20000 > 15000) for answer in answers[1000:]) > 190
    assert replica.metric("driftchain_labels_learned_total") == 1000
    skipped = [replica.metric("driftchain_skipped_total", kind=kind) for kind in ("update", "delete", "tombstone")]
    assert skipped == [100, 10, 10]
    assert replica.metric("driftchain_columns") == 2  # `refund` never had a value in an event
