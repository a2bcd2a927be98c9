"""Why the wire format turns a record away, and the limits past which it does."""

from typing import Final, Literal, get_args

from driftchain.streams.event import Refusal

MAX_RECORD_BYTES: Final = 4 * 1024 * 1024
MAX_ELEMENTS: Final = 50_000
MAX_FIELDS: Final = 10_000
MAX_KEPT_BYTES: Final = 64 * 1024
MAX_DEPTH: Final = 16
MAX_NAME_LENGTH: Final = 256  # of a field name, an id, a stream or a label

Code = Literal[
    "empty",
    "binary",
    "bad_json",
    "bad_row",
    "too_large",
    "bad_field",
    "missing_field",
    "bad_time",
    "ambiguous_time",
    "unknown_schema",
    "bad_schema",
    "bad_record",
]
# Records that hold neither an event nor a label. They travel as refusals do, and are counted but not rejected.
Skip = Literal["tombstone", "delete", "update", "other"]
SKIPS: Final = frozenset(get_args(Skip))


class Refused(Exception):
    """Carries a refusal out of the code that reads one record."""

    def __init__(self, code: Code | Skip, reason: str = "") -> None:
        super().__init__(reason)
        self.refusal = Refusal(code, reason)


def excerpt(text: object) -> str:
    """Users' text for a one-line message: quoted, escaped and short."""
    whole = str(text)
    return repr(whole if len(whole) <= 40 else whole[:40] + "…")
