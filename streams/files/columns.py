"""A table's Arrow columns to a batch: what each column's text, or each typed value, stands for."""

import math
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftchain.streams.batch import Batch, Cells, Coded, Floats, cells_of, cells_of_table
from driftchain.streams.decode.assembly import Assembler, Fields, Refusals
from driftchain.streams.decode.cells import LONGEST_NUMBER, TextCells, decimal_marks, read_category, read_label
from driftchain.streams.decode.documents import JSON_STARTS, flatten
from driftchain.streams.decode.field_map import FieldMap, matches
from driftchain.streams.decode.kept import as_members
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import EARLIEST, LATEST
from driftchain.streams.decode.topics import COMPARED, ROLES, TopicConfig, is_key
from driftchain.streams.files.csv_rows import to_numpy

_DECIMAL_SAMPLE: Final = 4000  # cells of each piece
_PROBE_ROWS: Final = 16


class ColumnReader:
    """It takes text, numbers, booleans and timestamps. A fault of the whole table raises `Refused`."""

    def __init__(self, names: list[str], stream: str, config: TopicConfig, delimiter: str | None = None) -> None:
        """A column named "" is passed over. `delimiter` is a CSV file's."""
        self.places = {name: place for place, name in enumerate(names) if name}
        self.field_map, self._config, self._delimiter = FieldMap(list(self.places), config), config, delimiter
        for role in ROLES:
            if role in self.field_map.absent or is_key(config.path(role)):
                listing = self.field_map.listing
                raise Refused("missing_field", f"there is no column {excerpt(config.path(role))}; {listing}")
        self.assembler = Assembler(stream, config)
        self._decimal_is_known = config.decimal is not None
        self._texts = TextCells(config.decimal or ".")
        self._kept = {name: next((own for own in self.places if matches((name,), own)), None) for name in config.keep}

    @property
    def notices(self) -> list[str]:
        return [*self.assembler.notices, *self._texts.notices]

    def read(self, table: Any) -> tuple[Batch, Refusals]:
        """The refused rows are still in the batch."""
        count, refusals = len(table), Refusals()
        cells = self._cells({name: table[self.places[own]] for own, name in self.field_map.features.items()}, count)
        id, stream, time, label = (table[self.places[name]] if name else None for name in self.field_map.roles.values())
        none: Coded[Any] = Coded(np.full(count, -1), [])
        streams, labels = (none if column is None else coded_column(column) for column in (stream, label))
        if self._delimiter:
            labels = labels.recoded([read_label(text, self._texts.decimal) for text in labels.values])
        times = none if time is None else _seconds(time) if pa.types.is_timestamp(time.type) else coded_column(time)
        ids = [""] * count if id is None else _values(id)
        cells = self._with_json_opened(cells, refusals)
        fields = Fields(ids, streams, times, labels, cells, bool(self.field_map.features), False)
        batch, refused = self.assembler.assemble(fields)
        if self._kept:
            batch.kept = self._kept_members(table, refusals)
        return batch, refused | refusals

    def _cells(self, columns: dict[str, Any], count: int) -> Cells:
        categories = self.field_map.categories
        if not self._decimal_is_known:
            self._infer_decimal([each for name, each in columns.items() if name not in categories and is_text(each)])
        numbers, others = np.zeros((len(columns), count)), dict[int, Coded[Any]]()
        for place, (name, column) in enumerate(columns.items()):
            if name not in categories and (plain := self._plain_numbers(column)) is not None:
                numbers[place] = plain
            else:
                own = coded_column(column)
                read = read_category if name in categories else self._texts.__getitem__
                others[place] = Coded(own.codes, list(map(read, own.values)))
        numbers[np.isinf(numbers)] = math.nan
        return cells_of_table(list(columns), np.ascontiguousarray(numbers.T), others)

    def _with_json_opened(self, cells: Cells, refusals: Refusals) -> Cells:
        """As a record's would be."""
        if not any(text.startswith(JSON_STARTS) for text in cells.texts):
            return cells
        rows, config, known = cells.tolist(), self._config, set(cells.names)
        for number, row in enumerate(rows):
            try:
                fields: dict[str, Any] = flatten(row, (COMPARED,), config.ignore)
            except Refused as refused:
                refusals[number] = refused.refusal
                continue
            for name in fields.keys() - known:
                if matches(config.ignore, name):
                    del fields[name]
                elif matches(config.categories, name):
                    fields[name] = read_category(fields[name])
            rows[number] = fields
        return cells_of(rows).with_texts_read(self._texts.__getitem__)

    def _kept_members(self, table: Any, refusals: Refusals) -> list[bytes]:
        columns = [_values(table[self.places[own]]) if own else [None] * len(table) for own in self._kept.values()]
        members = []
        for number, values in enumerate(zip(*columns, strict=True)):
            try:
                members.append(as_members(dict(zip(self._kept, values, strict=True))))
            except Refused as refused:
                members.append(b"")
                refusals[number] = refused.refusal
        return members

    def _plain_numbers(self, column: Any) -> Floats | None:
        """None unless Arrow reads every cell as `read_cell` would, which is then not asked about each."""
        if pa.types.is_timestamp(column.type):
            return None
        if not is_text(column):
            return _as_floats(column)
        if self._texts.decimal == ",":
            if _holds(column, b".") or pc.any(pc.match_substring_regex(column, r",(\D|$)")).as_py():
                return None
            column = pc.replace_substring(column, ",", ".")
        if _holds(column, b"NA"):
            column = pc.replace_substring_regex(column, "^NA$", "nan")
        with suppress(pa.ArrowInvalid):
            column[:_PROBE_ROWS].cast(pa.float64())  # a cast that fails still goes through every cell
            if to_numpy(pc.binary_length(column), np.int32, 0).max(initial=0) <= LONGEST_NUMBER:
                return _as_floats(column)
        return None

    def _infer_decimal(self, columns: list[Any]) -> None:
        """Numbers such as 3,5 or 0.25 show the file's decimal mark, which then settles 1,234 and 1.234."""
        marked = [column for column in columns if _holds(column, b",") or _holds(column, b".")]
        share = _DECIMAL_SAMPLE // max(len(marked), 1) + 1
        samples = (pc.unique(each.filter(pc.match_substring_regex(each, "[.,]")))[:share] for each in marked)
        marks = {text: decimal_marks(text) for sample in samples for text in texts_of(sample)}
        votes = Counter(marks.values())
        if votes["."] or votes[","]:
            self._texts = TextCells("." if votes["."] >= votes[","] else ",")
            self._decimal_is_known = True
        elif self._delimiter not in (",", None):
            for text, mark in marks.items():
                if mark == ".," and ("," in text or self._delimiter == ";"):
                    reason = f"in {excerpt(text)} the mark may set off decimals or thousands; set decimal to . or ,"
                    raise Refused("bad_row", reason)


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type))


