"""The careful way to read JSON, for records that are nested, unusual or broken."""

import json
import math
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Final

import msgspec
import numpy as np

from driftchain.streams.decode.cells import read_cell
from driftchain.streams.decode.field_map import fold_name, matches
from driftchain.streams.decode.logical_types import scaled_decimal
from driftchain.streams.decode.refusals import MAX_DEPTH, Refused, excerpt
from driftchain.streams.event import Label

Fields = dict[str, Label | None]

ITEM_MARK: Final = ".#"  # between the name of a list of words and one of them
JSON_STARTS: Final = "{", "["
_LONGEST_ITEM: Final = 64
# Avro's JSON and MongoDB's put a value under the name of its type.
_TYPE_TAGS: Final = frozenset(("string", "int", "long", "float", "double", "boolean", "$oid", "$date", "$numberLong"))
_REGISTRY_HEADER: Final = 5  # a zero byte and a schema id
_SIGNATURES: Final = {
    b"Obj\x01": "an Avro container",
    b"\xc3\x01": "Avro in single-object encoding",
    b"\x00\x00": "Avro or Protobuf with a Schema Registry header",
    b"\x1f\x8b": "gzip data",
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
}
_READ: Final = "JSON in UTF-8 and the formats of a Schema Registry"
_PLAIN: Final = frozenset((float, int, str, bool, type(None)))
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_decode = msgspec.json.Decoder().decode


def binary_format(data: bytes) -> str | None:
    return next((name for start, name in _SIGNATURES.items() if data.startswith(start)), None)


def parse_json(value: bytes) -> Any:
    # Schema Registry's JSON serializer puts its header before plain JSON.
    if value.startswith(b"\x00") and value.startswith((b'{"', b"[{"), _REGISTRY_HEADER):
        value = value[_REGISTRY_HEADER:]
    try:
        try:
            return _decode(value)
        except msgspec.DecodeError:
            # Python producers write NaN and Infinity, which only the standard library's parser takes.
            document = json.loads(value.decode("utf-8-sig"))
            msgspec.json.encode(document)  # fails on half a surrogate pair, which could not be written out again
            return document
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise _not_json(value, error) from None


def flatten(document: object, single: Container[str] = (), ignored: tuple[str, ...] = ()) -> Fields:
    """A JSON object by dotted names. The folded names in `single` must hold one value."""
    if not isinstance(document, dict):
        kind = "an array" if isinstance(document, list) else "text" if isinstance(document, str) else "a single value"
        raise Refused("bad_json", f"expected a JSON object, and found {kind}")
    fields = dotted(document, single, ignored)
    for name, value in fields.items():
        if type(value) is float and not math.isfinite(value):
            fields[name] = None
        elif type(value) is int and not -(2**63) <= value < 2**63:
            # The journal holds 64 bits. As text, a longer id stays exact and a longer amount is still read.
            fields[name] = str(value)
    return fields


def dotted(
    members: Mapping[Any, Any],
    single: Container[str] = (),
    ignored: tuple[str, ...] = (),
    prefix: str = "",
    depth: int = 1,
) -> dict[str, Any]:
    """The values inside nested containers and inside JSON text, by their dotted names. An empty container is ""."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    fields = {}
    for key, value in members.items():
        name = f"{prefix}{key}"
        if type(value) is str and value.startswith(JSON_STARTS) and fold_name(name) not in single:
            is_ignored = matches(ignored, name) or matches(ignored, name.partition(".")[2])
            value = value if is_ignored else inner_json(value)
        if type(value) in _PLAIN or not isinstance(value, Mapping | list | tuple | np.ndarray):
            fields[name] = value
        elif fold_name(name) in single:
            fields[name] = _one_value(name, value)
        elif not len(value):
            fields[name] = ""
        elif isinstance(value, Mapping):
            number = scaled_decimal(value) if len(value) == 2 else None
            fields.update(dotted(value, single, ignored, f"{name}.", depth + 1) if number is None else {name: number})
        elif any(type(each) is str for each in value) and (items := _items(name, value)) is not None:
            fields.update(items)
        else:
            fields.update(dotted(dict(enumerate(value)), single, ignored, f"{name}.", depth + 1))
    return fields


def inner_json(text: str) -> Any:
    """The object or array that a text holds, or else the text."""
    try:
        return _decode(text)
    except ValueError, RecursionError:
        return text


def locate(document: Any, path: str) -> tuple[dict[str, Any], str] | None:
    """The object that holds the field at this dotted path, and its key there."""
    if type(document) is not dict:
        return None
    if path in document:
        return document, path
    wanted = fold_name(path)
    for key, value in document.items():
        if (own := fold_name(key)) == wanted:
            return document, key
        is_inside = wanted.startswith(own) and wanted[len(own)] == "."
        if is_inside and (found := locate(inner_json(value) if type(value) is str else value, wanted[len(own) + 1 :])):
            return found
    return None


def _items(name: str, values: Any) -> dict[str, Any] | None:
    """A list of words is a set, and one of sentences a text. None for a list whose places mean something."""
    cells = [read_cell(each) if type(each) is str else each for each in values]
    if not all(each is None or (type(each) is str and not each.startswith(JSON_STARTS)) for each in cells):
        return None
    words = [str(each) for each in cells if each]
    if not words or max(map(len, words)) > _LONGEST_ITEM:
        return {name: " ".join(words)}
    return dict.fromkeys((f"{name}{ITEM_MARK}{word}" for word in words), 1)


def _one_value(name: str, value: Any) -> Any:
    """Serializers have ways of their own to write a time, or a value that may be null."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, list) and 3 <= len(value) <= 7 and value[0] > 1000:  # Jackson, from year to nanosecond
            return datetime(*value[:6]).replace(microsecond=sum(value[6:]) // 1000, tzinfo=UTC).isoformat()
        if isinstance(value, dict) and (seconds := value.get("seconds", value.get("epochSecond"))) is not None:
            nanos = value.get("nanos") or value.get("nano") or 0
            return datetime.fromtimestamp(int(seconds) + nanos / 1e9, UTC).isoformat()
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _TYPE_TAGS:
        [inner] = value.values()
        if type(inner) in _PLAIN:
            return inner
    raise Refused("bad_field", f"{excerpt(name)} must be one value; map a dotted path to the value inside it")


def _too_deep() -> Refused:
    return Refused("too_large", f"the record is nested more than {MAX_DEPTH} levels deep")


def _not_json(value: bytes, error: ValueError) -> Refused:
    if name := binary_format(value):
        cure = "set schema_registry to read it" if value.startswith(b"\0") else f"only {_READ} are read"
        return Refused("binary", f"the record is {name}; {cure}")
    if _CONTROL.search(value, 0, 256) and not value.startswith((b'{"', b"[{")):
        return Refused(
            "binary", f"the record is binary, perhaps Avro or Protobuf with no header; only {_READ} are read"
        )
    if isinstance(error, UnicodeError):
        return Refused("bad_json", "the record is not valid UTF-8")
    if not isinstance(error, json.JSONDecodeError):
        return Refused("too_large", "the record holds a number with thousands of digits")
    if not error.doc.strip():
        return Refused("empty", "the record is empty")
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return Refused("bad_json", f"the JSON is cut off after {len(value):,} bytes")
    return Refused("bad_json", f"the record is not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}")
