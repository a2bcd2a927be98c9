"""CSV to batches: where its header is, and which rows hold events."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Final

import numpy as np
import pyarrow.compute as pc

from driftchain.streams.batch import Ints
from driftchain.streams.decode.assembly import without
from driftchain.streams.decode.decoder import Decoded
from driftchain.streams.decode.times import infer_time_format, is_ambiguous_date
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import Refusal
from driftchain.streams.files.columns import ColumnReader, coded_column, texts_of
from driftchain.streams.files.csv_rows import CsvParser, Rows, to_arrow, to_numpy
from driftchain.streams.files.table_header import (
    HEAD_LINES,
    column_names,
    find_header,
    holds_units,
    refuse_spaced_columns,
    sniff_delimiter,
    totals_place,
)

# A pipe's text is gathered into pieces of this many lines, or characters if that comes first.
_LEAST_LINES, _ENOUGH_TEXT = 2048, 1 << 20
_DATE_LOOK_AHEAD: Final = 65_536  # rows
_FILLER: Final = " \t\xa0-"


class CsvTable:
    """Iterates over `(decoded rows, each row's line)`. A fault of the whole file raises `Refused`."""

    def __init__(self, texts: Iterator[str], stream: str, config: TopicConfig, delimiter: str | None) -> None:
        pieces = _gathered(texts)
        *head, rest = next(pieces).split("\n", HEAD_LINES)
        head = [f"{line}\n" for line in head]
        above, header = find_header(head, config)
        self._delimiter = delimiter or sniff_delimiter(header)
        parser, body = CsvParser(self._delimiter), above + header.count("\n")
        self._header = parser.header(header, above + 1)
        if len(self._header) == 1 and not delimiter:
            refuse_spaced_columns(header, head[body:])
        rows = parser.rows(filter(None, chain(["".join(head[body:]) + rest], pieces)), len(self._header), body)
        self._pieces = (piece for piece in map(self._without_filler, rows) if len(piece.lines))
        self._ahead: deque[Rows] = deque()

        first = self._ahead[0] if self._look_ahead() else None
        names = column_names(self._header, texts_of(first.table[0][:_LEAST_LINES]) if first else [], config)
        self.columns = ColumnReader(names, stream, config, self._delimiter)
        if first and config.time_format is None and (time := self.columns.field_map.roles["time"]):
            self.columns.assembler.time_format = self._infer_time_format(self.columns.places[time])
        self._is_first_piece = True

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
                cells = coded_column(column.take(to_arrow(headers)))
                headers = headers[cells.lookup([text == name for text in cells.values], True, bool)]
        is_too_wide = [rows.ragged.get(line, 0) > len(self._header) for line in rows.lines[blanks].tolist()]
        filler = np.union1d(blanks[~np.array(is_too_wide, bool)], headers)
        return rows.only(np.delete(np.arange(len(rows.lines)), filler)) if len(filler) else rows

    def _infer_time_format(self, place: int) -> str | None:
        """01/02/2024 reads both ways, so look on for a day past the 12th."""
        while True:
            texts = coded_column(self._ahead[-1].table[place]).values
            time_format = infer_time_format(texts)
            is_far = sum(len(piece.lines) for piece in self._ahead) >= _DATE_LOOK_AHEAD
            if time_format or is_far or not any(map(is_ambiguous_date, texts)) or not self._look_ahead():
                return time_format

    def _read(self, rows: Rows) -> Decoded:
        refusals = {row: Refusal("bad_row", reason) for row, reason in self._screen(rows).items()}
        sound = np.delete(np.arange(len(rows.lines)), list(refusals))
        batch, refused = self.columns.read(rows.only(sound).table if refusals else rows.table)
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
            is_alone = texts_of(rows.table[place][-_LEAST_LINES:]).count(cells[place]) == 1
            if is_alone and not (self._ahead or self._look_ahead()):
                reasons[last] = "the row holds totals, not an event"
        return reasons


def _gathered(texts: Iterator[str]) -> Iterator[str]:
    piece = ""
    for text in texts:
        lines = (piece := piece + text).count("\n")
        if lines >= _LEAST_LINES or (len(piece) >= _ENOUGH_TEXT and lines > 2 * HEAD_LINES):
            yield piece
            piece = ""
    if piece:
        yield piece
