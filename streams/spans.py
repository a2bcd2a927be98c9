"""Lengths of time as people write them: `90s`, `1h`, `1h30m`, `7 days`."""

import re

_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}
_PART = r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*"


def parse_duration(text: str) -> float:
    """Seconds in `text`, which must name its unit."""
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    # A capital M means months as often as minutes.
    if not parts or any(unit == "M" or unit.lower() not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a length of time; write a number and one of ms, s, m, h, d, w, as in 90s")
    return sum(float(amount) * _SECONDS[unit.lower()] for amount, unit in parts)


def parse_span(span: str | int) -> tuple[int | None, float | None]:
    """A count (a bare number) or a duration, as `(count, None)` or `(None, seconds)`."""
    text = str(span).strip()
    return (int(text), None) if text.isdecimal() else (None, parse_duration(text))
