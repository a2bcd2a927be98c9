"""How to reach Kafka, and the names used on it. Importing this does not import the client."""

import re
from pathlib import Path
from typing import Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, field_validator, model_validator

from driftchain.streams.spans import parse_duration

OwnTopic = Literal["predictions", "drift", "rejected", "report", "control", "state", "history", "waiting", "exchange"]
OF_EACH_SHARD: tuple[OwnTopic, ...] = ("state", "history", "waiting", "exchange")


class Shard(NamedTuple):
    """What has one owner. A model that is not divided is its shard 0."""

    model: str
    number: int = 0

    def __str__(self) -> str:
        """In place of the model's name in its transactional id and its own topics."""
        return f"{self.model}.{self.number}" if self.number else self.model

    @property
    def about(self) -> dict[str, object]:
        """For a log line."""
        return {"model": self.model, "shard": self.number} if self.number else {"model": self.model}


class KafkaSettings(BaseModel):
    # A mistyped key may hold a password, so errors leave the input out.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)

    bootstrap_servers: str = Field("127.0.0.1:9092", description="Brokers to ask first: `host:port`, with commas.")
    prefix: str = Field(
        "driftchain",
        pattern=r"^[A-Za-z0-9._-]{1,100}$",
        description="Begins every topic, group and transactional id, so that deployments can share a cluster.",
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="Whether to use TLS, SASL or both."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = Field(
        None, description="How to log in. Needs a SASL protocol and, but for IAM, a username and a password."
    )
    sasl_username: str | None = Field(None, description="The SASL user, or OAuth's client id.")
    sasl_password: SecretStr | None = Field(None, description="The SASL password, or OAuth's client secret.")
    oauth_token_url: str | None = Field(None, description="Where OAUTHBEARER gets its tokens.")
    oauth_scope: str | None = Field(None, description="The scope to ask for.")
    oauth_extensions: str | None = Field(None, description="SASL extensions: `name=value`, with commas.")
    oauth_cafile: Path | None = Field(None, description="PEM authorities to trust there; the system's if not set.")
    ssl_cafile: Path | None = Field(None, description="PEM authorities to trust; the system's if not set.")
    ssl_certfile: Path | None = Field(None, description="A PEM client certificate, for mutual TLS.")
    ssl_keyfile: Path | None = Field(None, description="Its PEM key, unless the certificate's file holds it.")
    ssl_password: SecretStr | None = Field(None, description="The key's password.")
    schema_registry: str | None = Field(None, description="A Schema Registry's URL, or several with commas.")
    registry_username: str | None = Field(None, description="Its user, or API key.")
    registry_password: SecretStr | None = Field(None, description="Its password, or API secret.")
    registry_ssl_cafile: Path | None = Field(None, description="As `ssl_cafile`, for the registry.")
    registry_ssl_certfile: Path | None = Field(None, description="As `ssl_certfile`, for the registry.")
    registry_ssl_keyfile: Path | None = Field(None, description="As `ssl_keyfile`, for the registry.")
    registry_ssl_password: SecretStr | None = Field(None, description="As `ssl_password`, for the registry.")
    replication_factor: int | None = Field(
        None,
        ge=1,
        le=32767,
        description="Replicas of the topics that a model creates. If not set, the cluster's default or 3 where that is "
        "more and the cluster can.",
    )
    session_timeout: str = Field("10s", description="How long a silent replica keeps its models.")
    snapshot_after: str = Field(
        "2s", description="Processor time spent on a model between its snapshots. A restore repeats at most about this."
    )
    history_interval: str = Field("15m", description="The time between the snapshots that are kept for a rollback.")

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _check_servers(cls, servers: object) -> str:
        listed = ",".join(map(str, servers)) if isinstance(servers, list) else str(servers)
        # Other clients take `PLAINTEXT://host:port`, so people paste it. Only security_protocol turns TLS on.
        addresses = [address.removeprefix("PLAINTEXT://") for address in listed.replace(",", " ").split()]
        matches = [re.fullmatch(r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?", address) for address in addresses]
        if not matches or not all(match and int(match[1] or 0) < 65536 for match in matches):
            raise ValueError("write each broker as host:port, with commas between; TLS is set by security_protocol")
        return ",".join(addresses)

    @field_validator("schema_registry", "oauth_token_url", mode="before")
    @classmethod
    def _check_urls(cls, given: object, info: ValidationInfo) -> str | None:
        is_registry = info.field_name == "schema_registry"
        listed = ",".join(map(str, given)) if isinstance(given, list) else str(given or "")
        urls = [url.rstrip("/") for url in listed.replace(",", " ").split()] if is_registry else listed.split()
        for url in map(urlsplit, urls):
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not listed.isascii():
                raise ValueError("write it as http://host:port or https://host:port, with a path if it has one")
            if "@" in url.netloc:
                raise ValueError("the user and the password have settings of their own, which keep them out of logs")
            if not is_registry and url.scheme == "http" and url.hostname not in ("127.0.0.1", "::1", "localhost"):
                raise ValueError("the client secret goes there, so it must be https")
        return ",".join(urls) or None

    @field_validator("oauth_extensions")
    @classmethod
    def _check_extensions(cls, extensions: str | None) -> str | None:
        if not all(re.fullmatch(r"[A-Za-z]+=[!-~]+", each) for each in (extensions or "").replace(",", " ").split()):
            raise ValueError("write each as name=value, with commas between")
        return extensions

    @field_validator("security_protocol", "sasl_mechanism", mode="before")
    @classmethod
    def _upper_case(cls, name: object) -> object:
        return name.upper() if isinstance(name, str) else name

    @field_validator("session_timeout", "snapshot_after", "history_interval")
    @classmethod
    def _check_duration(cls, duration: str, info: ValidationInfo) -> str:
        shortest = "2s" if info.field_name == "session_timeout" else "1ms"
        if parse_duration(duration) < parse_duration(shortest):
            raise ValueError(f"the shortest is {shortest}")
        return duration

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        login = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if (self.sasl_mechanism == "OAUTHBEARER") != bool(self.oauth_token_url):
            raise ValueError("sasl_mechanism OAUTHBEARER and oauth_token_url need each other")
        if self.sasl_mechanism == "AWS_MSK_IAM":
            if self.security_protocol != "SASL_SSL" or any(login[1:]):
                raise ValueError(
                    "AWS_MSK_IAM needs security_protocol SASL_SSL, and takes its login from AWS's settings"
                )
        elif self.security_protocol.startswith("SASL"):
            if not all(login):
                raise ValueError(f"{self.security_protocol} needs sasl_mechanism, sasl_username and sasl_password")
        elif any(login):
            raise ValueError("the sasl_ settings need security_protocol SASL_SSL or SASL_PLAINTEXT")
        if not self.uses_tls and any((self.ssl_cafile, self.ssl_certfile, self.ssl_keyfile)):
            raise ValueError("the ssl_ settings need security_protocol SSL or SASL_SSL")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ValueError("ssl_keyfile needs ssl_certfile")
        return self

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def replica_group(self) -> str:
        return f"{self.prefix}-replicas"

    def model_id(self, model: str | Shard) -> str:
        """The model's transactional id, and the group that shows its lag."""
        return f"{self.prefix}.{model}"

    def topic(self, model: str | Shard, kind: OwnTopic) -> str:
        if isinstance(model, Shard) and kind not in OF_EACH_SHARD:
            model = model.model
        return f"{self.model_id(model)}.{kind}"
