"""What a piece of text stands for: a number, a category, a label or nothing. Files and topics share these rules."""

import math
import re
from typing import Final

from driftchain.streams.decode.units import CURRENCIES, split_unit
from driftchain.streams.event import Cell, Label
from driftchain.streams.spelling import plain

# "None" and "-" are missing as features, but real classes have those names.
_NO_LABEL: Final = frozenset(("", "na", "n/a", "nan", "null", "<na>", "#n/a", "\\n", "?"))
_MISSING: Final = _NO_LABEL | {
    *("none", "nil", "nat", "n.a.", "-", "--", "–", "—", ".", "-nan"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")),
}
_TRUTH: Final = {"true": True, "false": False}
_TO_ASCII: Final = str.maketrans("−０１２３４５６７８９．，－", "-0123456789.,-")
_CACHE_SIZE: Final = 20_000
LONGEST_NUMBER: Final = 64  # in characters

_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_DRESSED = re.compile(
    r"(\()?([+-])?(?:[$€£¥₹]\s?)?([+-])?([\d.,][\d.,'’\s]*?(?:[eE][+-]?\d+)?)"
    r"(-)?\s?([$€£¥₹%])?(?(1)\))"
)
_WITH_MARK: Final = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{2,3}})*[{other}'’\s]\d{{3}})(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)


def read_number(text: str, decimal: str) -> float | None:
    """The number in `41.5`, `1.234,5`, `$1,200`, `12%` or `4.5-`. `decimal` settles what reads either way."""
    if _PLAIN.fullmatch(text) and (decimal == "." or not _EITHER_WAY.fullmatch(text.lstrip("+-"))):
        return float(text)
    if not (parts := _DRESSED.fullmatch(text.translate(_TO_ASCII))):
        return None
    bracket, sign, inner_sign, digits, last_sign, unit = parts.groups()
    for mark in ".," if decimal == "." else ",.":
        # 192.168.100.200 is an address unless the file is known to group its digits with points.
        if _WITH_MARK[mark].fullmatch(digits) and (mark in (decimal, ".") or "," in digits):
            bare = re.sub(rf"[^\deE+{mark}-]", "", digits).replace(",", ".")
            number = float(bare) / (100 if unit == "%" else 1)
            return -number if bracket or "-" in (sign, inner_sign, last_sign) else number
    return None


def decimal_marks(text: str) -> str:
    """The decimal marks that make a number of this text: both for `1,234`, and none for text with no mark."""
    if len(text) > LONGEST_NUMBER:
        return ""
    amount, *_ = split_unit(text := plain(text, "NFC")) or [text]
    if not (parts := _DRESSED.fullmatch(amount.translate(_TO_ASCII))):
        return ""
    digits = parts[4]
    if _EITHER_WAY.fullmatch(digits):
        return ".,"
    return next((mark for mark in ".," if mark in digits and _WITH_MARK[mark].fullmatch(digits)), "")


def read_cell(text: str, decimal: str = ".") -> Cell:
    # The other form would make a number of 10².
    if len(text := plain(text, "NFC")) > LONGEST_NUMBER:
        return plain(text)
    folded = text.casefold()
    if folded in _MISSING:
        return None
    if folded in _TRUTH:
        return float(_TRUTH[folded])
    number = read_number(text, decimal)
    if number is None and (parts := split_unit(text)) and (amount := read_number(parts[0], decimal)) is not None:
        number = amount * parts[2]
    return plain(text) if number is None else number if math.isfinite(number) else None


def read_category(value: Cell) -> Cell:
    """A code as text that spells no number, so that it stays a category when it is written out and read again."""
    if value is None:
        return None
    if not isinstance(value, str):
        return f"#{int(value) if value == int(value) else value}"
    cell = read_cell(value)
    if not isinstance(cell, float):
        return cell
    code = plain(value)
    return "#" + (re.sub(r"[.,]0$", "", code) if code.casefold() not in _TRUTH else str(int(cell)))


def read_label(text: str, decimal: str = ".") -> Label | None:
    """A table has no types, so its `1` is answered with the number 1."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})[.,]\d+", text, re.ASCII):
        return read_number(text, decimal)
    return _TRUTH.get(text, text)


def is_no_label(text: str) -> bool:
    return plain(text).casefold() in _NO_LABEL


class TextCells(dict[str, Cell]):
    """`read_cell` as a bounded table, since most texts come again."""

    def __init__(self, decimal: str) -> None:
        self.decimal = decimal
        self.currencies: set[str] = set()

    def __missing__(self, text: str) -> Cell:
        cell = read_cell(text, self.decimal)
        if (
            type(cell) is float
            and not (text[:1].isdigit() and text[-1:].isdigit())
            and (parts := split_unit(plain(text)))
        ):
            self.currencies |= CURRENCIES & {parts[1]}
        if len(self) >= _CACHE_SIZE:
            self.clear()
        if len(text) <= LONGEST_NUMBER:
            self[text] = cell
        return cell

    @property
    def notices(self) -> list[str]:
        if len(self.currencies) < 2:
            return []
        return [
            f"amounts in {' and '.join(sorted(self.currencies)[:2])} are read alike; send the currency as a field too"
        ]
