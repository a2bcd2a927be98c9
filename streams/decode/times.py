"""Event times as producers and spreadsheets spell them. A time without a zone is UTC."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

from dateutil import parser

from driftchain.streams.decode.refusals import Refused, excerpt

DAY_FIRST: Final = "day-first"
MONTH_FIRST: Final = "month-first"
_UNITS_PER_SECOND: Final = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EXCEL_1970: Final = 25_569
_EXCEL_2100: Final = 73_051
# A day inside the years 1 to 9999, so that every accepted time can be written out again.
EARLIEST: Final = -62_135_510_400.0
LATEST: Final = 253_402_214_400.0
_ZONE_HOURS: Final = {
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11},
}

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6})?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)[T,]? ?(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)[T,]? ?(.*)")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# Java adds `[Europe/Paris]`, JavaScript `(Central European Time)` and Go `CET`, each after the offset.
_ZONE_NOTE = re.compile(r"\[[\w/+-]+\]$| \([\w ]+\)$|(?<=[+-]\d{4}) [A-Z]+$")
_GMT_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")


def check_time_format(time_format: str) -> None:
    if time_format in (DAY_FIRST, MONTH_FIRST, "excel", *_UNITS_PER_SECOND):
        return
    with suppress(ValueError, re.error):
        if datetime.strptime(datetime(2024, 1, 2, tzinfo=UTC).strftime(time_format), time_format).year == 2024:
            return
    raise ValueError("use day-first, month-first, s, ms, us, ns, excel, or a strptime pattern with a year in it")


def read_time(value: object, time_format: str | None = None) -> float | None:
    """Seconds since 1970, or None for an empty field."""
    if isinstance(value, str):
        # Nearly all times are ISO 8601 with a zone; the check on the length keeps digit strings off this path.
        if len(value) >= 20:
            try:
                moment = datetime.fromisoformat(value)
                if moment.tzinfo is not None and 1 < moment.year < 9999:
                    return moment.timestamp()
            except ValueError:
                pass
        return _read_text(value[:100], time_format)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _unreadable(value)
    if time_format and "%" in time_format:
        return _read_text(str(value), time_format)
    return _in_range(_read_number(value, time_format), value)


def write_time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def infer_time_format(texts: Iterable[str]) -> str | None:
    """The format that a column of times proves, where one value alone could be read in two ways."""
    numbers: list[float] = []
    for text in map(str.strip, texts):
        if date := _YEAR_LAST.fullmatch(text):
            if order := _date_order(date):
                return order
        elif _NUMBER.fullmatch(text):
            numbers.append(float(text.replace(",", ".")))
        elif text and not numbers:
            return None
    if numbers and all(_EXCEL_1970 <= number < _EXCEL_2100 for number in numbers):
        raise Refused(
            "ambiguous_time",
            f"the time {numbers[0]:g} may be a spreadsheet's day number or seconds; set time_format to excel or s",
        )
    # Seconds from some start pass through values that look like 20240131.
    return "s" if numbers and all(n < 1e9 for n in numbers) and not any(map(_compact_date, numbers)) else None


def is_ambiguous_date(text: str) -> bool:
    date = _YEAR_LAST.fullmatch(text.strip())
    return date is not None and _date_order(date) is None


@lru_cache(maxsize=4096)
def _read_text(text: str, time_format: str | None) -> float | None:
    text = " ".join(text.split())
    if text.casefold() in ("", "na", "n/a", "nan", "nat", "null", "none", "#n/a", "\\n"):
        return None
    try:
        if time_format and "%" in time_format:
            return _in_range(_seconds(datetime.strptime(text, time_format)), text)
        if _NUMBER.fullmatch(text):
            return _in_range(_read_number(float(text.replace(",", ".")), time_format), text)
        return _in_range(_seconds(_read_date(text, time_format)), text)
    except ValueError, ArithmeticError:
        raise _unreadable(text) from None


def _read_number(number: float, time_format: str | None) -> float:
    if not abs(number) < 1e21:
        raise _unreadable(number)
    if time_format == "excel":
        return round((number - _EXCEL_1970) * 86_400.0, 3)
    if time_format in _UNITS_PER_SECOND:
        return number / _UNITS_PER_SECOND[time_format]
    if date := _compact_date(number):
        return _seconds(date)
    # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    size = abs(number)
    return number / (1.0 if size < 1e11 else 1e3 if size < 1e14 else 1e6 if size < 1e17 else 1e9)


def _compact_date(number: float) -> datetime | None:
    """20240131, 202401311015 and 20240131101500 are dates; as counts they would lie in the 1970s or after 2500."""
    in_reach = 19e6 <= number < 21e6 or 19e10 <= number < 21e10 or 19e12 <= number < 21e12
    if in_reach and number == int(number) and (parts := _COMPACT.fullmatch(str(int(number)))):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{parts[1]}T{parts[2] or '00'}")
    return None


def _read_date(text: str, time_format: str | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # dateutil would take GMT+0100 for an hour behind, as POSIX does.
    text = _GMT_BEFORE_OFFSET.sub("", _ZONE_NOTE.sub("", text))
    if date := _YEAR_FIRST.fullmatch(text):
        year, month, day, clock = date.groups()
    elif date := _YEAR_LAST.fullmatch(text):
        order = time_format if time_format in (DAY_FIRST, MONTH_FIRST) else _date_order(date)
        if order is None and date[1] != date[3]:
            raise Refused(
                "ambiguous_time",
                f"the time {excerpt(text)} may have the day or the month first; "
                f"set time_format to {DAY_FIRST} or {MONTH_FIRST}",
            )
        day, month = (date[1], date[3]) if order == DAY_FIRST else (date[3], date[1])
        year, clock = date[4], date[5]
        if len(year) == 2:
            year = ("19" if year >= "69" else "20") + year
    elif re.fullmatch(r"\d{4}-\d\d", text):
        return datetime.fromisoformat(f"{text}-01")
    elif _MONTH_NAME.search(text):
        return _read_words(re.sub(r"(?<=/\d{4}):", " ", text))  # web server logs write 31/Jan/2024:10:15:00
    else:
        raise ValueError(text)
    midnight = datetime(int(year), int(month), int(day))
    with suppress(ValueError):
        return datetime.fromisoformat(f"{midnight.date()} {clock}".strip())
    return _read_words(f"{midnight.date()} {clock}")


def _read_words(text: str) -> datetime:
    # dateutil fills what is absent from a default, so two defaults show whether the year and month were there.
    first: datetime = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone_offset)
    if first != parser.parse(text, default=datetime(2004, 3, 1), tzinfos=_zone_offset):
        raise ValueError(text)
    return first


def _zone_offset(name: str | None, offset: int | None) -> int:
    if offset is None and name is not None and name not in _ZONE_HOURS:
        raise ValueError(name)
    return offset if offset is not None else _ZONE_HOURS.get(name or "", 0) * 3600


def _date_order(date: re.Match[str]) -> str | None:
    if int(date[3]) > 12:
        return MONTH_FIRST
    return DAY_FIRST if int(date[1]) > 12 or date[2] == "." else None


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _in_range(seconds: float, value: object) -> float:
    if not EARLIEST <= seconds <= LATEST:
        raise _unreadable(value)
    return seconds


def _unreadable(value: object) -> Refused:
    return Refused(
        "bad_time",
        f"the time {excerpt(value)} is not a date or a count of seconds since 1970; "
        'set time_format, or name another field as time ("" for none)',
    )
