"""CSV text to columns of cells, parsed by Arrow, with the line that each row ends on."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from driftchain.streams.batch import Ints
from driftchain.streams.decode.refusals import MAX_RECORD_BYTES, Refused


class Rows(NamedTuple):
    table: Any  # of text, as wide as the header. An empty cell is null
    lines: Ints
    ragged: dict[int, int]  # by line, the cells of each row that could not be brought to the header's width

    def only(self, rows: Ints) -> Rows:
        return Rows(self.table.take(to_arrow(rows)), self.lines[rows], self.ragged)

    def cells(self, start: int, count: int) -> list[list[str]]:
        columns = [[cell or "" for cell in column.to_pylist()] for column in self.table.slice(start, count).columns]
        return list(map(list, zip(*columns, strict=True)))


class CsvParser:
    def __init__(self, delimiter: str) -> None:
        if not delimiter.isascii():
            raise Refused("bad_row", "the delimiter must be an ASCII character")
        self._delimiter, mark = delimiter, re.escape(delimiter)
        quoted = r'"(?:[^"]|"")*+"'
        self._padded_quote = re.compile("[ \n] " if delimiter == " " else rf'[{mark}\n] +"')
        self._cell_start = re.compile(rf"(?<![^{mark}\n]) *({quoted})?")
        self._sound_row = re.compile(rf'(?:(?: *{quoted} *|(?! *")[^{mark}\n]*+)(?:{mark}|\Z))*+')

    def header(self, text: str, line: int) -> list[str]:
        if not self._sound_row.fullmatch(text.removesuffix("\n")):
            raise _unclosed(line)
        table, others = self._read(text := self._without_padding(text), 1)
        columns = (self._read(text, others[0].actual_columns)[0] if others else table).columns
        return [(column[0].as_py() or "").lstrip(" ") for column in columns]

    def rows(self, texts: Iterator[str], width: int, lines_before: int) -> Iterator[Rows]:
        """Each text ends with a line break, which may stand inside a quoted cell."""
        open_row = ""
        for text in texts:
            rows, open_row = self._parse(open_row + text, width, lines_before)
            if len(rows.lines):
                lines_before = int(rows.lines[-1])
                yield rows
            if len(open_row) > MAX_RECORD_BYTES:
                break
        if open_row:
            raise _unclosed(lines_before + 1)

    def _parse(self, text: str, width: int, lines_before: int) -> tuple[Rows, str]:
        """The whole rows, and the start of one that the text breaks off."""
        table, others = self._read(self._without_padding(text), width)
        table, ragged = self._with_others(table, others) if others else (table, {})
        if " " in text and (f"{self._delimiter} " in text or "\n " in text or text.startswith(" ")):
            table = pa.Table.from_arrays([pc.ascii_ltrim(each, " ") for each in table.columns], schema=table.schema)
        spans, open_row = np.ones(len(table), np.int64), ""
        if len(table) < text.count("\n") or '"' in text[text.rfind("\n", 0, -1) + 1 :]:
            spans += sum(to_numpy(pc.count_substring(each, "\n"), np.int32, 0) for each in table.columns)
            for other in others:
                spans[other.number - 1] = 1 + other.text.count("\n")
            if spans.max() > 1 or others:
                whole, open_row = self._check_quotes(text, spans, lines_before)
                table, spans = table.slice(0, whole), spans[:whole]
        lines = lines_before + spans.cumsum()
        return Rows(
            table, lines, {int(lines[row]): cells for row, cells in ragged.items() if row < len(lines)}
        ), open_row

    def _check_quotes(self, text: str, spans: Ints, lines_before: int) -> tuple[int, str]:
        """A stray quote would swallow the rows up to the next one. Returns the count of whole rows, and the rest."""
        lines, starts = text.split("\n")[:-1], (spans.cumsum() - spans).tolist()
        for row in (spans[:-1] > 1).nonzero()[0].tolist():
            if not self._sound_row.fullmatch("\n".join(lines[starts[row] : starts[row + 1]])):
                raise _unclosed(lines_before + starts[row] + 1)
        last = "\n".join(lines[starts[-1] :])
        is_whole = self._sound_row.fullmatch(last) or (starts[-1] + 1 == len(lines) and last.count('"') % 2 == 0)
        return (len(spans), "") if is_whole else (len(spans) - 1, last + "\n")

    def _without_padding(self, text: str) -> str:
        """Arrow takes a quote for one only at the very start of a cell."""
        is_padded = (self._delimiter == " " or '"' in text) and self._padded_quote.search("\n" + text)
        return self._cell_start.sub(r"\1", text) if is_padded else text

    def _read(self, text: str, width: int) -> tuple[Any, list[Any]]:
        """The rows of this width, and Arrow's account of the others."""
        others: list[Any] = []

        def set_aside(row: Any) -> str:
            others.append(row)
            return "skip"

        data, names = text.encode(), list(map(str, range(width)))
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, others

    def _with_others(self, table: Any, others: list[Any]) -> tuple[Any, dict[int, int]]:
        """Some programs leave off a row's empty cells at the end, and others add some."""
        width, by_cells = table.num_columns, defaultdict(list)
        for other in others:
            by_cells[other.actual_columns].append(other)
        tables, ragged = [table], dict[int, int]()
        places = [np.delete(np.arange(len(table) + len(others)), [other.number - 1 for other in others])]
        for cells, group in by_cells.items():
            columns = self._read("".join(f"{other.text}\n" for other in group), cells)[0].columns
            places.append(rows := np.array([other.number - 1 for other in group]))
            is_ragged = np.full(len(rows), 2 * cells <= width)
            for column in columns[width:]:
                is_ragged |= to_numpy(pc.utf8_length(pc.utf8_trim_whitespace(column)), np.int32, 0) > 0
            ragged |= dict.fromkeys(rows[is_ragged].tolist(), cells)
            columns += [pa.nulls(len(rows), pa.string())] * (width - cells)
            tables.append(pa.Table.from_arrays(columns[:width], schema=table.schema))
        return pa.concat_tables(tables).take(to_arrow(np.concatenate(places).argsort())), ragged


def to_numpy(column: Any, dtype: type, null: float) -> Any:
    """By its buffers. Arrow's own conversions import pandas if it is there, which takes longer than most files."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    valid, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values: Any = np.frombuffer(data or b"", dtype, rows.stop)[rows]
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[rows], values, null)


def to_arrow(rows: Ints) -> Any:
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])


def _unclosed(line: int) -> Refused:
    return Refused("bad_row", f"near line {line}: a quote is not closed, or a cell is huge")
