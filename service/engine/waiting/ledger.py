"""An entry for every event that waits or was lately settled, and for every label that came before its event.

The entries lie in order of arrival, on the scratch disk once there are many. Two hash chains find them: by id and
stream, and by id alone, since many streams may use one id. An entry that has died is passed over until the ledger is
compacted, so nothing may depend on where an entry lies or on which dead ones are left.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Mask, Real, grown, room_for
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.streams.state.scratch import ScratchArray

ANY_STREAM: Final = 0  # the key of a label that names none
NONE: Final = -1
UNKNOWN_CONTENT: Final = -1  # of an event that was stored by a format with no fingerprints
# An entry's state. An event is open until nothing more is expected of it, and is then remembered for a while.
DEAD, OPEN, SETTLED, EARLY_LABEL = range(4)
IN_MEMORY: Final = -2  # in place of a page

STRATA: Final = 8
# Cursors go through the entries in order. There is one for the lessons of each stratum, and then these.
WAITS, TIMES, EARLY_LABELS, CURSORS = range(STRATA, STRATA + 4)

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
# Kept apart from the entries, so that looking for an id that is not there reads none of them.
_LINK = np.dtype([("next", "i4"), ("next_of_id", "i4"), ("tag", "i4")])
STORED_TALLIES: Final = (
    "numbers",
    "settled",
    "rows_from",  # an event that was settled before this has lost its row
    "ids_from",  # and before this, its entry
    "open",
    "unlabelled",  # of the open
    "held",  # of the open: those whose label has yet to be taught
    "early_labels",
)
_TALLY = np.dtype([(name, "i8") for name in (*STORED_TALLIES, "size", "written_to", "changed", "rows", "free")])
_BY_BOTH, _BY_ID = range(2)
_AT_A_TIME, _LEAST_ENTRIES = 1 << 19, 1 << 14
_NEWEST, _PER_READ = 1 << 16, 8  # of the entries: so many are sure to be in memory, and so many are read at a time

Records = Any  # an array with named fields, which compiled code reads as attributes
Places = NDArray[np.int32]


class Ledger:
    def __init__(self, folder: Path | None = None) -> None:
        self._entries, self._links = ScratchArray(ENTRY, folder), ScratchArray(_LINK, folder)
        self._heads = np.full((2, 1), NONE, np.int32)
        self.tallies = np.zeros(1, _TALLY)
        self.tally: Any = self.tallies[0]
        self.cursors = np.zeros(CURSORS, np.int64)
        self._changed = np.zeros(0, np.int32)  # entries that a page has, in an older form; some are listed twice
        # For each served row in memory, the place of its entry; and the rows that may be used again.
        self.owners, self._free = np.zeros(0, np.int64), np.zeros(0, np.int64)

    @property
    def entries(self) -> Records:
        return self._entries.items[: self.tally["size"]]

    @property
    def index(self) -> tuple[Records, Records, Places, Records]:
        """What a look-up takes."""
        return self._entries.items, self._links.items, self._heads, self.tallies

    @property
    def arrays(self) -> tuple[Any, ...]:
        return *self.index, self._changed, self.cursors, self.owners, self._free

    def parts(self, start: int = 0) -> Iterator[tuple[int, Records]]:
        """The entries a part at a time, each with its first place, so that a pass over all takes little memory."""
        for first in range(start, self.tally["size"], _AT_A_TIME):
            self._entries.read_ahead([first], _AT_A_TIME)
            yield first, self.entries[first : first + _AT_A_TIME]
            self.leave_memory()

    def leave_memory(self) -> None:
        self._entries.leave_memory()

    def read_ahead(self, ids: Ints) -> None:
        """The older entries with these ids will be needed soon."""
        if self._entries.is_on_disk:
            _find_by_tag(self._links.items, self._heads, ids, places := np.empty(len(ids), np.int64))
            places = places[(places >= 0) & (places < self.tally["size"] - _NEWEST)]
            self._entries.read_ahead((np.unique(places // _PER_READ) * _PER_READ).tolist(), _PER_READ)
            # A read would map sixteen pages for each, and the write after it would fault again.
            self.entries["spare"][places] = False

    def places_of(self, numbers: Ints) -> Ints:
        """For each, the first entry whose number is not lower."""
        _bisect(self.entries, numbers, places := np.empty(len(numbers), np.int64))
        return places

    def numbers_at(self, places: Ints) -> Ints:
        numbers, are_inside = np.full(len(places), self.tally["numbers"]), places < self.tally["size"]
        numbers[are_inside] = self.entries["number"][places[are_inside]]
        return numbers

    def are_live(self, entries: Records) -> Mask:
        live: Mask = self._are_after(entries, self.tally["ids_from"]) | (entries["state"] == EARLY_LABEL)
        return live

    def have_rows(self, entries: Records) -> Mask:
        return self._are_after(entries, self.tally["rows_from"])

    def count(self, places: Ints, sign: int) -> None:
        """Call with -1 before these entries change, and with 1 after."""
        states, labels, taught = (self.entries[name][places] for name in ("state", "label", "taught"))
        for name, counts in (
            ("open", states == OPEN),
            ("unlabelled", (states == OPEN) & (labels < 0)),
            ("held", (states == OPEN) & (labels >= 0) & (taught < 0)),
            ("early_labels", states == EARLY_LABEL),
        ):
            self.tally[name] += sign * np.count_nonzero(counts)

    def note_changed(self, places: Ints) -> None:
        count = int(self.tally["changed"])
        self._changed = grown(self._changed, room_for(count + len(places)))
        self._changed[count : count + len(places)] = places
        self.tally["changed"] += len(places)

    @property
    def unwritten(self) -> int:
        """About how many entries the next pages must have."""
        return int(self.tally["changed"] + min(self.tally["size"] - self.tally["written_to"], self.most_live))

    def take_unwritten(self) -> Iterator[Ints]:
        """The places of the entries that are new or changed, in order, and in parts that lie close together."""
        tally = self.tally
        changed = np.unique(self._changed[: tally["changed"]]).astype(np.int64)
        places = np.append(changed[changed < tally["written_to"]], np.arange(tally["written_to"], tally["size"]))
        tally["changed"], tally["written_to"] = 0, tally["size"]
        return (places[part] for part in self.close_together(places))

    def close_together(self, places: Ints) -> Iterator[slice]:
        """Parts of these places, which are in order. Each part's entries leave the memory again after their use."""
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(places // _AT_A_TIME)) + 1).tolist(), len(places)]):
            yield slice(start, end)
            self.leave_memory()

    def make_room(self, records: int, changes: int) -> None:
        """Entries may move."""
        tally = self.tally
        self.owners = grown(self.owners, room_for(int(tally["rows"]) + records))
        if tally["size"] + records > len(self._links.items):
            if 4 * self.most_live < 3 * tally["size"]:
                self._compact()
            self._grow(max(int(tally["size"]) * 3 // 2 + 4 * records, _LEAST_ENTRIES))
        self._changed = grown(self._changed, room_for(int(tally["changed"]) + changes))

    @property
    def most_live(self) -> int:
        tally = self.tally
        return int(tally["open"] + tally["early_labels"] + tally["settled"] - tally["ids_from"])

    def reclaim_rows(self) -> tuple[int, int]:
        """Free the rows in memory that no entry needs. Returns how many are left, and how many of those are open."""
        self._free = np.empty(self.tally["rows"], np.int64)
        open_rows = _reclaim_rows(self.entries, self.tallies, self.owners, self._free)
        return int(self.tally["rows"] - self.tally["free"]), open_rows

    def start_with(self, count: int) -> None:
        """For a restore, which fills so many entries and then calls `chain`."""
        self._grow(count + count // 8)
        self.tally["size"] = self.tally["written_to"] = count

    def chain(self) -> None:
        self._heads = np.full((2, 1 << (len(self._links.items) // 2).bit_length()), NONE, np.int32)
        for first, part in self.parts():
            _chain_all(self._entries.items, self._links.items, self._heads, first, first + len(part))

    def _are_after(self, entries: Records, settled: int) -> Mask:
        found: Mask = (entries["state"] == OPEN) | (entries["state"] == SETTLED) & (entries["settled_at"] >= settled)
        return found

    def _grow(self, count: int) -> None:
        if count > len(self._links.items):
            self._entries.grow(count)
            self._links.grow(count)
            if count > 2 * self._heads.shape[1]:
                self.chain()

    def _compact(self) -> None:
        self.reclaim_rows()
        tally, size = self.tally, 0
        numbers, changed = (
            self.numbers_at(np.append(self.cursors, tally["written_to"])),
            self._changed[: tally["changed"]],
        )
        for first, part in self.parts():
            # A dead entry stays until a page has said that it died.
            stays, is_own = self.are_live(part), (changed >= first) & (changed < first + len(part))
            stays[changed[is_own] - first] = True
            kept, places = part.compress(stays), size + stays.cumsum() - 1
            changed[is_own], in_memory = places[changed[is_own] - first], (kept["page"] == IN_MEMORY).nonzero()[0]
            self.owners[kept["row"][in_memory]] = size + in_memory
            self.entries[size : size + len(kept)], size = kept, size + len(kept)
        tally["size"] = size
        *self.cursors[:], tally["written_to"] = self.places_of(numbers)
        self.chain()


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


@jitable
def _chain(entries: Records, links: Records, heads: Places, at: int) -> None:
    entry, link, last = entries[at], links[at], heads.shape[1] - 1
    # The high bits of a key are the better mixed.
    both, of_id = (entry.id + entry.stream) >> 32 & last, entry.id >> 32 & last
    link.next, link.next_of_id, link.tag = heads[_BY_BOTH, both], heads[_BY_ID, of_id], entry.id
    heads[_BY_BOTH, both] = heads[_BY_ID, of_id] = at


@jitable
def add(entries: Records, links: Records, heads: Places, tally: Any, id: int, stream: int) -> Real:
    """A new entry with no label and no row. Returns its place."""
    at, entry = tally.size, entries[tally.size]
    entry.number, entry.id, entry.stream, entry.delay = tally.numbers, id, stream, math.nan
    entry.page = entry.row = entry.label = entry.taught = NONE
    entry.is_dated = entry.is_scored = entry.is_remembered = entry.is_written = False
    entry.content = entry.settled_at = 0
    tally.size += 1
    tally.numbers += 1
    _chain(entries, links, heads, at)
    return at


@compiled
def find(entries: Records, links: Records, heads: Places, tallies: Records, id: int, stream: int) -> tuple[int, ...]:
    """The places of the newest event with this key, of the one before it, and of its early label; or NONE."""
    newest = older = early = before = whole(NONE)
    bucket, tag = (id + stream) >> 32 & heads.shape[1] - 1, np.int32(id)
    at = whole(heads[_BY_BOTH, bucket])
    while at >= 0:
        is_own, following = (
            links[at].tag == tag and entries[at].id == id and entries[at].stream == stream,
            links[at].next,
        )
        if is_own and not is_live(entries[at], tallies[0]):  # or an id that is used again and again would make it long
            if before < 0:
                heads[_BY_BOTH, bucket] = following
            else:
                links[before].next = following
        else:
            before = at
            if is_own and entries[at].state == EARLY_LABEL:
                early = at
            elif is_own:
                newest, older = at if newest < 0 else newest, at if newest >= 0 else older
        at = whole(following)
    return newest, older, early


@compiled
def find_in_any_stream(
    entries: Records, links: Records, heads: Places, tallies: Records, id: int
) -> tuple[int, int, int]:
    """For a label that names no stream: the event that it is for, one in another stream that fits as well, and an early
    label with the same id. An event that waits comes before one that has a label, and that before one that had none."""
    found = rival = early = before = whole(NONE)
    bucket, best = id >> 32 & heads.shape[1] - 1, 0
    at = whole(heads[_BY_ID, bucket])
    while at >= 0:
        entry, following, is_own = entries[at], links[at].next_of_id, links[at].tag == np.int32(id)
        if is_own and not is_live(entry, tallies[0]):
            if before < 0:
                heads[_BY_ID, bucket] = following
            else:
                links[before].next_of_id = following
        else:
            before = at
            if is_own and entry.id == id and entry.state == EARLY_LABEL:
                early = at if entry.stream == ANY_STREAM else early
            elif is_own and entry.id == id:
                rank = 2 if entry.label >= 0 else 3 if entry.state == OPEN else 1
                if rank > best:
                    found, rival, best = at, whole(NONE), rank
                elif rank == best and entry.stream != entries[found].stream:
                    rival = at
        at = whole(following)
    return found, rival, early


@compiled
def _find_by_tag(links: Records, heads: Places, ids: Ints, places: Ints) -> None:
    for each in range(len(ids)):
        at = whole(heads[_BY_ID, ids[each] >> 32 & heads.shape[1] - 1])
        while at >= 0 and links[at].tag != np.int32(ids[each]):
            at = whole(links[at].next_of_id)
        places[each] = at


@compiled
def _chain_all(entries: Records, links: Records, heads: Places, start: int, end: int) -> None:
    for at in range(start, end):
        _chain(entries, links, heads, at)


@compiled
def _reclaim_rows(entries: Records, tallies: Records, owners: Ints, free: Ints) -> int:
    tally = tallies[0]
    tally.free = open_rows = 0
    for row in range(tally.rows - 1, -1, -1):
        if owners[row] >= 0 and not has_row(entries[owners[row]], tally):
            entries[owners[row]].page = NONE
            owners[row] = NONE
        if owners[row] < 0:
            free[tally.free] = row
            tally.free += 1
        else:
            open_rows += entries[owners[row]].state == OPEN
    return open_rows


@compiled
def _bisect(entries: Records, numbers: Ints, places: Ints) -> None:
    for each in range(len(numbers)):
        low, high = 0, len(entries)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if entries[middle].number < numbers[each] else (low, middle)
        places[each] = low
