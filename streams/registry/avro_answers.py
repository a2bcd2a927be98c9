"""Writes answers as Avro, with a registry's header."""

import re
from collections.abc import Sequence
from datetime import datetime
from io import BytesIO
from typing import Any

import fastavro
import msgspec

from driftchain.streams.registry.client import Registry

_SCALAR = ["null", "boolean", "long", "double", "string"]
_REASON = {
    "type": "record",
    "name": "Reason",
    "fields": [{"name": "feature", "type": "string"}, {"name": "effect", "type": "double"}],
}
_FIELDS: list[dict[str, Any]] = [
    {"name": "id", "type": ["long", "string"]},
    {"name": "stream", "type": "string"},
    {"name": "time", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}]},
    {"name": "prediction", "type": _SCALAR},
    {"name": "probabilities", "type": {"type": "map", "values": "double"}},
    {"name": "step", "type": "long"},
    {"name": "flagged", "type": ["null", "boolean"], "default": None},
    {"name": "reasons", "type": ["null", {"type": "array", "items": _REASON}], "default": None},
]


class AvroAnswers:
    def __init__(self, registry: Registry, topic: str, kept: Sequence[str]) -> None:
        """`kept` are the fields that any of the model's topics keep."""
        self._registry, self._subject, self._header = registry, f"{topic}-value", b""
        self._names, taken = {}, {field["name"] for field in _FIELDS}
        for name in dict.fromkeys(kept):
            own = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
            while own in taken:
                own += "_"
            self._names[name] = own
            taken.add(own)
        more = [{"name": name, "type": _SCALAR, "default": None} for name in self._names.values()]
        self.schema = {"type": "record", "name": "Prediction", "namespace": "driftchain", "fields": _FIELDS + more}
        self._parsed = fastavro.parse_schema(self.schema)

    def register(self) -> None:
        """Call before `written`. Raises RegistryError."""
        if not self._header:
            self._header = b"\0" + self._registry.register(self._subject, self.schema).to_bytes(4)

    def written(self, message: bytes) -> bytes:
        """From an answer in JSON. A kept object or list becomes JSON text."""
        answer, file = msgspec.json.decode(message), BytesIO()
        answer["time"] = answer["time"] and datetime.fromisoformat(answer["time"])
        kept = {own: answer.get(name) for name, own in self._names.items()}
        for name, value in kept.items():
            answer[name] = msgspec.json.encode(value).decode() if _fits_no_type(value) else value
        fastavro.schemaless_writer(file, self._parsed, answer)
        return self._header + file.getvalue()


def _fits_no_type(value: object) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, int) and not -(2**63) <= value < 2**63)
