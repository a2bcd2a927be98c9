"""Parsers for the documented shape, with `features`, and for flat records. msgspec checks each value as it parses.

A topic's records mostly have the same fields. A *familiar* parser is made for those, and needs no dict for a record.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from itertools import chain, repeat
from operator import attrgetter, is_not
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import astuple

from driftchain.streams.batch import Cells, Coded, Mask, cells_of_table, coded
from driftchain.streams.decode.assembly import Fields
from driftchain.streams.decode.cells import read_category
from driftchain.streams.decode.field_map import FieldMap

_Scalar: Any = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | str | bool | None
_Number: Any = float | bool | None
_ABSENT = math.inf  # which JSON cannot spell


class Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Scalar = None
    stream: _Scalar = None
    time: _Scalar = None
    features: dict[str, float | str | bool | None] | None = None
    label: _Scalar | msgspec.UnsetType = UNSET


decode_envelopes = msgspec.json.Decoder(Envelope | list[Envelope]).decode
decode_flat = msgspec.json.Decoder(dict[str, _Scalar] | list[dict[str, _Scalar]]).decode


class Familiar(ABC):
    """Takes records whose features are among `names`, with text only in those of `with_text`."""

    shape: Any  # the type of a parsed record

    def __init__(self, names: list[str], with_text: Collection[str], categories: Collection[str] = ()) -> None:
        self.names, self.with_text, self._categories = names, {*with_text, *categories}, categories
        self._cell_names = names
        self._text_places = [place for place, name in enumerate(names) if name in self.with_text]
        self._features = [(name, _Scalar if name in self.with_text else _Number, _ABSENT) for name in names]

    @abstractmethod
    def fields(self, records: Sequence[Any]) -> Fields: ...

    def _parse_as(self, shape: Any) -> None:
        self.shape, self.parse = shape, msgspec.json.Decoder(shape | list[shape]).decode

    def _cells(self, values: list[Any], rows: int, width: int) -> Cells:
        """`values` holds `width` for each row, the features first. It is overwritten."""
        others: dict[int, Coded[Any]] = {}
        for place in self._text_places:
            column = others[place] = coded(values[place::width])
            if self.names[place] in self._categories:
                column.values = [each if each == _ABSENT else read_category(each) for each in column.values]
        for place in *others, *range(len(self.names), width):
            values[place::width] = [0.0] * rows
        numbers = np.fromiter(values, np.float64, len(values)).reshape(rows, width)
        return cells_of_table(self._cell_names, np.ascontiguousarray(numbers[:, : len(self.names)]), others)


class FamiliarEnvelopes(Familiar):
    def __init__(self, names: list[str], with_text: Collection[str]) -> None:
        super().__init__(names, with_text)
        features: Any = _struct(self._features)
        self._blank = features()
        self._parse_as(msgspec.defstruct("Familiar", [("features", features | None, None)], bases=(Envelope,)))

    def fields(self, records: Sequence[Any]) -> Fields:
        ids, streams, times, features, labels = (
            list(map(attrgetter(name), records)) for name in self.shape.__struct_fields__
        )
        set_apart = np.fromiter(map(is_not, features, repeat(None)), bool, len(records))
        rows = features if all(features) else [each or self._blank for each in features]
        cells = self._cells(list(chain.from_iterable(map(astuple, rows))), len(records), len(self.names))
        column, has_label_field = _labels(labels)
        return Fields(ids, coded(streams), coded(times), column, cells, set_apart, has_label_field)


class FamiliarRows(Familiar):
    """For flat records, under a field map that is plain."""

    def __init__(self, field_map: FieldMap, with_text: Collection[str]) -> None:
        super().__init__(list(field_map.features), with_text, field_map.categories)
        self.field_map, self._cell_names = field_map, list(field_map.features.values())
        defaults = {field_map.roles["label"]: UNSET} | dict.fromkeys(field_map.required, msgspec.NODEFAULT)
        self._parse_as(_struct([*self._features, *((name, _Scalar, defaults.get(name)) for name in field_map.dropped)]))

    def fields(self, records: Sequence[Any]) -> Fields:
        values, order = list(chain.from_iterable(map(astuple, records))), [*self.names, *self.field_map.dropped]
        ids, streams, times, labels = (
            values[order.index(name) :: len(order)] if name else [UNSET if role == "label" else None] * len(records)
            for role, name in self.field_map.roles.items()
        )
        column, has_label_field = _labels(labels)
        cells = self._cells(values, len(records), len(order))
        return Fields(ids, coded(streams), coded(times), column, cells, False, has_label_field)


def _struct(fields: Sequence[tuple[str, Any, Any]]) -> Any:
    """Raises ValueError for a name with a quote or a backslash in it."""
    names = {f"f{place}": name for place, (name, _, _) in enumerate(fields)}
    renamed = [(own, kind, default) for own, (_, kind, default) in zip(names, fields, strict=True)]
    return msgspec.defstruct("Fields", renamed, rename=names, forbid_unknown_fields=True, kw_only=True, gc=False)


def _labels(labels: list[Any]) -> tuple[Coded[Any], Mask | bool]:
    if (column := coded(labels)).values == [UNSET] and None not in labels:
        return Coded(column.codes - 1, []), False
    has_field = column.lookup([value is not UNSET for value in column.values], True, bool)
    return column.recoded([None if value is UNSET else value for value in column.values]), has_field
