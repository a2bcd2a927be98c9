"""OAUTHBEARER against a broker that checks each token's signature, and as much of AWS's IAM as runs without AWS."""

import base64
import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from kafka.net.sasl import get_sasl_mechanism
from pydantic import ValidationError

from driftchain.streams.errors import UserError
from driftchain.streams.kafka import logins
from driftchain.streams.kafka.records import sample_records
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.web import basic_login
from scripts.broker import unused_port
from tests.harness.deployment import Deployment
from tests.harness.traffic import Traffic, audit
from tests.harness.web import serving

SECRET, LIFE_SECONDS = "hunter2-client", 4
OAUTH = "org.apache.kafka.common.security.oauthbearer"


def in_base64(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().rstrip("=")


@pytest.fixture(scope="module")
def provider(start_broker, tmp_path_factory):
    key, issued, port = rsa.generate_private_key(65537, 2048), [], unused_port()

    def issue(request, body):
        form = parse_qs(body.decode())
        if request.headers["Authorization"] != basic_login("service", SECRET)["Authorization"]:
            return 401, {"error": "invalid_client"}
        assert form["grant_type"] == ["client_credentials"]
        claims = {
            "sub": "service",
            "aud": form["scope"][0],
            "iat": int(time.time()),
            "exp": int(time.time()) + LIFE_SECONDS + 1,
        }
        signed = f"{in_base64({'alg': 'RS256', 'kid': 'k'})}.{in_base64(claims)}"
        issued.append(f"{signed}.{in_base64(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}")
        return 200, {"access_token": issued[-1], "expires_in": LIFE_SECONDS}

    public = {"kty": "RSA", "kid": "k", "e": "AQAB", "n": in_base64(key.public_key().public_numbers().n.to_bytes(256))}
    (keys := tmp_path_factory.mktemp("keys") / "jwks.json").write_text(json.dumps({"keys": [public]}))
    listener = "listener.name.sasl_plaintext.oauthbearer"
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": "kafka",
        f"{listener}.sasl.jaas.config": f"{OAUTH}.OAuthBearerLoginModule required;",
        f"{listener}.sasl.server.callback.handler.class": f"{OAUTH}.OAuthBearerValidatorCallbackHandler",
        f"{listener}.connections.max.reauth.ms": 60_000,
    }
    with pytest.MonkeyPatch.context() as patch, serving(issue) as url:
        patch.setenv("JAVA_TOOL_OPTIONS", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}")
        login = {
            "bootstrap_servers": f"127.0.0.1:{port}",
            "security_protocol": "SASL_PLAINTEXT",
            "oauth_scope": "kafka",
        }
        login |= {"sasl_mechanism": "OAUTHBEARER", "sasl_username": "service", "sasl_password": SECRET}
        login |= {"oauth_token_url": f"{url}/token", "oauth_extensions": "logicalCluster=one"}
        with start_broker(properties=properties, listeners={"SASL_PLAINTEXT": port}) as broker:
            yield SimpleNamespace(address=broker.address, login=login, issued=issued)


@pytest.mark.slow
def test_a_model_serves_on_through_several_tokens_and_shows_none(provider):
    environment = {f"DRIFTCHAIN_{name.upper()}": value for name, value in provider.login.items()}
    with Deployment(provider.address) as deployment:
        replica, traffic = deployment.serve("--log-level", "debug", environment=environment), Traffic()
        replica.await_log("serving")
        with deployment.feeding(lambda: traffic.take(50), 0.1):
            time.sleep(3 * LIFE_SECONDS)
        audit(deployment, traffic)
        assert replica.metric("driftchain_errors_total") == 0 and replica.stop() == 0
        assert 3 <= len(provider.issued) <= 12
        assert not any(secret in json.dumps(replica.lines) for secret in (SECRET, *provider.issued))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sasl_password": "hunter2-wrong"}, "oauth_token_url refused"),
        ({"oauth_scope": "mail"}, "Kafka refused the login"),
    ],
)
def test_a_refused_login_is_named(provider, change, words):
    with pytest.raises(UserError, match=words) as caught:
        sample_records(KafkaSettings(**provider.login | change), "t", 1)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "setting",
    [{"oauth_token_url": "http://login.example/token"}, {"schema_registry": "https://a:hunter2@registry.example"}],
)
def test_an_address_that_would_give_a_secret_away_is_refused(setting):
    with pytest.raises(ValidationError, match=r"https|password") as caught:
        KafkaSettings(**setting)
    assert "hunter2" not in str(caught.value)


def test_iam_signs_with_the_credentials_of_the_environment(monkeypatch, tmp_path):
    absent = dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "absent"))
    for name, value in (
        absent | {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key"}
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    settings = KafkaSettings(security_protocol="SASL_SSL", sasl_mechanism="aws_msk_iam")
    with pytest.raises(UserError, match="AWS_DEFAULT_REGION"):
        logins.login_options(settings)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    options = logins.login_options(settings) | {"host": "broker", "security_protocol": settings.security_protocol}
    request = json.loads(get_sasl_mechanism(settings.sasl_mechanism)(**options).auth_bytes())
    assert request["x-amz-credential"].startswith("id/") and "/eu-west-1/kafka-cluster/" in request["x-amz-credential"]
