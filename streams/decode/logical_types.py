"""Kafka Connect's and Debezium's logical types, such as a decimal in base64 or a date as a count of days.

Connect describes them alike in its own JSON schemas, in Avro and in JSON Schema.
"""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Final

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_DECIMAL, _LARGEST_SCALE = 128, 300  # bytes, and digits
_DEEPEST: Final = 5  # a schema may refer to itself


def _moment(microseconds: float, count: Any) -> datetime:
    return _EPOCH + timedelta(microseconds=count * microseconds if microseconds >= 1 else count // 1000)


def _decimal(scale: int, value: Any) -> float:
    if isinstance(value, int | float):
        return value
    data = base64.b64decode(value, validate=True) if isinstance(value, str) else value
    if len(data) > _LONGEST_DECIMAL or abs(scale) > _LARGEST_SCALE:
        raise OverflowError
    return float(f"{int.from_bytes(data, signed=True)}e{-scale}")


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"io.debezium.time.MicroDuration": lambda count: count / 1e6}
for _package in "org.apache.kafka.connect.data", "io.debezium.time":
    _CONVERSIONS[f"{_package}.Date"] = lambda days: _moment(86_400_000_000, days).date()
    for _prefix, _unit in ("", 1000), ("Micro", 1), ("Nano", 0.001):
        _CONVERSIONS[f"{_package}.{_prefix}Timestamp"] = partial(_moment, _unit)
        _CONVERSIONS[f"{_package}.{_prefix}Time"] = partial(lambda unit, count: _moment(unit, count).time(), _unit)


@dataclass
class Meaning:
    """What a schema says of a value, beyond what the value shows."""

    convert: Callable[[Any], Any] | None = None
    default: Any = None
    fields: dict[str, Meaning] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.convert or self.fields) or self.default is not None

    def applied(self, value: Any) -> Any:
        """An object is changed in place. What is out of range, as PostgreSQL's infinite dates are, becomes null."""
        if type(value) is list:
            return list(map(self.applied, value))
        if type(value) is dict:
            for name, meaning in self.fields.items():
                if (meaning.convert or meaning.fields) and value.get(name) is not None:
                    value[name] = meaning.applied(value[name])
        elif self.convert and value is not None:
            try:
                return self.convert(value)
            except OverflowError, TypeError, ValueError:
                return None
        return value


NO_MEANING: Final = Meaning()


def meaning_of(schema: Any, named: Mapping[str, Any] | None = None, depth: int = 0) -> Meaning:
    """`named` has the types that an Avro schema refers to by name."""
    inner = partial(meaning_of, named=named, depth=depth + 1)
    if isinstance(schema, str) and named and schema in named:
        schema = named[schema]
    if isinstance(schema, list):  # a union
        return next(filter(None, (meaning_of(each, named, depth) for each in schema)), Meaning())
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return Meaning()
    meaning = meaning_of(schema["oneOf"], named, depth) if "oneOf" in schema else inner(schema.get("items"))
    name = str(schema.get("connect.name") or schema.get("title") or schema.get("name"))
    if "logicalType" not in schema:  # or the Avro reader has converted it
        meaning.convert = _CONVERSIONS.get(name, meaning.convert)
        if name == "org.apache.kafka.connect.data.Decimal":
            parameters = schema.get("parameters") or schema.get("connect.parameters") or {}
            meaning.convert = partial(_decimal, int(parameters.get("scale", 0)))
    meaning.default = schema.get("connect.default", schema.get("default", meaning.default))
    fields = {
        each.get("field") or each["name"]: each if "field" in each else each["type"]
        for each in schema.get("fields") or ()
    }
    for key, each in (fields or schema.get("properties") or {}).items():
        if own := inner(each):
            meaning.fields[key] = own
    return meaning


def scaled_decimal(value: Mapping[Any, Any]) -> float | None:
    """Debezium writes a number with no fixed scale so. It can be read with no schema."""
    scale, digits = value.get("scale"), value.get("value")
    try:
        return (
            _decimal(scale, digits) if type(scale) is int and isinstance(digits, str) and not digits.isdigit() else None
        )
    except OverflowError, ValueError:
        return None
