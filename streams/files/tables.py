"""CSV rows to events, a block at a time, so that each column is converted by one call."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any, Final

import msgspec

from driftchain.streams.decode.assembly import Assembler
from driftchain.streams.decode.cells import TextCells, decimal_marks, read_category, read_label
from driftchain.streams.decode.field_map import Layout
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import infer_time_format, is_ambiguous_date
from driftchain.streams.decode.topics import ROLES, TopicConfig, is_key
from driftchain.streams.event import Cell, Event, Refusal
from driftchain.streams.files.table_header import (
    HEAD_LINES,
    column_names,
    find_header,
    holds_totals,
    holds_units,
    sniff_delimiter,
)

_BLOCK_CELLS: Final = 32_768
_BLOCK_ROWS: Final = 2048
_DATE_LOOK_AHEAD: Final = 32  # blocks
_DECIMAL_SAMPLE: Final = 4000  # cells of each block
_FILLER: Final = " \t\xa0-"
_NULLS: Final = {"": "null", "NA": "null", "NaN": "null", "nan": "null"}
_decode_numbers = msgspec.json.Decoder(list[float | None]).decode

Row = tuple[list[str], int]  # the cells, and the line they end on


class Table:
    """Iterates over `(line, event or refusal)`. A fault of the whole file raises `Refused`."""

    def __init__(self, lines: Iterator[str], stream: str, config: TopicConfig, delimiter: str | None) -> None:
        head = list(islice(lines, HEAD_LINES))
        self._skipped, header = find_header(head, config)
        self._delimiter = delimiter or sniff_delimiter(header)
        self._reader = csv.reader(
            chain(head[self._skipped :], lines), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        self._rows: Iterator[Row] = zip(self._reader, map(attrgetter("line_num"), repeat(self._reader)), strict=False)
        self._header = self._take(1)[0][0]
        self._block_rows = max(16, min(_BLOCK_ROWS, _BLOCK_CELLS // len(self._header)))
        self._ahead = [self._take(self._block_rows)]

        self._names = column_names(self._header, [row for row, _ in self._ahead[0] if any(row)], config)
        self._places = {name: place for place, name in enumerate(self._names) if name}
        self.layout = Layout(list(self._places), config)
        for role in ROLES:
            if role in self.layout.absent or is_key(config.path(role)):
                raise Refused(
                    "missing_field", f"there is no column {excerpt(config.path(role))}; {self.layout.listing}"
                )

        self._assembler = Assembler(stream, config)
        if config.time_format is None and (time := self.layout.roles["time"]):
            self._assembler.time_format = self._infer_time_format(self._places[time])
        self._is_first_block = True
        self._decimal_is_known = config.decimal is not None
        self._texts = TextCells(config.decimal or ".")

    def __iter__(self) -> Iterator[tuple[int, Event | Refusal]]:
        while block := (self._ahead.pop(0) if self._ahead else self._take(self._block_rows)):
            yield from self._read_block(block)

    def _take(self, count: int) -> list[Row]:
        rows: list[Row] = []
        try:
            rows.extend(islice(self._rows, count))
        except csv.Error as error:
            line = self._skipped + (rows[-1][1] + 1 if rows else self._reader.line_num)
            raise Refused("bad_row", f"near line {line}: a quote is not closed, or a cell is huge ({error})") from None
        return rows

    def _infer_time_format(self, place: int) -> str | None:
        """01/02/2024 reads both ways, so look on for a day past the 12th."""
        while True:
            texts = [row[place] for row, _ in self._ahead[-1] if len(row) > place]
            time_format = infer_time_format(texts)
            if time_format or len(self._ahead) == _DATE_LOOK_AHEAD or not any(map(is_ambiguous_date, texts)):
                return time_format
            self._ahead.append(self._take(self._block_rows))

    def _read_block(self, block: list[Row]) -> Iterator[tuple[int, Event | Refusal]]:
        # Files that were joined end to end repeat their header.
        block = [(row, line) for row, line in block if row != self._header and not _is_blank(row)]
        if not block:
            return
        refusals = self._screen(block)
        rows, lines = zip(*block, strict=True)
        columns = list(zip(*rows, strict=True))
        cells = {name: columns[self._places[source]] for source, name in self.layout.features.items()}
        if not self._decimal_is_known:
            self._infer_decimal([column for name, column in cells.items() if name not in self.layout.categories])

        read = [self._read_column(name, column) for name, column in cells.items()]
        features = map(dict, map(zip, repeat(list(cells)), zip(*read, strict=True) if read else repeat(())))
        mapped: list[Any] = [columns[self._places[name]] if name else None for name in self.layout.roles.values()]
        if mapped[-1]:
            labels = {text: read_label(text, self._texts.decimal) for text in set(mapped[-1])}
            mapped[-1] = map(labels.__getitem__, mapped[-1])
        assemble, has_features = self._assembler.event, bool(cells)
        fields = (column or repeat(None) for column in mapped)
        for line, id, stream, time, label, row_features in zip(lines, *fields, features, strict=False):
            try:
                event = refusals.get(line) or assemble(id, stream, time, label, row_features, has_features, False)
            except Refused as refused:
                event = refused.refusal
            yield self._skipped + line, event

    def _screen(self, block: list[Row]) -> dict[int, Refusal]:
        """Bring every row to the header's width, and empty those that hold no event, saying why by line."""
        width = len(self._header)
        reasons = {}
        for row, line in block:
            if len(row) != width:
                # Some programs leave off a row's empty cells at the end, and others add some.
                if any(map(str.strip, row[width:])) or 2 * len(row) <= width:
                    reasons[line] = f"the row has {len(row)} cells, and the header {width}"
                row[:] = (row + [""] * width)[:width]
        if self._is_first_block and holds_units(block[0][0], [row for row, _ in block[1:20]]):
            reasons[block[0][1]] = "the row holds units or a second header, not values"
        self._is_first_block = False
        if holds_totals(block[-1][0], [row for row, _ in block[:-1]]):
            self._ahead = self._ahead or [self._take(self._block_rows)]
            if not any(any(row) for row, _ in self._ahead[0]):
                reasons[block[-1][1]] = "the row holds totals, not an event"
        for row, line in block if reasons else ():
            if line in reasons:
                row[:] = [""] * width
        return {line: Refusal("bad_row", reason) for line, reason in reasons.items()}

    def _read_column(self, name: str, column: Sequence[str]) -> Sequence[Cell]:
        if name in self.layout.categories:
            return list(map({text: read_category(text) for text in set(column)}.__getitem__, column))
        # A column of plain numbers is a JSON array but for its brackets, and msgspec parses that fastest.
        text = ";".join(column)
        if ";;" in f";{text};" or "N" in text or "n" in text:
            text = ";".join(map(_NULLS.get, column, column))
        if ("," if self._texts.decimal == "." else ".") not in text:
            try:
                numbers = _decode_numbers(f"[{text.replace(',', '.').replace(';', ',')}]")
                if len(numbers) == len(column):
                    return numbers
            except ValueError:
                pass
        return list(map(self._texts.__getitem__, column))

    def _infer_decimal(self, columns: list[Sequence[str]]) -> None:
        """Numbers such as 3,5 or 0.25 show the file's decimal mark, which then settles 1,234 and 1.234."""
        marked = [column for column in columns if "," in (text := "".join(column)) or "." in text]
        texts = dict.fromkeys(chain.from_iterable(zip(*marked, strict=True)))
        marks = {text: decimal_marks(text) for text in islice(texts, _DECIMAL_SAMPLE)}
        votes = Counter(marks.values())
        if votes["."] or votes[","]:
            self._texts = TextCells("." if votes["."] >= votes[","] else ",")
            self._decimal_is_known = True
        elif self._delimiter != ",":
            for text, mark in marks.items():
                if mark == ".," and ("," in text or self._delimiter == ";"):
                    reason = f"in {excerpt(text)} the mark may set off decimals or thousands; set decimal to . or ,"
                    raise Refused("bad_row", reason)


def _is_blank(row: list[str]) -> bool:
    """Empty, or a rule of dashes."""
    return not row or not (row[0].strip(_FILLER) or "".join(row).strip(_FILLER))
