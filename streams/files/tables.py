"""CSV to batches: which rows hold events, and what each column's text stands for."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftchain.streams.batch import Coded, Floats, Ints, cells_of_table
from driftchain.streams.decode.assembly import Assembler, Fields, without
from driftchain.streams.decode.cells import LONGEST_NUMBER, TextCells, decimal_marks, read_category, read_label
from driftchain.streams.decode.decoder import Decoded
from driftchain.streams.decode.field_map import FieldMap
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import infer_time_format, is_ambiguous_date
from driftchain.streams.decode.topics import ROLES, TopicConfig, is_key
from driftchain.streams.event import Refusal
from driftchain.streams.files.csv_rows import CsvParser, Rows, to_arrow, to_numpy
from driftchain.streams.files.table_header import (
    HEAD_LINES,
    column_names,
    find_header,
    holds_units,
    sniff_delimiter,
    totals_place,
)

# A pipe's text is gathered into pieces of this many lines, or characters if that comes first.
_LEAST_LINES, _ENOUGH_TEXT = 2048, 1 << 20
_DATE_LOOK_AHEAD: Final = 65_536  # rows
_DECIMAL_SAMPLE: Final = 4000  # cells of each piece
_PROBE_ROWS: Final = 16
_FILLER: Final = " \t\xa0-"


class Table:
    """Iterates over `(decoded rows, each row's line)`. A fault of the whole file raises `Refused`."""

    def __init__(self, texts: Iterator[str], stream: str, config: TopicConfig, delimiter: str | None) -> None:
        pieces = _gathered(texts)
        *head, rest = next(pieces).split("\n", HEAD_LINES)
        head = [f"{line}\n" for line in head]
        above, header = find_header(head, config)
        self._delimiter = delimiter or sniff_delimiter(header)
        parser, body = CsvParser(self._delimiter), above + header.count("\n")
        self._header = parser.header(header, above + 1)
        rows = parser.rows(filter(None, chain(["".join(head[body:]) + rest], pieces)), len(self._header), body)
        self._pieces = (piece for piece in map(self._without_filler, rows) if len(piece.lines))
        self._ahead: deque[Rows] = deque()

        first = self._ahead[0] if self._look_ahead() else None
        names = column_names(self._header, _texts(first.table[0][:_LEAST_LINES]) if first else [], config)
        self._places = {name: place for place, name in enumerate(names) if name}
        self.field_map = FieldMap(list(self._places), config)
        for role in ROLES:
            if role in self.field_map.absent or is_key(config.path(role)):
                listing = self.field_map.listing
                raise Refused("missing_field", f"there is no column {excerpt(config.path(role))}; {listing}")

        self._assembler = Assembler(stream, config)
        if first and config.time_format is None and (time := self.field_map.roles["time"]):
            self._assembler.time_format = self._infer_time_format(self._places[time])
        self._is_first_piece = True
        self._decimal_is_known = config.decimal is not None
        self._texts = TextCells(config.decimal or ".")

    def __iter__(self) -> Iterator[tuple[Decoded, Ints]]:
        while self._ahead or self._look_ahead():
            yield self._read(rows := self._ahead.popleft()), rows.lines

    def _look_ahead(self) -> bool:
        if piece := next(self._pieces, None):
            self._ahead.append(piece)
        return piece is not None

    def _without_filler(self, rows: Rows) -> Rows:
        """Blank rows, rules of dashes, and the header again where files were joined end to end."""
        blanks = headers = np.arange(len(rows.lines))
        for column, name in zip(rows.table.columns, self._header, strict=True):
            if len(blanks):
                cells = pc.utf8_trim(column.take(to_arrow(blanks)), _FILLER)
                blanks = blanks[to_numpy(pc.binary_length(cells), np.int32, 0) == 0]
            if len(headers):
                headers = headers[to_numpy(pc.binary_length(column), np.int32, 0)[headers] == len(name.encode())]
                cells = _coded(column.take(to_arrow(headers)))
                headers = headers[cells.lookup([text == name for text in cells.values], True, bool)]
        is_too_wide = [rows.ragged.get(line, 0) > len(self._header) for line in rows.lines[blanks].tolist()]
        filler = np.union1d(blanks[~np.array(is_too_wide, bool)], headers)
        return rows.only(np.delete(np.arange(len(rows.lines)), filler)) if len(filler) else rows

    def _infer_time_format(self, place: int) -> str | None:
        """01/02/2024 reads both ways, so look on for a day past the 12th."""
        while True:
            texts = _coded(self._ahead[-1].table[place]).values
            time_format = infer_time_format(texts)
            is_far = sum(len(piece.lines) for piece in self._ahead) >= _DATE_LOOK_AHEAD
            if time_format or is_far or not any(map(is_ambiguous_date, texts)) or not self._look_ahead():
                return time_format

    def _read(self, rows: Rows) -> Decoded:
        refusals = {row: Refusal("bad_row", reason) for row, reason in self._screen(rows).items()}
        sound = np.delete(np.arange(len(rows.lines)), list(refusals))
        table, count = rows.only(sound).table if refusals else rows.table, len(sound)
        columns = {name: table[self._places[source]] for source, name in self.field_map.features.items()}
        if not self._decimal_is_known:
            self._infer_decimal([column for name, column in columns.items() if name not in self.field_map.categories])

        numbers, others = np.zeros((len(columns), count)), dict[int, Coded[Any]]()
        for place, (name, column) in enumerate(columns.items()):
            is_category = name in self.field_map.categories
            if not is_category and (plain := self._plain_numbers(column)) is not None:
                numbers[place] = plain
            else:
                texts = _coded(column)
                read = read_category if is_category else self._texts.__getitem__
                others[place] = Coded(texts.codes, list(map(read, texts.values)))
        numbers[np.isinf(numbers)] = math.nan
        cells = cells_of_table(list(columns), np.ascontiguousarray(numbers.T), others)

        id, *roles = self.field_map.roles.values()
        none: Coded[str] = Coded(np.full(count, -1), [])
        streams, times, labels = (_coded(table[self._places[name]]) if name else none for name in roles)
        spellings = labels.recoded([read_label(text, self._texts.decimal) for text in labels.values])
        ids = _texts(table[self._places[id]]) if id else [""] * count
        batch, refused = self._assembler.assemble(Fields(ids, streams, times, spellings, cells, bool(columns), False))
        batch, kept = without(batch, refused)
        return Decoded(batch, sound[kept], refusals | {int(sound[row]): why for row, why in refused.items()})

    def _screen(self, rows: Rows) -> dict[int, str]:
        """The rows that hold no event, and why."""
        width, last = len(self._header), len(rows.lines) - 1
        ragged = np.isin(rows.lines, list(rows.ragged)).nonzero()[0].tolist()
        reasons = {row: f"the row has {rows.ragged[rows.lines[row]]} cells, and the header {width}" for row in ragged}
        if self._is_first_piece and holds_units(rows.cells(0, 1)[0], rows.cells(1, 19)):
            reasons[0] = "the row holds units or a second header, not values"
        self._is_first_piece = False
        if (place := totals_place(cells := rows.cells(last, 1)[0])) is not None:
            is_alone = _texts(rows.table[place][-_LEAST_LINES:]).count(cells[place]) == 1
            if is_alone and not (self._ahead or self._look_ahead()):
                reasons[last] = "the row holds totals, not an event"
        return reasons

    def _plain_numbers(self, column: Any) -> Floats | None:
        """None unless Arrow reads every cell as `read_cell` would, which is then not asked about each."""
        if self._texts.decimal == ",":
            if _holds(column, b".") or pc.any(pc.match_substring_regex(column, r",(\D|$)")).as_py():
                return None
            column = pc.replace_substring(column, ",", ".")
        if _holds(column, b"NA"):
            column = pc.replace_substring_regex(column, "^NA$", "nan")
        with suppress(pa.ArrowInvalid):
            column[:_PROBE_ROWS].cast(pa.float64())  # a cast that fails still goes through every cell
            if to_numpy(pc.binary_length(column), np.int32, 0).max(initial=0) <= LONGEST_NUMBER:
                numbers: Floats = to_numpy(column.cast(pa.float64()), np.float64, math.nan)
                return numbers
        return None

    def _infer_decimal(self, columns: list[Any]) -> None:
        """Numbers such as 3,5 or 0.25 show the file's decimal mark, which then settles 1,234 and 1.234."""
        marked = [column for column in columns if _holds(column, b",") or _holds(column, b".")]
        share = _DECIMAL_SAMPLE // max(len(marked), 1) + 1
        samples = (pc.unique(each.filter(pc.match_substring_regex(each, "[.,]")))[:share] for each in marked)
        marks = {text: decimal_marks(text) for sample in samples for text in _texts(sample)}
        votes = Counter(marks.values())
        if votes["."] or votes[","]:
            self._texts = TextCells("." if votes["."] >= votes[","] else ",")
            self._decimal_is_known = True
        elif self._delimiter != ",":
            for text, mark in marks.items():
                if mark == ".," and ("," in text or self._delimiter == ";"):
                    reason = f"in {excerpt(text)} the mark may set off decimals or thousands; set decimal to . or ,"
                    raise Refused("bad_row", reason)


def _gathered(texts: Iterator[str]) -> Iterator[str]:
    piece = ""
    for text in texts:
        lines = (piece := piece + text).count("\n")
        if lines >= _LEAST_LINES or (len(piece) >= _ENOUGH_TEXT and lines > 2 * HEAD_LINES):
            yield piece
            piece = ""
    if piece:
        yield piece


def _texts(column: Any) -> list[str]:
    return [text or "" for text in column.to_pylist()]


def _coded(column: Any) -> Coded[str]:
    encoded = column.combine_chunks().dictionary_encode()
    return Coded(to_numpy(encoded.indices, np.int32, -1).astype(np.int64), encoded.dictionary.to_pylist())


def _holds(column: Any, text: bytes) -> bool:
    """In some cell, or across two."""
    return any(text in data.to_pybytes() for chunk in column.chunks if (data := chunk.buffers()[2]))
