"""Typed tables to batches: Parquet, Arrow files, and data frames."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftchain.streams.batch import Ints
from driftchain.streams.decode.assembly import without
from driftchain.streams.decode.decoder import Decoded
from driftchain.streams.decode.envelopes import encode
from driftchain.streams.decode.refusals import Refused
from driftchain.streams.decode.times import infer_time_format
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.files.columns import ColumnReader, texts_of
from driftchain.streams.files.table_header import column_names

PIECE_ROWS: Final = 8192
_TIMES_SEEN: Final = 2048
_PER_SECOND: Final = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ArrowTable:
    """Iterates over `(decoded rows, each row's number from 1)`. A fault of the whole table raises `Refused`."""

    def __init__(self, parts: Iterable[Any], stream: str, config: TopicConfig) -> None:
        """`parts` are record batches with one schema."""
        pieces = (_flat(pa.Table.from_batches([part])) for part in parts if len(part))
        if (first := next(pieces, None)) is None or not first.num_columns:
            raise Refused("empty", "it has no rows")
        self._pieces = chain([first], pieces)
        names = column_names(first.column_names, _as_texts(first[0]), config)
        # Whoever made a column of numbers categorical has said that they are codes.
        codes = [
            name
            for name, kind in zip(names, first.schema.types, strict=True)
            if name and pa.types.is_dictionary(kind) and pa.types.is_integer(kind.value_type)
        ]
        self.columns = ColumnReader(
            names, stream, config.model_copy(update={"categories": (*config.categories, *codes)})
        )
        if config.time_format is None and (time := self.columns.field_map.roles["time"]):
            self.columns.assembler.time_format = infer_time_format(_as_texts(first[self.columns.places[time]]))
        field_map = self.columns.field_map
        used = {*field_map.features, *field_map.roles.values(), *(names if config.keep else ())}
        self._is_used = [name in used for name in names]

    def __iter__(self) -> Iterator[tuple[Decoded, Ints]]:
        first = 1
        for piece in self._pieces:
            columns = [_simple(each) if used else each for each, used in zip(piece.columns, self._is_used, strict=True)]
            batch, refusals = self.columns.read(pa.Table.from_arrays(columns, piece.column_names))
            yield Decoded(*without(batch, refusals), refusals), np.arange(first, first := first + len(piece))


def _flat(table: Any) -> Any:
    """A struct's fields become columns with dotted names."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _as_texts(column: Any) -> list[str]:
    """The first of them, as a CSV file would have them."""
    own = _simple(column[:_TIMES_SEEN])
    return [] if pa.types.is_timestamp(own.type) else texts_of(own.cast(pa.string()))


def _simple(column: Any) -> Any:
    """Text, a number, a boolean or a timestamp. A list or a map becomes its JSON."""
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _simple(column.cast(kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        return _through_python(column)
    if types.is_floating(kind):
        return column.cast(pa.float64())
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_timestamp(kind):
        return column.cast(pa.string()) if types.is_uint64(kind) else column
    if types.is_date(kind):
        return column.cast(pa.timestamp("s"), safe=False)
    if types.is_duration(kind):
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    if types.is_nested(kind):
        return _through_python(column)
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return _through_python(column)


def _through_python(column: Any) -> Any:
    values = column.to_pylist()
    if pa.types.is_map(column.type):
        values = [each and {str(key): value for key, value in each} for each in values]
    return pa.chunked_array([pa.array(list(map(as_text, values)), pa.string())])


def as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    try:
        return encode(value.tolist() if isinstance(value, np.ndarray | np.generic) else value).decode().strip('"')
    except TypeError:
        return str(value)
