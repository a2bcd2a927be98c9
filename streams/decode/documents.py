"""The careful way to read JSON, for records that are nested, unusual or broken."""

import json
import math
import re
from collections.abc import Container, Mapping
from typing import Any, Final

import msgspec
import numpy as np

from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.decode.refusals import MAX_DEPTH, Refused, excerpt
from driftchain.streams.event import Label

Fields = dict[str, Label | None]

ITEM_MARK: Final = ".#"  # between the name of a list of words and one of them
_REGISTRY_HEADER: Final = 5  # a zero byte and a schema id
_SIGNATURES: Final = {
    b"Obj\x01": "an Avro container",
    b"\xc3\x01": "Avro in single-object encoding",
    b"\x00\x00": "Avro or Protobuf with a Schema Registry header",
    b"\x1f\x8b": "gzip data",
    b"PAR1": "Parquet",
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
}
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


def flatten(document: object, single: Container[str] = ()) -> Fields:
    """A JSON object by dotted names. The folded names in `single` must hold one value."""
    if not isinstance(document, dict):
        kind = "an array" if isinstance(document, list) else "text" if isinstance(document, str) else "a single value"
        raise Refused("bad_json", f"expected a JSON object, and found {kind}")
    fields = dotted(document, single)
    for name, value in fields.items():
        if type(value) is float and not math.isfinite(value):
            fields[name] = None
        elif type(value) is int and not -(2**63) <= value < 2**63:
            # The journal holds 64 bits. As text, a longer id stays exact and a longer amount is still read.
            fields[name] = str(value)
    return fields


def dotted(members: Mapping[Any, Any], single: Container[str] = (), prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """The values inside nested containers, by their dotted names. An empty container is the value ""."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    fields = {}
    for key, value in members.items():
        name = f"{prefix}{key}"
        if type(value) in _PLAIN or not isinstance(value, Mapping | list | tuple | np.ndarray):
            fields[name] = value
        elif fold_name(name) in single:
            raise Refused("bad_field", f"{excerpt(name)} must be one value; map a dotted path to the value inside it")
        elif len(value):
            inner = value if isinstance(value, Mapping) else dict(enumerate(value))
            fields.update(dotted(inner, single, f"{name}.", depth + 1))
        else:
            fields[name] = ""
    return fields


def _too_deep() -> Refused:
    return Refused("too_large", f"the record is nested more than {MAX_DEPTH} levels deep")


def _not_json(value: bytes, error: ValueError) -> Refused:
    if name := binary_format(value):
        return Refused("binary", f"the record is {name}; only JSON is read")
    if _CONTROL.search(value, 0, 256) and not value.startswith((b'{"', b"[{")):
        return Refused("binary", "the record is binary, perhaps Avro or Protobuf; only JSON in UTF-8 is read")
    if isinstance(error, UnicodeError):
        return Refused("bad_json", "the record is not valid UTF-8")
    if not isinstance(error, json.JSONDecodeError):
        return Refused("too_large", "the record holds a number with thousands of digits")
    if not error.doc.strip():
        return Refused("empty", "the record is empty")
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return Refused("bad_json", f"the JSON is cut off after {len(value):,} bytes")
    return Refused("bad_json", f"the record is not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}")
