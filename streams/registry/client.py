"""Asks a registry that has Confluent's API for schemas."""

import json
import time
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.errors import Unavailable
from driftchain.streams.kafka.settings import KafkaSettings

MOST_REFERENCES = 256
PAUSE_SECONDS = 0.5  # after a failure
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class RegistryError(Unavailable):
    """The registry gave no answer to go by. Asking again may work."""


class Schema(NamedTuple):
    kind: str
    text: str
    imports: dict[str, str]  # by name, each after those that it refers to


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class _Reply(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


def registry_of(settings: KafkaSettings) -> Registry | None:
    return Registry(settings) if settings.schema_registry else None


class Registry:
    def __init__(self, settings: KafkaSettings) -> None:
        from driftchain.streams import web  # which commands that read only files need not import
        from driftchain.streams.tls import tls_context

        self._addresses, self._ask = str(settings.schema_registry).split(","), web.ask
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        if user := settings.registry_username:
            self._headers |= web.basic_login(
                user, settings.registry_password.get_secret_value() if settings.registry_password else ""
            )
        self._tls = tls_context(settings, "registry_ssl_")
        self._failure, self._failed_at = "", -PAUSE_SECONDS

    def schema(self, path: str) -> Schema:
        """`path` is `ids/N` or `guids/G`. Raises Refused if the registry has none such, and otherwise RegistryError."""
        reply, imports, seen = self._reply(f"schemas/{path}", f"schema {path.partition('/')[2]}"), {}, set()

        def add(references: list[_Reference] | None) -> None:
            for each in references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    if len(seen) > MOST_REFERENCES:
                        raise Refused("bad_schema", f"the schema has over {MOST_REFERENCES} references")
                    place = f"subjects/{_quoted(each.subject)}/versions/{each.version}?deleted=true"
                    own = self._reply(place, f"version {each.version} of {excerpt(each.subject)}")
                    add(own.references)
                    imports[each.name] = own.schema

        add(reply.references)
        return Schema(reply.schema_type or "AVRO", reply.schema, imports)

    def register(self, subject: str, schema: object) -> int:
        """The id of this Avro schema. One that is there already needs no right to write."""
        body = json.dumps({"schema": json.dumps(schema)}).encode()
        for path in "", "/versions":
            status, reply = self._request(f"subjects/{_quoted(subject)}{path}", body)
            if status == 200 and isinstance(reply, dict) and isinstance(number := reply.get("id"), int):
                return number
        cause = "it does not fit the subject's earlier ones" if status == 409 else f"status {status}"
        raise self._failed(f"it does not take the schema of {subject}: {cause}")

    def _reply(self, path: str, what: str) -> _Reply:
        status, reply = self._request(path)
        try:
            return msgspec.convert(reply, _Reply)
        except msgspec.ValidationError:
            pass
        # A wrong address gives a 404 too, and must not turn every record into a reject.
        if status in (400, 404, 422) and isinstance(self._request("schemas/types")[1], list):
            raise Refused("unknown_schema", f"the registry has no {what}")
        raise self._failed(f"it answers with status {status} and no schema; check schema_registry")

    def _request(self, path: str, body: bytes | None = None) -> tuple[int, Any]:
        if time.monotonic() < self._failed_at + PAUSE_SECONDS:
            raise RegistryError(self._failure)
        for _ in self._addresses:
            try:
                status, reply = self._ask(f"{self._addresses[0]}/{path}", self._headers, self._tls, body)
            except Unavailable as error:
                cause = str(error)
            else:
                if status < 500 and status not in (401, 403, 407, 408, 429):
                    return status, reply
                cause = f"status {status}" + "; check registry_username and registry_password" * (status in (401, 403))
            self._addresses = [*self._addresses[1:], self._addresses[0]]
        raise self._failed(cause)

    def _failed(self, cause: str) -> RegistryError:
        self._failure, self._failed_at = f"the schema registry: {cause}", time.monotonic()
        return RegistryError(self._failure)


def _quoted(subject: str) -> str:
    """As one part of a path, whatever it holds."""
    return quote(subject, safe="").replace(".", "%2E")