def texts_of(column: Any) -> list[str]:
    return [text or "" for text in column.to_pylist()]


def coded_column(column: Any) -> Coded[Any]:
    encoded = column.combine_chunks().dictionary_encode()
    own = Coded(to_numpy(encoded.indices, np.int32, -1).astype(np.int64), _values(encoded.dictionary))
    return own if is_text(column) else own.recoded(own.values)  # in which NaN has become None


def _values(column: Any) -> list[Any]:
    """As JSON would give them."""
    if pa.types.is_timestamp(column.type):
        return [None if at != at else datetime.fromtimestamp(at, UTC).isoformat() for at in _seconds(column).tolist()]
    values: list[Any] = column.to_pylist()
    return (
        [each if each is None or math.isfinite(each) else None for each in values]
        if pa.types.is_floating(column.type)
        else values
    )


def _as_floats(column: Any) -> Floats:
    numbers: Floats = to_numpy(column.cast(pa.float64(), safe=False), np.float64, math.nan)
    return numbers


def _seconds(column: Any) -> Floats:
    """One outside the years 1 to 9999 stands for none."""
    seconds = _as_floats(column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())) / 1e6
    return np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, math.nan)


def _holds(column: Any, text: bytes) -> bool:
    """In some cell, or across two."""
    return any(text in data.to_pybytes() for chunk in column.chunks if (data := chunk.buffers()[2]))
