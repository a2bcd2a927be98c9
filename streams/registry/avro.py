"""Reads Avro by the schema that it was written with."""

import json
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any

import fastavro

from driftchain.streams.decode.logical_types import meaning_of
from driftchain.streams.registry.client import Schema


class AvroReader:
    def __init__(self, schema: Schema) -> None:
        named: dict[str, Any] = {}
        for text in *schema.imports.values(), schema.text:
            self._schema = fastavro.parse_schema(json.loads(text), named, _ignore_default_error=True)
        # A few damaged bytes could claim a billion of them.
        for each in _item_types([self._schema, *named.values()]):
            if not _takes_room(each, named, ()):
                raise ValueError("it has an array whose items take no bytes")
        self.meaning = meaning_of(self._schema, named)
        if not isinstance(self._schema, dict) or "__named_schemas" not in self._schema:
            # Only a record keeps the types that it refers to.
            wrapper = {"type": "record", "name": "$wrapper", "fields": [{"name": "value", "type": self._schema}]}
            self._schema, self._is_wrapped = wrapper | {"__fastavro_parsed": True, "__named_schemas": named}, True
        else:
            self._is_wrapped = False

    def read(self, data: bytes, start: int) -> Any:
        file = BytesIO(data)
        file.seek(start)
        document: Any = fastavro.schemaless_reader(file, self._schema, None)
        if file.tell() != len(data):
            raise ValueError("bytes are left over")
        return document["value"] if self._is_wrapped else document


def _item_types(schema: Any) -> Iterator[Any]:
    if isinstance(schema, list):
        for each in schema:
            yield from _item_types(each)
    elif isinstance(schema, dict):
        if schema.get("type") == "array":
            yield schema["items"]
        yield from _item_types([schema.get(part) for part in ("type", "items", "values", "fields")])


def _takes_room(schema: Any, named: Mapping[str, Any], around: tuple[str, ...]) -> bool:
    if isinstance(schema, str):
        if schema in named:
            return schema in around or _takes_room(named[schema], named, (*around, schema))
        return schema != "null"
    if isinstance(schema, list):
        return True
    if "fields" in schema:
        return any(_takes_room(field["type"], named, around) for field in schema["fields"])
    return bool(schema.get("size", schema["type"] != "null"))
