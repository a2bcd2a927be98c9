"""Turns a key or a value that names a registry's schema into JSON.

The name is a zero byte and a four-byte id before the content, or stands in a header: so, or as a one and a GUID.
"""

import json
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from driftchain.streams.decode.documents import parse_json
from driftchain.streams.decode.envelopes import encode
from driftchain.streams.decode.logical_types import NO_MEANING, Meaning, meaning_of
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import Unavailable
from driftchain.streams.records import Record
from driftchain.streams.registry.client import Registry, RegistryError, Schema

KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
_NAME_LENGTHS = {b"\0": 5, b"\1": 17}
_MOST_SCHEMAS = 1000
# A registry's replica may hear of a new schema a moment after the producer has used it.
YOUNG_SECONDS = 3.0


class Format(NamedTuple):
    name: str
    read: Callable[[bytes, int], Any] | None  # the document from this byte on; None for JSON
    meaning: Meaning


def names_schema(record: Record) -> bool:
    return (record.value or b"")[:1] == b"\0" or VALUE_HEADER in (record.headers or {})


class Schemas:
    def __init__(self, registry: Registry, config: TopicConfig) -> None:
        self._registry, self._config, self.notices = registry, config, set[str]()
        self._formats: dict[bytes, Format | str] = {}  # or why the schema cannot be used

    def value_of(self, record: Record, value: bytes) -> tuple[bytes, Meaning]:
        """The same bytes if they name no schema. Raises Refused or RegistryError."""
        return self._as_json(record, value, VALUE_HEADER)

    def key_of(self, record: Record, key: bytes, is_one_value: bool) -> bytes:
        """`is_one_value` takes a key with a single field for that field."""
        text = self._as_json(record, key, KEY_HEADER)[0]
        if is_one_value and text is not key and type(document := parse_json(text)) is dict and len(document) == 1:
            return encode(*document.values())
        return text

    def _as_json(self, record: Record, data: bytes, header: str) -> tuple[bytes, Meaning]:
        if record.headers and (named := record.headers.get(header)):
            data = named + data  # Protobuf's header goes on to say which of the schema's messages it is
        elif not data.startswith(b"\0"):
            return data, NO_MEANING
        if len(data) < (start := _NAME_LENGTHS.get(data[:1], len(data) + 1)):
            raise Refused("bad_record", "the id of the record's schema is cut off, or of an unknown kind")
        name, read, meaning = (
            own if type(own := self._formats.get(data[:start])) is Format else self._fetch(data[:start], record)
        )
        if read is None and not meaning:
            return data[start:], meaning
        try:
            document = read(data, start) if read else parse_json(data[start:])
            return encode(meaning.applied(document) if meaning.fields or meaning.convert else document), meaning
        except Refused:
            raise
        except Exception as error:  # the readers have no one kind of error, and their words may quote the record
            raise Refused(
                "bad_record", f"the {name} is damaged or is not of its schema ({type(error).__name__})"
            ) from None

    def _fetch(self, name: bytes, record: Record) -> Format:
        if name not in self._formats:
            path = f"guids/{uuid.UUID(bytes=name[1:])}" if name[0] else f"ids/{int.from_bytes(name[1:], signed=True)}"
            try:
                schema = self._registry.schema(path)
            except Refused as refused:
                if abs(time.time() - record.timestamp / 1000) < YOUNG_SECONDS:
                    raise RegistryError(f"the schema registry: {refused}") from None
                raise
            if len(self._formats) >= _MOST_SCHEMAS:
                self._formats.clear()
            try:
                self._formats[name] = self._format_of(schema)
            except Unavailable:
                raise
            except Exception as error:
                self._formats[name] = f"the schema {path.partition('/')[2]} cannot be used: {str(error)[:200]!r}"
        if isinstance(own := self._formats[name], str):
            raise Refused("bad_schema", own)
        return own

    def _format_of(self, schema: Schema) -> Format:
        """Each library takes a while to import."""
        if schema.kind == "AVRO":
            from driftchain.streams.registry.avro import AvroReader

            avro = AvroReader(schema)
            return Format("Avro", avro.read, avro.meaning)
        if schema.kind == "PROTOBUF":
            from driftchain.streams.registry.protobuf import ProtobufReader

            label = (
                self._config.path("label") if self._config.no_label is None and self._config.role != "labels" else ""
            )
            return Format("Protobuf", ProtobufReader(schema, label, self.notices).read, NO_MEANING)
        if schema.kind == "JSON":
            return Format("JSON", None, meaning_of(json.loads(schema.text)))
        raise ValueError(f"its type is {excerpt(schema.kind)}")
