"""Reads Protobuf by the schema that it was written with."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.decode.refusals import MAX_DEPTH, excerpt
from driftchain.streams.registry.client import Schema
from driftchain.streams.registry.proto_files import file_of

Convert = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WRAPPED = "Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"
_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda at: _EPOCH + timedelta(0, at.seconds, at.nanos // 1000),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: date(day.year, day.month or 1, day.day or 1) if day.year else None,
    "google.type.Money": lambda money: {"amount": money.units + money.nanos / 1e9, "currency": money.currency_code},
    # As Debezium writes one, which the decoder knows.
    "confluent.type.Decimal": lambda number: {"scale": number.scale, "value": number.value or b"\0"},
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
    **{
        name: lambda box: box.value
        for name in ("google.type.Decimal", *(f"google.protobuf.{kind}Value" for kind in _WRAPPED))
    },
}


class ProtobufReader:
    def __init__(self, schema: Schema, label: str, notices: set[str]) -> None:
        """It adds to `notices` if the field `label` cannot be told from an absent one."""
        (self._declared, self._file), self._label, self._notices = file_of(schema), fold_name(label), notices
        self._kinds: dict[bytes, tuple[Any, Convert]] = {}  # by the bytes that pick one
        self._converters: dict[str, Convert] = dict(_WELL_KNOWN)

    def read(self, data: bytes, start: int) -> Any:
        indexes, end = ([0], start + 1) if data[start] == 0 else _indexes(data, start)
        if not (kind := self._kinds.get(data[start:end])):
            kind = self._kinds[data[start:end]] = self._kind(indexes)
        return kind[1](kind[0](data[end:]))

    def _kind(self, indexes: list[int]) -> tuple[Any, Convert]:
        declared = self._declared.message_type[indexes[0]]
        descriptor = self._file.message_types_by_name[declared.name]
        for index in indexes[1:]:
            declared = declared.nested_type[index]
            descriptor = descriptor.nested_types_by_name[declared.name]
        for field in descriptor.fields:
            if fold_name(field.name) == self._label and self._blank(field) not in (None, "", b""):
                self._notices.add(
                    f"Protobuf cannot tell an unset {excerpt(field.name)} from {self._blank(field)}, so that is "
                    "learned as an outcome; make the field optional, or set no_label"
                )
        return GetMessageClass(descriptor).FromString, self._converter(descriptor)

    def _converter(self, descriptor: Any) -> Convert:
        if descriptor.full_name not in self._converters:
            blank, fields = dict[str, Any](), dict[Any, tuple[str, Convert | None]]()

            def document(message: Any) -> dict[str, Any]:
                values = blank.copy()
                for field, value in message.ListFields():
                    name, convert = fields[field]
                    values[name] = convert(value) if convert else value
                return values

            self._converters[descriptor.full_name] = document  # first, since a message may hold its own kind
            blank.update((field.name, self._blank(field)) for field in descriptor.fields)
            fields.update((field, (field.name, self._of_field(field))) for field in descriptor.fields)
        return self._converters[descriptor.full_name]

    def _of_field(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = self._of_value(field.message_type.fields_by_name["value"]) or (lambda value: value)
            return lambda values: {str(key): inner(values[key]) for key in sorted(values)}
        convert = self._of_value(field)
        return (lambda values: list(map(convert, values) if convert else values)) if field.is_repeated else convert

    def _of_value(self, field: Any) -> Convert | None:
        if field.enum_type:
            names = {each.number: _enum_name(each) for each in reversed(field.enum_type.values)}
            return lambda number: names.get(number, f"#{number}")
        return self._converter(field.message_type) if field.message_type else None

    def _blank(self, field: Any) -> Any:
        """What a field stands for where the record has none."""
        if field.has_presence or field.is_repeated:
            return None
        return _enum_name(field.enum_type.values_by_number[0]) if field.enum_type else field.default_value


def _enum_name(value: Any) -> str | None:
    return None if value.number == 0 and value.name.endswith(("UNSPECIFIED", "UNKNOWN", "UNSET")) else value.name


def _indexes(data: bytes, at: int) -> tuple[list[int], int]:
    """Of the message in its file, and of each that it is nested in: their count and then they, as zigzag varints."""
    numbers: list[int] = []
    while not numbers or len(numbers) <= numbers[0]:
        number = data[at] & 127 | (data[at + 1] << 7 if data[at] > 127 else 0)
        at += 1 + (data[at] > 127)
        if number & 1 or data[at - 1] > 127 or len(numbers) > MAX_DEPTH:
            raise ValueError("these are no indexes")
        numbers.append(number >> 1)
    return numbers[1:], at
