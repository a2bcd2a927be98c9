"""A moment as people give it in a flag: how long ago, or a time."""

import contextlib
from datetime import UTC, datetime

from driftchain.streams.errors import UserError
from driftchain.streams.spans import parse_duration


def read_moment(flag: str, text: str, now: float) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, now - parse_duration(text.removesuffix("ago")))
    with contextlib.suppress(ValueError):
        # A time with no zone could be the operator's or the server's.
        if (moment := datetime.fromisoformat(text.strip())).tzinfo:
            return min(max(0.0, moment.timestamp()), now)
    raise UserError(
        f"{flag} {text!r} is neither a length of time, as in 1h, nor a time with its zone, as in 2026-03-01T10:15:00Z"
    )


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
