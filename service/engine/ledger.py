"""What the join knows of each id in each stream: a hash table of entries, and a heap of their deadlines.

An entry may be that of an event that waits, or of a label that came first. Apart from that it remembers the last
event of its id that was learned, so that a repeat or a second label is known for what it is.
"""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Real, grown, room_for
from driftchain.models.compiled import compiled, jitable, whole

ANY_STREAM: Final = 0  # the key of a label that names none
NO_ROW: Final = -1
EARLY_LABEL: Final = -2  # in place of a row
# How an event was settled. A label for one that was assumed is not a second label, but one that came too late.
UNSETTLED, LABELLED, ASSUMED = range(3)
# For an event that was stored by a format with no fingerprints.
UNKNOWN_CONTENT: Final = -1

SAVED_FIELDS: Final = [
    ("id", "i8"),
    ("stream", "i8"),
    ("number", "i8"),  # counts the events that have waited, or the labels that have
    ("deadline", "f8"),
    ("content", "i8"),
    ("settled_content", "i8"),
    ("row", "i4"),
    ("label", "i4"),  # the class that a waiting event will be learned as, or -1; an early label's spelling
    ("settled", "i1"),
    ("is_old", "?"),  # settled in the older of two generations, so that forgetting needs no order
]
ENTRY = np.dtype([*SAVED_FIELDS, ("next", "i4"), ("next_of_id", "i4")], align=True)
DEADLINE = np.dtype([("deadline", "f8"), ("number", "i8"), ("entry", "i8")])
_SIZES = np.dtype([("entries", "i8"), ("deadlines", "i8")])
# The table chains entries in two ways, since many streams may use one id.
_BY_BOTH, _BY_ID = range(2)

Records = Any  # an array with named fields, which compiled code reads as attributes
Heads = NDArray[np.int32]


class Ledger:
    def __init__(self, entries: Records) -> None:
        self._sizes = np.zeros(1, _SIZES)
        self._start(entries, 0)

    @property
    def entries(self) -> Records:
        return self._entries[: self._sizes["entries"][0]]

    @property
    def arrays(self) -> tuple[Records, Heads, Records, Records]:
        """What the functions below take."""
        return self._entries, self._heads, self._deadlines, self._sizes

    def live_entries(self) -> Records:
        entries = self.entries
        return entries.compress((entries["row"] != NO_ROW) | (entries["settled"] != UNSETTLED))

    def make_room(self, records: int) -> None:
        entries, deadlines = self._sizes[0].item()
        if entries + records > len(self._entries):
            self.compact(records)
        elif deadlines + records > len(self._deadlines):
            self.sort_deadlines(records)

    def compact(self, room: int = 0) -> None:
        self._start(self.live_entries(), room)

    def sort_deadlines(self, room: int = 0) -> None:
        """A sorted list is a heap, and this one holds no event that has left."""
        entries = self.entries
        waiting = (entries["row"] >= 0).nonzero()[0]
        waiting = waiting[np.lexsort((entries["number"][waiting], entries["deadline"][waiting]))]
        self._deadlines = np.zeros(2 * len(waiting) + 4 * room, DEADLINE)
        heap, self._sizes["deadlines"] = self._deadlines[: len(waiting)], len(waiting)
        heap["deadline"], heap["number"], heap["entry"] = (
            entries["deadline"][waiting],
            entries["number"][waiting],
            waiting,
        )

    def _start(self, entries: Records, room: int) -> None:
        self._entries = grown(entries, room_for(2 * len(entries) + 4 * room + 1))
        self._heads = np.full((2, 1 << len(self._entries).bit_length()), -1, np.int32)
        self._sizes["entries"] = len(entries)
        _chain_all(self._entries, self._heads, len(entries))
        self.sort_deadlines(room)


@jitable
def _chain(entries: Records, heads: Heads, at: int) -> None:
    entry, last = entries[at], heads.shape[1] - 1
    # The high bits of a key are the better mixed.
    both, of_id = (entry.id + entry.stream) >> 32 & last, entry.id >> 32 & last
    entry.next, entry.next_of_id = heads[_BY_BOTH, both], heads[_BY_ID, of_id]
    heads[_BY_BOTH, both] = heads[_BY_ID, of_id] = at


@compiled
def _chain_all(entries: Records, heads: Heads, count: int) -> None:
    for at in range(count):
        _chain(entries, heads, at)


@jitable
def find(entries: Records, heads: Heads, id: int, stream: int) -> Real:
    """-1 if there is no such entry."""
    at = whole(heads[_BY_BOTH, (id + stream) >> 32 & heads.shape[1] - 1])
    while at >= 0 and (entries[at].id != id or entries[at].stream != stream):
        at = whole(entries[at].next)
    return at


@jitable
def find_or_add(entries: Records, heads: Heads, sizes: Any, id: int, stream: int) -> Real:
    at = find(entries, heads, id, stream)
    if at < 0:
        at, entry = sizes.entries, entries[sizes.entries]
        sizes.entries += 1
        entry.id, entry.stream, entry.row = id, stream, NO_ROW
        _chain(entries, heads, at)
    return at


@compiled
def look_up(entries: Records, heads: Heads, id: int, stream: int) -> tuple[int, bool, bool]:
    """For a label: its waiting event or -1, whether a second waits too, and whether one was labelled before."""
    at: Any = find(entries, heads, id, stream) if stream else whole(heads[_BY_ID, id >> 32 & heads.shape[1] - 1])
    waiting, was_labelled = -1, False
    while at >= 0:
        if entries[at].id == id:
            if entries[at].row >= 0 and waiting >= 0:
                return waiting, True, was_labelled
            waiting = at if entries[at].row >= 0 else waiting
            was_labelled |= entries[at].settled == LABELLED
        at = -1 if stream else whole(entries[at].next_of_id)
    return waiting, False, was_labelled


@jitable
def _is_before(one: Any, other: Any) -> Real:
    return one.deadline < other.deadline or (one.deadline == other.deadline and one.number < other.number)


@jitable
def push_deadline(heap: Records, sizes: Any, entry: Any, at: int) -> None:
    place = sizes.deadlines
    sizes.deadlines += 1
    # Its number is the highest so far, so it goes behind all of the same deadline.
    while place and entry.deadline < heap[(place - 1) // 2].deadline:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place].deadline, heap[place].number, heap[place].entry = entry.deadline, entry.number, at


@jitable
def first_deadline(entries: Records, heap: Records, sizes: Any, now: float) -> Real:
    """That of the heap's first event if it is before `now`, and otherwise some time that is not.

    Most events leave long before their deadline, and are taken off the heap only when it has passed.
    """
    while sizes.deadlines:
        entry = entries[heap[0].entry]
        if heap[0].deadline >= now or (entry.row >= 0 and entry.number == heap[0].number):
            return heap[0].deadline
        sizes.deadlines -= 1
        place, child, last = 0, 1, heap[sizes.deadlines]
        while child < sizes.deadlines:
            child += child + 1 < sizes.deadlines and _is_before(heap[child + 1], heap[child])
            if _is_before(last, heap[child]):
                break
            heap[place] = heap[child]
            place, child = child, 2 * child + 1
        heap[place] = last
    return math.inf
