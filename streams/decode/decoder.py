"""Records in: JSON bytes to events."""

from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any, Final

from msgspec import UNSET
from msgspec.structs import astuple

from driftchain.streams.decode.assembly import Assembler
from driftchain.streams.decode.cells import TextCells, read_category
from driftchain.streams.decode.documents import Fields, flatten, parse_json
from driftchain.streams.decode.envelopes import decode_envelopes, decode_flat, familiar_envelopes, familiar_rows
from driftchain.streams.decode.field_map import Layout, check_names, fold_name
from driftchain.streams.decode.refusals import MAX_ELEMENTS, MAX_NAME_LENGTH, MAX_RECORD_BYTES, Refused, excerpt
from driftchain.streams.decode.topics import KEY, ROLES, TopicConfig, is_key
from driftchain.streams.event import EVENT, NO_ID, Cell, Event, Refusal

_CACHED_NAMES: Final = 50_000
_LONGEST_PAUSE: Final = 65_536

_ReadOne = Callable[[Any, bytes | None], Event]


class Decoder:
    """Reads one topic's records. It keeps only caches, so no value depends on earlier records."""

    def __init__(self, topic: str, config: TopicConfig, *, all_layouts: bool = False) -> None:
        """`all_layouts` gives up the fast path, so that `layouts` shows how every record was mapped."""
        self._topic = topic
        self._config = config
        self._assemble = Assembler(topic, config).event
        self._texts = TextCells(config.decimal or ".")
        self.layouts: dict[tuple[str, ...], Layout] = {}
        self._cached_names = 0
        self._checked_names: set[str] = set()
        self._decode_familiar: Callable[[bytes], Any] | None = None
        self._read_familiar: _ReadOne = self._read_clean_envelope
        self._unfamiliar = 0
        self._single = {fold_name(config.path(role)) for role in ROLES} - {""}
        self._id_key, self._stream_key = (path if is_key(path) else None for path in (config.id, config.stream))
        mapped = config.model_dump(exclude_defaults=True).keys() & {*ROLES, "features", "use", "ignore", "categories"}
        self._takes_envelopes = not (mapped or all_layouts or config.role == "labels")

    def decode(
        self, value: bytes | None, key: bytes | None, partition: int, offset: int, timestamp_ms: int
    ) -> Event | Refusal | list[Event | Refusal]:
        """A list exactly when the record is a JSON array. Never raises."""
        read = self.read(value, key)
        if type(read) is Event:
            if read.id == NO_ID:
                read.id = f"{self._topic}:{partition}:{offset}"
            if read.time is None:
                read.time, read.states_time = _record_time(timestamp_ms), False
        elif type(read) is list:
            for element, event in enumerate(read):
                if type(event) is Event:
                    if event.id == NO_ID:
                        event.id = f"{self._topic}:{partition}:{offset}:{element}"
                    if event.time is None:
                        event.time, event.states_time = _record_time(timestamp_ms), False
        return read

    def read(self, value: bytes | None, key: bytes | None = None) -> Event | Refusal | list[Event | Refusal]:
        """As `decode`, but a missing id stays `NO_ID` and a missing time None."""
        if value is None:
            return Refusal("empty", "the record is a tombstone: it has no value")
        if len(value) > MAX_RECORD_BYTES:
            return Refusal("too_large", f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes")
        read_one = self._read_familiar
        try:
            parsed = self._decode_familiar(value) if self._decode_familiar else None
        except ValueError:
            parsed = None
        if parsed is None:
            try:
                parsed, read_one = self._parse(value)
            except Refused as refused:
                return refused.refusal
        if type(parsed) is not list:
            try:
                return read_one(parsed, key)
            except Refused as refused:
                return refused.refusal
        if len(parsed) > MAX_ELEMENTS:
            return Refusal("too_large", f"the array has {len(parsed):,} elements; the limit is {MAX_ELEMENTS:,}")
        elements: list[Event | Refusal] = []
        for element in parsed:
            try:
                elements.append(read_one(element, key))
            except Refused as refused:
                elements.append(refused.refusal)
        return elements

    def _parse(self, value: bytes) -> tuple[Any, _ReadOne]:
        """The parsed record, and the method that reads it or its elements."""
        try:
            if self._takes_envelopes and value.find(b'"features"') >= 0:
                return decode_envelopes(value), self._read_envelope
            return decode_flat(value), self._read_flat
        except ValueError:
            return parse_json(value), self._read_document

    def _read_clean_envelope(self, record: Any, key: bytes | None) -> Event:
        features, label = record.features, record.label
        return self._assemble(
            record.id,
            record.stream,
            record.time,
            None if label is UNSET else label,
            features or {},
            features is not None,
            label is not UNSET,
        )

    def _read_envelope(self, record: Any, key: bytes | None) -> Event:
        if features := record.features:
            if not self._checked_names.issuperset(features):
                check_names(list(features))
                if len(self._checked_names) > _CACHED_NAMES:
                    self._checked_names.clear()
                self._checked_names.update(features)
            self._clean(features)
            if self._is_time_to_learn():
                self._decode_familiar = familiar_envelopes(self._checked_names, self._texts.unchanged)
                self._read_familiar = self._read_clean_envelope
        return self._read_clean_envelope(record, key)

    def _read_flat(self, fields: Any, key: bytes | None) -> Event:
        layout = self._layout(fields)
        event = self._read_fields(layout, fields, key)
        if event.features and self._is_time_to_learn() and layout.is_plain and not (self._id_key or self._stream_key):
            with suppress(ValueError):  # msgspec takes no field name with a quote or backslash in it
                self._decode_familiar = familiar_rows(layout.features, layout.dropped, self._texts.unchanged)
                self._read_familiar = self._row_reader(layout)
        return event

    def _is_time_to_learn(self) -> bool:
        """Building a parser for what has been seen takes as long as reading many records, so it is done ever less."""
        self._unfamiliar += 1
        return self._unfamiliar.bit_count() == 1 or self._unfamiliar % _LONGEST_PAUSE == 0

    def _row_reader(self, layout: Layout) -> _ReadOne:
        names, fields, assemble = list(layout.features), [*layout.features, *layout.dropped], self._assemble
        roles = itemgetter(*(fields.index(name) if name else -1 for name in layout.roles.values()))

        def read_row(row: Any, key: bytes | None) -> Event:
            values = astuple(row)
            id, stream, time, label = roles((*values, None))
            return assemble(id, stream, time, label, dict(zip(names, values)), False, False)  # noqa: B905

        return read_row

    def _read_document(self, document: Any, key: bytes | None) -> Event:
        fields = flatten(document, self._single)
        return self._read_fields(self._layout(fields), fields, key)

    def _read_fields(self, layout: Layout, fields: Any, key: bytes | None) -> Event:
        id, stream, time, label = map(fields.get, layout.roles.values())
        if self._id_key:
            id = _read_key(key, self._id_key)
        if self._stream_key:
            stream = _read_key(key, self._stream_key)

        set_apart = layout.has_features_object
        if set_apart:
            features = dict(zip(layout.features.values(), map(fields.get, layout.features), strict=True))
        elif layout.holder is None:
            features = fields
            for name in layout.dropped:
                del features[name]
        elif fields[layout.holder] in (None, ""):
            # An empty object, which `flatten` leaves as "", makes an event. Serializers write null in a label message.
            features, set_apart = {}, fields[layout.holder] is not None
        else:
            raise Refused("bad_field", f"{excerpt(layout.holder)} must be an object")
        if features:
            for name in layout.categories:
                features[name] = read_category(features[name])
            self._clean(features)

        event = self._assemble(id, stream, time, label, features, set_apart, layout.roles["label"] is not None)
        for role in layout.absent:
            if role == "id" or (role != "label" and event.kind == EVENT):
                path = excerpt(self._config.path(role))
                raise Refused("missing_field", f"the record has no field {path}, which is set as its {role}")
        return event

    def _clean(self, features: dict[str, Cell]) -> None:
        texts, unchanged = self._texts, self._texts.unchanged
        for cell in features.values():
            if type(cell) is str and cell not in unchanged:
                features.update({name: texts[text] for name, text in features.items() if type(text) is str})
                return

    def _layout(self, fields: Fields) -> Layout:
        layout = self.layouts.get(names := tuple(fields))
        if layout is None:
            self._cached_names += len(names)
            if self._cached_names > _CACHED_NAMES:
                self.layouts, self._cached_names = {}, len(names)
            layout = self.layouts[names] = Layout(names, self._config)
        return layout


def _record_time(timestamp_ms: int) -> float | None:
    # Kafka gives -1 for no timestamp, and passes on whatever else a producer sets.
    return timestamp_ms / 1000 if 0 <= timestamp_ms < 2.5e14 else None


def _read_key(key: bytes | None, path: str) -> Any:
    if not key:
        raise Refused("missing_field", f"the record has no key, which the field map reads as {excerpt(path)}")
    if path != KEY:
        try:
            fields: Fields = flatten(parse_json(key))
        except Refused:
            raise Refused("bad_field", f"the key is not a JSON object, so it has no {excerpt(path)}") from None
        if (inner := path.removeprefix(f"{KEY}.")) not in fields:
            raise Refused("missing_field", f"the key has no field {excerpt(inner)}")
        return fields[inner]
    text = key[: 4 * MAX_NAME_LENGTH + 4].decode(errors="surrogateescape")
    if not text.isprintable():
        raise Refused("bad_field", "the key is binary; only text and JSON keys are read")
    # A JSON serializer puts quotes around a text key.
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
