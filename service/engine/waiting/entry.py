"""What the ledger knows of one event, or of one label that came before its event."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Real
from driftchain.models.compiled import jitable

ANY_STREAM: Final = 0  # the key of a label that names none
NONE: Final = -1
UNKNOWN_CONTENT: Final = -1  # of an event that was stored by a format with no fingerprints
# An entry's state. An event is open until nothing more is expected of it, and is then remembered for a while.
DEAD, OPEN, SETTLED, EARLY_LABEL = range(4)
IN_MEMORY: Final = -2  # in place of a page

STORED_FIELDS: Final = [
    ("number", "i8"),  # counts the entries
    ("id", "i8"),
    ("stream", "i8"),
    ("since", "f8"),  # when its wait began, or NaN
    ("settled_at", "i8"),  # counts the events that were settled before it
    ("content", "i4"),
    ("page", "i4"),  # where its served row is: a page's serial number, IN_MEMORY or NONE
    ("row", "i4"),
    ("label", "i4"),  # the spelling of its newest label
    ("taught", "i4"),  # the spelling of its last lesson, which may have been a guess
    ("delay", "f4"),  # from `since` to its first label
    ("state", "i1"),
    ("is_dated", "?"),  # that label stated its own time
    ("is_scored", "?"),
    ("is_remembered", "?"),  # the entities' memory has its label
    ("is_written", "?"),  # an earlier page has the entry
]
ENTRY = np.dtype([*STORED_FIELDS, ("spare", "?")], align=True)
WHOLE_ENTRY = np.dtype((np.void, ENTRY.itemsize))  # numpy copies named fields one by one

Records = Any  # an array with named fields, which compiled code reads as attributes
Places = NDArray[np.int32]


@jitable
def is_live(entry: Any, tally: Any) -> Real:
    return (entry.state != DEAD) & ((entry.state != SETTLED) | (entry.settled_at >= tally.ids_from))


@jitable
def has_row(entry: Any, tally: Any) -> Real:
    return (entry.state == OPEN) | ((entry.state == SETTLED) & (entry.settled_at >= tally.rows_from))


@jitable
def touch(entries: Records, at: int, tally: Any, changed: Places) -> None:
    """Call for every entry that is changed."""
    if entries[at].is_written:
        changed[tally.changed] = at
        tally.changed += 1
