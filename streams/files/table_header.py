"""What surrounds a CSV file's rows: title lines, the header and its delimiter, units and totals."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from driftchain.streams.decode.cells import read_cell
from driftchain.streams.decode.field_map import fold_name
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.topics import ROLES, TopicConfig
from driftchain.streams.spelling import plain

HEAD_LINES: Final = 30
# In order of preference: a name is more likely to hold a comma than a tab.
_DELIMITERS: Final = "\t;|,"
_QUOTED = re.compile(r'"[^"]*"')


def find_header(lines: Sequence[str], config: TopicConfig) -> tuple[int, str]:
    """How many lines stand above the header, and the header itself.

    It is the line that names the most mapped columns, or else the first of the widest. A line with numbers in it is
    taken for a row of values, unless it is clearly wider than all above it.
    """
    wanted = _wanted_names(config)
    best, widest = (-1, -1, 0, ""), -2
    for above, line in _whole_lines(lines):
        masked = _QUOTED.sub(lambda quoted: re.sub(f'[{_DELIMITERS}"]', " ", quoted[0]), line)
        cells = [cell.strip() for cell in re.split(f"[{_DELIMITERS}]", masked)]
        width = max(sum(bool(cell.strip()) for cell in masked.split(delimiter)) for delimiter in _DELIMITERS)
        width += width > 1 and not cells[0]  # an index column has no name
        named = len(wanted.intersection(map(fold_name, cells)))
        is_candidate = width > widest + (not named) or not any(re.match(r"-?\d", cell) for cell in cells)
        if is_candidate and (named, width) > best[:2]:
            best = named, width, above, line
        widest = max(widest, width) if width else widest
    return best[2:]


def _whole_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """A spreadsheet keeps the line breaks of a wrapped name, inside quotes."""
    start = 0
    for end in range(1, len(lines) + 1):
        text = "".join(lines[start:end])
        if end == len(lines) or not re.search(f'(^|[{_DELIMITERS}])"[^"]*\\Z', _QUOTED.sub("x", text)):
            yield start, text
            start = end


def _wanted_names(config: TopicConfig) -> set[str]:
    return {fold_name(config.path(role)) for role in ROLES} - {""}


def sniff_delimiter(header: str) -> str:
    """Only the header is sniffed: in the rows, decimal commas look as regular as any delimiter."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(_QUOTED.sub("x", header).replace("'", "").replace('"', ""), _DELIMITERS).delimiter
    except csv.Error:
        return ","


def refuse_spaced_columns(header: str, rows: Sequence[str]) -> None:
    """Names hold spaces too often for those to be sniffed."""
    counts = {len(_QUOTED.sub("x", line).split()) for line in (header, *rows) if line.strip()}
    if len(counts) == 1 and min(counts) > 1 and any(map(str.strip, rows)):
        raise Refused("bad_row", 'it has one column; if spaces set the columns apart, pass --delimiter " "')


def column_names(header: Sequence[str], first_column: Sequence[str], config: TopicConfig) -> list[str]:
    """The trimmed names, with "" for a column that only numbers the rows or has no name."""
    names = [plain(name, "NFC") for name in header]
    names[0] = re.sub(r"^#\s*(?=\w)", "", names[0]) if fold_name(names[0].lstrip("# ")) in ROLES else names[0]
    names = ["" if re.fullmatch(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1", name) else name for name in names]
    wanted = _wanted_names(config)
    is_mapped = wanted.intersection(map(fold_name, names))
    if not is_mapped and any(re.fullmatch(r"-?\d+[.,]\d+|\d{4}-\d\d-\d\dT.*", name) for name in names):
        raise Refused("bad_row", "the first row holds values; add a header that names the columns")
    if _counts_rows(names[0], [cell.strip() for cell in first_column]) and fold_name(names[0]) not in wanted:
        names[0] = ""
    for name, count in Counter(fold_name(name) if fold_name(name) in wanted else name for name in names).items():
        if name and count > 1:
            raise Refused("bad_row", f"{count} columns are named {excerpt(name)}; give each its own name")
    return names


def holds_units(first: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """The first row has no number, and has text above a column of numbers."""
    cells = list(map(read_cell, first))
    if len(others) < 3 or any(isinstance(cell, float) for cell in cells):
        return False
    below = ({type(read_cell(row[place])) for row in others} for place, cell in enumerate(cells) if cell)
    return any(float in kinds and str not in kinds for kinds in below)


def totals_place(row: Sequence[str]) -> int | None:
    """Of the row's first filled cell, if that is a word for totals."""
    place, word = next(((place, cell) for place, cell in enumerate(row) if cell.strip()), (0, ""))
    is_total = word.strip(" :").casefold() in ("total", "totals", "grand total", "sum", "summe", "gesamt")
    return place if is_total else None


def _counts_rows(name: str, cells: list[str]) -> bool:
    if fold_name(name).strip("_.") not in ("index", "idx", "row", "rownames", "row_number", "#", "no", "nr", "level_0"):
        return False
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 19]
    return len(numbers) == len(cells) and numbers == sorted(set(numbers))
