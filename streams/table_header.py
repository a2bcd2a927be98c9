"""What surrounds a CSV file's rows: title lines, the header and its delimiter, units and totals."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import Final

from driftchain.streams.cells import read_cell
from driftchain.streams.layout import fold_name
from driftchain.streams.refusals import Refused, excerpt
from driftchain.streams.topics import ROLES, TopicConfig

HEAD_LINES: Final = 30
# In order of preference: a name is more likely to hold a comma than a tab.
_DELIMITERS: Final = "\t;|,"
_QUOTED = re.compile(r'"[^"]*"')


def find_header(lines: Sequence[str], config: TopicConfig) -> int:
    """The first line that is about as wide as the table. Of such lines, one that names a mapped column wins."""
    wanted = {fold_name(config.path(role)) for role in ROLES} - {""}
    cells = [[cell.strip(' "\r\n') for cell in re.split(f"[{_DELIMITERS}]", line)] for line in lines]
    filled = [sum(map(bool, row)) for row in cells]
    named = [len(wanted.intersection(map(fold_name, row))) for row in cells]
    if max(named) > 0:
        return max(range(len(lines)), key=lambda line: (named[line], filled[line]))
    # Decimal commas can double a row's count.
    least = max(min(2, max(filled)), sorted(filled)[len(filled) // 2] / 2)
    return next(line for line, count in enumerate(filled) if count >= least)


def sniff_delimiter(header: str) -> str:
    """Only the header is sniffed: in the rows, decimal commas look as regular as any delimiter."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(_QUOTED.sub("x", header).replace("'", "").replace('"', ""), _DELIMITERS).delimiter
    except csv.Error:
        return ","


def column_names(header: Sequence[str], rows: Sequence[Sequence[str]], config: TopicConfig) -> list[str]:
    """The trimmed names, with "" for a column that only numbers the rows or has no name."""
    names = [" ".join(name.replace("\ufeff", "").split()) for name in header]
    names[0] = re.sub(r"^#\s*(?=\w)", "", names[0]) if fold_name(names[0].lstrip("# ")) in ROLES else names[0]
    names = ["" if re.fullmatch(r"Unnamed: \d+(\.\d+)?|\.\.\.1", name) else name for name in names]
    wanted = {fold_name(config.path(role)) for role in ROLES} - {""}
    is_mapped = wanted.intersection(map(fold_name, names))
    if not is_mapped and any(re.fullmatch(r"-?\d+[.,]\d+|\d{4}-\d\d-\d\dT.*", name) for name in names):
        raise Refused("bad_row", "the first row holds values; add a header that names the columns")
    if _counts_rows(names[0], [row[0].strip() for row in rows]) and fold_name(names[0]) not in wanted:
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


def holds_totals(last: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    place, word = next(((place, cell) for place, cell in enumerate(last) if cell.strip()), (0, ""))
    is_total = word.strip(" :").casefold() in ("total", "totals", "grand total", "sum", "summe", "gesamt")
    return is_total and all(row[place] != word for row in others)


def _counts_rows(name: str, cells: list[str]) -> bool:
    if fold_name(name).strip("_.") not in ("index", "idx", "row", "rownames", "row_number", "#", "no", "nr", "level_0"):
        return False
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 19]
    return len(numbers) == len(cells) and numbers == sorted(set(numbers))
