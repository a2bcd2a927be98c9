"""Event times as drift messages spell them."""

import math
from datetime import datetime

from msgspec import to_builtins

from driftchain.streams.decode.times import write_time


def iso(time: float | None) -> str | None:
    """As in a prediction."""
    text: str | None = to_builtins(write_time(None if time is None or math.isnan(time) else float(time)))
    return text


def seconds_of(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else math.nan
