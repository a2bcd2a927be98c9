"""TLS, SASL and the documented ACLs, against a broker that enforces them."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient
from kafka import admin as acl

from driftchain.service.cli import state
from driftchain.service.config import load_settings
from driftchain.streams.errors import UserError
from driftchain.streams.kafka import connection
from driftchain.streams.kafka.records import sample_records, send_records
from driftchain.streams.kafka.settings import KafkaSettings
from scripts.broker import unused_port
from tests.harness.deployment import Deployment
from tests.harness.real_parts import program, wait_for
from tests.harness.traffic import Traffic, audit

PASSWORD, KEY_PASSWORD = "hunter2-sasl", "hunter2-key"
OPERATIONS = Path(__file__).parents[2] / "docs/reference/operations.md"
LOGIN = "org.apache.kafka.common.security.{} required{};"

pytestmark = pytest.mark.slow


def certificates(folder):
    def make(name, *options):
        command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("authority", "-nodes", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    make("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("admin", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "store.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())


@pytest.fixture(scope="module")
def secured(start_broker, tmp_path_factory):
    """`admin` and the plain listener may do anything; `service` has only the ACLs that a test gives it."""
    folder = tmp_path_factory.mktemp("certificates")
    certificates(folder)
    ports = {protocol: unused_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "authority.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=admin",
    }
    for listener in "listener.name.sasl_ssl", "listener.name.sasl_plaintext":
        users = f' user_admin="{PASSWORD}"'
        properties[f"{listener}.plain.sasl.jaas.config"] = LOGIN.format("plain.PlainLoginModule", users)
        for bits in 256, 512:
            properties[f"{listener}.scram-sha-{bits}.sasl.jaas.config"] = LOGIN.format("scram.ScramLoginModule", "")
    scram = [
        f"SCRAM-SHA-{bits}=[name={name},password={PASSWORD}]" for bits in (256, 512) for name in ("admin", "service")
    ]

    def settings(protocol, mechanism=None, **changes):
        chosen = {"bootstrap_servers": f"127.0.0.1:{ports[protocol]}", "security_protocol": protocol}
        if protocol.endswith("SSL"):
            chosen["ssl_cafile"] = str(folder / "authority.pem")
        if mechanism:
            chosen |= {"sasl_mechanism": mechanism, "sasl_username": "admin", "sasl_password": PASSWORD}
        else:
            chosen |= {"ssl_certfile": str(folder / "admin.pem"), "ssl_keyfile": str(folder / "admin.key")}
            chosen["ssl_password"] = KEY_PASSWORD
        return chosen | changes

    with start_broker(properties=properties, listeners=ports, scram_users=scram) as broker:
        yield SimpleNamespace(address=broker.address, settings=settings, ports=ports)


@pytest.mark.parametrize(
    "way",
    [("SSL",), ("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-256"), ("SASL_PLAINTEXT", "SCRAM-SHA-512")],
    ids="-".join,
)
def test_each_way_of_logging_in_writes_and_reads(secured, way):
    settings, topic = KafkaSettings(**secured.settings(*way)), "-".join(way)
    values = [bytes([number]) * 300_000 for number in range(5)]
    send_records(settings, topic, [(None, value) for value in values])
    assert [record.value for record in sample_records(settings, topic, 5)] == values
    assert "hunter2" not in f"{settings!r} {settings} {settings.model_dump_json()}"


def test_each_mistake_is_named_and_shows_no_secret(secured, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 3)
    settings, tls_port = secured.settings, secured.ports["SASL_SSL"]
    mistakes = [
        (settings("SASL_SSL", "PLAIN", sasl_password="hunter2-wrong"), "refused the login"),
        (settings("SASL_SSL", "SCRAM-SHA-512", sasl_password="hunter2-wrong"), "refused the login"),
        (settings("SASL_SSL", "PLAIN", ssl_cafile=None), "is not trusted"),
        (settings("SASL_SSL", "PLAIN", bootstrap_servers=f"localhost:{tls_port}"), "Hostname mismatch"),
        (settings("SASL_SSL", "PLAIN", ssl_cafile="absent.pem"), "cannot load ssl_cafile absent.pem"),
        (settings("SSL", ssl_password="hunter2-wrong"), "cannot load ssl_certfile"),
        (settings("SSL", ssl_password=None), "cannot load ssl_certfile"),
        (settings("SSL", bootstrap_servers=secured.address), "is security_protocol right"),
        ({"bootstrap_servers": f"127.0.0.1:{tls_port}"}, "is security_protocol right"),
    ]
    for wrong, words in mistakes:
        with pytest.raises(UserError, match=words) as caught:
            sample_records(KafkaSettings(**wrong), "t", 1)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "kafka",
    [
        'sasl_password = "hunter2"',
        'sasl_pasword = "hunter2"',
        'sasl_password = ["hunter2"]',
        'bootstrap_servers = "admin:hunter2@127.0.0.1:9092"',
    ],
)
def test_a_secret_in_a_faulty_config_is_not_repeated(tmp_path, kafka):
    (tmp_path / "driftchain.toml").write_text(f"[kafka]\n{kafka}\n")
    with pytest.raises(UserError) as caught:
        load_settings(tmp_path / "driftchain.toml")
    assert "hunter2" not in str(caught.value)


def documented_acls(deployment):
    table = OPERATIONS.read_text().split("### ACLs")[1].split("\n#")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:]] for line in table.splitlines() if line.startswith("|")]
    for kind, pattern, name, operations, *_ in rows[2:]:
        name = name.replace("driftchain", deployment.prefix) if pattern == "prefixed" else deployment.input()
        resource = acl.ResourcePattern(acl.ResourceType[shout(kind)], name, acl.ACLResourcePatternType[shout(pattern)])
        for operation in operations.split(", "):
            allowed = acl.ACLOperation[shout(operation)]
            yield acl.ACL("User:service", "*", allowed, acl.ACLPermissionType.ALLOW, resource)


def shout(name):
    return "".join(f"_{letter}" if letter.isupper() else letter.upper() for letter in name).lstrip("_")


def test_the_documented_acls_are_enough_and_no_secret_reaches_logs_or_metrics(secured):
    login = secured.settings("SASL_SSL", "SCRAM-SHA-512", sasl_username="service")
    environment = {f"DRIFTCHAIN_{name.upper()}": value for name, value in login.items()}
    with Deployment(secured.address, snapshot_after="1ms") as deployment:
        refused = deployment.serve(environment=environment)
        assert refused.wait() == 2 and "ACLs do not let this user" in refused.lines[-1]["message"]

        with KafkaAdminClient(bootstrap_servers=secured.address) as admin:
            assert not admin.create_acls(list(documented_acls(deployment)))["failed"]
        replica, traffic = deployment.serve("--log-level", "debug", environment=environment), Traffic()
        state_partition = deployment.partitions(deployment.settings.kafka.topic("m", "state"))

        def is_trimmed():
            deployment.send(traffic.take(500))
            return all(deployment.cluster.offsets(state_partition, "first").values())

        wait_for(is_trimmed)
        audit(deployment, traffic)
        metrics = replica.get("/metrics")
        assert replica.metric("driftchain_errors_total") == 0
        assert replica.stop() == 0
        assert "hunter2" not in metrics + json.dumps(refused.lines + replica.lines)

        deployment.configure({"m": {}}, **login)
        state.rollback(deployment.settings, "0s")
        state.list_models(deployment.settings)
