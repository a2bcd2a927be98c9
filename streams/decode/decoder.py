"""Records in: bytes to a batch. A registry's formats and envelopes first become plain JSON."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Final, NamedTuple

import numpy as np
from msgspec import UNSET

from driftchain.streams.batch import Batch, Ints, cells_of, coded, concatenated
from driftchain.streams.decode.assembly import Assembler, Fields, Refusals, without
from driftchain.streams.decode.cells import TextCells, read_category
from driftchain.streams.decode.documents import flatten, parse_json
from driftchain.streams.decode.envelopes import Envelopes
from driftchain.streams.decode.field_map import FieldMap, check_names, fold_name
from driftchain.streams.decode.kept import kept_from
from driftchain.streams.decode.keys import key_document, read_key
from driftchain.streams.decode.logical_types import NO_MEANING
from driftchain.streams.decode.refusals import MAX_ELEMENTS, MAX_RECORD_BYTES, Refused, excerpt
from driftchain.streams.decode.shapes import (
    Envelope,
    Familiar,
    FamiliarEnvelopes,
    FamiliarRows,
    decode_envelopes,
    decode_flat,
)
from driftchain.streams.decode.topics import COMPARED, KEY, ROLES, TopicConfig, is_key
from driftchain.streams.event import EVENT, Cell, Refusal
from driftchain.streams.records import Record
from driftchain.streams.registry.client import Registry
from driftchain.streams.registry.schemas import Schemas

_CACHED_NAMES: Final = 50_000
_LONGEST_PAUSE: Final = 65_536
# A familiar parser fills in every name that it knows, so it may know only this many for each that a record has.
_SPARSEST: Final = 4
_BRACE, _BRACKET = b"{["

# One event or label message: a familiar struct, an Envelope, a dict of dotted names, or why it was refused.
Parsed = Any


class Decoded(NamedTuple):
    """A missing id stays `NO_ID` and a missing time NaN."""

    batch: Batch
    rows: Ints  # where each of the batch's stood among the parsed
    refusals: Refusals


class _WithMore(NamedTuple):
    parsed: Parsed
    key: bytes | None
    kept: bytes | None


class _Picked(NamedTuple):
    """What the field map made of one unfamiliar record."""

    id: Any
    stream: Any
    time: Any
    label: Any
    features: dict[str, Cell]
    set_apart: bool
    has_label_field: bool
    field_map: FieldMap | None


class Decoder:
    """Reads one topic's records. It keeps only caches, so no value depends on earlier records."""

    def __init__(
        self, topic: str, config: TopicConfig, registry: Registry | None = None, *, all_maps: bool = False
    ) -> None:
        """`all_maps` gives up the fast paths, so that `field_maps` shows how every record was read."""
        self._config, self._all_maps = config, all_maps
        self._assembler = Assembler(topic, config)
        self._envelopes, self._schemas = Envelopes(config), registry and Schemas(registry, config)
        self._texts = TextCells(config.decimal or ".")
        self.field_maps: dict[tuple[str, ...], FieldMap] = {}
        self._cached_names = self._unfamiliar = 0
        self._familiar: Familiar | None = None
        self._single = {fold_name(config.path(role)) for role in ROLES} - {""}
        self._id_key, self._stream_key = (path if is_key(path) else None for path in (config.id, config.stream))
        self._needs_more = bool(self._id_key or self._stream_key or config.keep)
        mapped = config.model_dump(exclude_defaults=True).keys() & {
            *ROLES,
            "features",
            "use",
            "ignore",
            "categories",
            "compare",
        }
        self._takes_envelopes = not (mapped or all_maps or config.role == "labels")

    @property
    def notices(self) -> list[str]:
        """What the user should know of how records have been read."""
        of_schemas = self._schemas.notices if self._schemas else ()
        return sorted({*self._assembler.notices, *self._envelopes.notices, *self._texts.notices, *of_schemas})

    def parse(self, value: bytes | None, record: Record | None = None) -> Parsed | list[Parsed]:
        """A list exactly when the record is an array. `record` is the value's, if it comes from Kafka.

        Raises only Unavailable, while the record's schema cannot be fetched.
        """
        try:
            if value is None:
                raise Refused("tombstone")
            meaning = NO_MEANING
            if self._schemas and record and len(value) <= MAX_RECORD_BYTES:
                value, meaning = self._schemas.value_of(record, value)
            if len(value) > MAX_RECORD_BYTES:
                raise Refused("too_large", f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes")
            if (parsed := self._parse_familiar(value)) is None:
                opened = self._envelopes.opened(value, meaning, lambda: key_document(self._key_of(record)))
                parsed, value = None if opened is value else self._parse_familiar(opened), opened
                parsed = self._parse_unfamiliar(value) if parsed is None else parsed
            if type(parsed) is list and len(parsed) > MAX_ELEMENTS:
                raise Refused("too_large", f"the array has {len(parsed):,} elements; the limit is {MAX_ELEMENTS:,}")
            return self._with_more(parsed, value, record) if self._needs_more else parsed
        except Refused as refused:
            return refused.refusal

    def decode(self, parsed: Sequence[Parsed]) -> Decoded:
        """`parsed` is all that `parse` has given since the last call, with arrays spread out. Never raises."""
        if not self._needs_more:
            return self._decode(parsed, [None] * len(parsed))
        wholes = [each if type(each) is _WithMore else _WithMore(each, None, None) for each in parsed]
        decoded = self._decode([each.parsed for each in wholes], [each.key for each in wholes])
        if self._config.keep:
            decoded.batch.kept = [wholes[row].kept for row in decoded.rows.tolist()]
        return decoded

    def _decode(self, parsed: Sequence[Parsed], keys: Sequence[bytes | None]) -> Decoded:
        shape = self._familiar and self._familiar.shape
        if self._familiar and set(map(type, parsed)) == {shape}:
            return self._assembled(self._familiar.fields(parsed), np.arange(len(parsed)))
        is_familiar = np.array([type(each) is shape for each in parsed], bool)
        parts = []
        if self._familiar and len(rows := is_familiar.nonzero()[0]):
            parts.append(self._assembled(self._familiar.fields([parsed[row] for row in rows.tolist()]), rows))
        parts.append(self._decode_unfamiliar(parsed, keys, (~is_familiar).nonzero()[0].tolist()))
        return merged(parts)

    def _parse_familiar(self, value: bytes) -> Parsed | list[Parsed] | None:
        # The test of length keeps a batch of short records from taking the memory of as many wide ones.
        familiar = self._familiar
        if not familiar or len(value) <= len(familiar.names) or (familiar.with_text and _may_hold_json(value)):
            return None
        try:
            return familiar.parse(value)
        except ValueError:
            return None

    def _parse_unfamiliar(self, value: bytes) -> Parsed | list[Parsed]:
        if not _may_hold_json(value):
            with suppress(ValueError):
                return (decode_envelopes if self._takes_envelopes and b'"features"' in value else decode_flat)(value)
        document = parse_json(value)
        return list(map(self._flattened, document)) if type(document) is list else self._flattened(document)

    def _flattened(self, document: object) -> Parsed:
        try:
            return flatten(document, self._single, self._config.ignore)
        except Refused as refused:
            return refused.refusal

    def _key_of(self, record: Record | None) -> bytes | None:
        if record and record.key and self._schemas:
            return self._schemas.key_of(record, record.key, KEY in (self._id_key, self._stream_key))
        return record.key if record else None

    def _with_more(self, parsed: Parsed | list[Parsed], value: bytes, record: Record | None) -> Parsed | list[Parsed]:
        key, names = self._key_of(record) if self._id_key or self._stream_key else None, self._config.keep
        document, holder = parse_json(value) if names else None, self._config.path("features")

        def whole(each: Parsed, own: Any) -> _WithMore:
            return _WithMore(each, key, kept_from(own, names, holder) if names else None)

        return (
            list(map(whole, parsed, document or repeat(None), strict=False))
            if type(parsed) is list
            else whole(parsed, document)
        )

    def _assembled(self, fields: Fields, rows: Ints, field_maps: Sequence[FieldMap | None] = ()) -> Decoded:
        cells = fields.cells.with_texts_read(self._texts.__getitem__)
        batch, refusals = self._assembler.assemble(fields._replace(cells=cells))
        for row, field_map in enumerate(field_maps):
            for role in field_map.absent if field_map else ():
                if role == "id" or (role != "label" and batch.kinds[row] == EVENT):
                    reason = f"the record has no field {excerpt(self._config.path(role))}, which is set as its {role}"
                    refusals.setdefault(row, Refusal("missing_field", reason))
        batch, kept = without(batch, refusals)
        return Decoded(batch, rows[kept], {int(rows[row]): refusal for row, refusal in refusals.items()})

    def _decode_unfamiliar(self, parsed: Sequence[Parsed], keys: Sequence[bytes | None], rows: list[int]) -> Decoded:
        picked: dict[int, _Picked] = {}
        refusals: Refusals = {}
        for row in rows:
            try:
                if type(each := parsed[row]) is Refusal:
                    refusals[row] = each
                else:
                    picked[row] = _open(each) if type(each) is Envelope else self._pick(each, keys[row])
            except Refused as refused:
                refusals[row] = refused.refusal
        columns: Any = list(zip(*picked.values(), strict=True)) or [()] * len(_Picked._fields)
        ids, streams, times, labels, features, set_apart, has_label_field, field_maps = columns
        flags = np.array(set_apart, bool), np.array(has_label_field, bool)
        fields = Fields(ids, coded(streams), coded(times), coded(labels), cells_of(features), *flags)
        self._learn(fields, field_maps)
        decoded = self._assembled(fields, np.array(list(picked), np.int64), field_maps)
        return decoded._replace(refusals=decoded.refusals | refusals)

    def _learn(self, fields: Fields, field_maps: Sequence[FieldMap | None]) -> None:
        """Building a familiar parser takes as long as reading many records, so it is done ever less often."""
        cells, before = fields.cells, self._unfamiliar
        self._unfamiliar += int(np.count_nonzero(cells.ends > cells.starts))
        is_due = self._unfamiliar.bit_length() > before.bit_length()
        if self._all_maps or not (is_due or self._unfamiliar // _LONGEST_PAUSE > before // _LONGEST_PAUSE):
            return
        lengths, known = cells.ends - cells.starts, self._familiar
        with_text = {cells.names[field] for field in np.unique(cells.fields[cells.is_text]).tolist()}
        with_text |= known.with_text if known else set()
        with suppress(ValueError, Refused):
            if (widest := field_maps[int(lengths.argmax())]) is None:
                names = list(
                    dict.fromkeys([*(known.names if isinstance(known, FamiliarEnvelopes) else ()), *cells.names])
                )
                check_names(names)
                if len(names) <= _SPARSEST * lengths[lengths > 0].mean():
                    self._familiar = FamiliarEnvelopes(names, with_text.intersection(names))
            elif widest.is_plain and not (self._id_key or self._stream_key):
                if isinstance(known, FamiliarRows):
                    both = self._field_map(tuple(dict.fromkeys([*known.field_map.names, *widest.names])))
                    widest = both if both.is_plain and len(both.features) <= _SPARSEST * lengths.max() else widest
                self._familiar = FamiliarRows(widest, with_text.intersection(widest.features))

    def _pick(self, fields: dict[str, Any], key: bytes | None) -> _Picked:
        field_map = self._field_map(tuple(fields))
        id, stream, time, label = map(fields.get, field_map.roles.values())  # type: ignore[arg-type]
        if self._id_key:
            id = read_key(key, self._id_key)
        if self._stream_key:
            stream = read_key(key, self._stream_key)

        set_apart = field_map.has_features_object
        if set_apart:
            features = dict(zip(field_map.features.values(), map(fields.get, field_map.features), strict=True))
        elif field_map.holder is None:
            features = fields
            for name in field_map.dropped:
                del features[name]
            if field_map.compared in features:
                features[COMPARED] = features.pop(field_map.compared)
        elif fields[field_map.holder] in (None, ""):
            # An empty object, which `flatten` leaves as "", makes an event. Serializers write null in a label message.
            features, set_apart = {}, fields[field_map.holder] is not None
        else:
            raise Refused("bad_field", f"{excerpt(field_map.holder)} must be an object")
        for name in field_map.categories if features else ():
            features[name] = read_category(features[name])
        return _Picked(id, stream, time, label, features, set_apart, field_map.roles["label"] is not None, field_map)

    def _field_map(self, names: tuple[str, ...]) -> FieldMap:
        field_map = self.field_maps.get(names)
        if field_map is None:
            self._cached_names += len(names)
            if self._cached_names > _CACHED_NAMES:
                self.field_maps, self._cached_names = {}, len(names)
            field_map = self.field_maps[names] = FieldMap(names, self._config)
        return field_map


def merged(parts: Sequence[Decoded]) -> Decoded:
    """Parts of one list of parsed records, put back in its order."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([np.zeros(0, np.int64), *(part.rows for part in parts)])
    batch, order = concatenated([part.batch for part in parts]), rows.argsort(kind="stable")
    refusals = {row: refusal for part in parts for row, refusal in part.refusals.items()}
    return Decoded(batch[order] if (rows[1:] < rows[:-1]).any() else batch, rows[order], refusals)


def spread_out(parsed: list[Parsed | list[Parsed]]) -> tuple[list[Parsed], Ints]:
    """With each array's elements in its place; and for each of them all, its record."""
    if list not in set(map(type, parsed)):
        return parsed, np.arange(len(parsed))
    lists = [each if type(each) is list else [each] for each in parsed]
    return [each for part in lists for each in part], np.repeat(np.arange(len(lists)), list(map(len, lists)))


def _may_hold_json(value: bytes) -> bool:
    """In a text, which only the careful way opens."""
    # A search for one byte is several times faster than one for two.
    return b'"{' in value[: value.rfind(_BRACE) + 1] or (_BRACKET in value and b'"[' in value)


def _open(envelope: Envelope) -> _Picked:
    features, has_label = envelope.features, envelope.label is not UNSET
    if features:
        check_names(list(features))
    label = envelope.label if has_label else None
    return _Picked(
        envelope.id, envelope.stream, envelope.time, label, features or {}, features is not None, has_label, None
    )
