"""An entry for every event that waits or was lately settled, and for every label that came before its event.

The entries lie in order of arrival, on the scratch disk once there are many. One that has died is passed over until
the ledger is compacted, so nothing may depend on where an entry lies or on which dead ones are left.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import numpy as np

from driftchain.models.arrays import Ints, Mask, grown, room_for
from driftchain.models.compiled import compiled
from driftchain.service.engine.waiting import chains
from driftchain.service.engine.waiting.entry import (
    EARLY_LABEL,
    ENTRY,
    IN_MEMORY,
    NONE,
    OPEN,
    SETTLED,
    WHOLE_ENTRY,
    Places,
    Records,
    has_row,
)
from driftchain.streams.state.scratch import ScratchArray

STRATA: Final = 8
# Cursors go through the entries in order. There is one for the lessons of each stratum, and then these.
WAITS, TIMES, EARLY_LABELS, CURSORS = range(STRATA, STRATA + 4)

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
_AT_A_TIME, _LEAST_ENTRIES = 1 << 19, 1 << 14
_NEWEST, _PER_READ = 1 << 16, 8  # of the entries: so many are sure to be in memory, and so many are read at a time


class Ledger:
    def __init__(self, folder: Path | None = None) -> None:
        self._entries, self._links = ScratchArray(ENTRY, folder), np.zeros(0, chains.LINK)
        self._heads = np.full((2, 1), NONE, np.int32)
        self.tallies = np.zeros(1, _TALLY)
        self.tally: Any = self.tallies[0]
        self.cursors = np.zeros(CURSORS, np.int64)
        self._changed = np.zeros(0, np.int32)  # the places of entries that a page has in an older form
        self._copies: list[Records] = []  # of such entries, taken while they were still in memory
        self._changes = self._numbers_written = 0  # how many changes those stand for, and the entries by the last page
        # For each served row in memory, the place of its entry; and the rows that may be used again.
        self.owners, self._free = np.zeros(0, np.int64), np.zeros(0, np.int64)

    @property
    def entries(self) -> Records:
        return self._entries.items[: self.tally["size"]]

    @property
    def index(self) -> tuple[Records, Records, Places, Records]:
        """What a look-up takes."""
        return self._entries.items, self._links, self._heads, self.tallies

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
        self._copy_changed()
        self._entries.leave_memory()

    def read_ahead(self, ids: Ints) -> None:
        """The older entries with these ids will be needed soon."""
        if self._entries.is_on_disk:
            chains.find_by_tag(self._links, self._heads, ids, places := np.empty(len(ids), np.int64))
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
        return int(
            self._changes + self.tally["changed"] + min(self.tally["numbers"] - self._numbers_written, self.most_live)
        )

    def take_changed(self) -> Records:
        """The entries that have changed since a page had them, as they were last."""
        self._copy_changed()
        copies = np.concatenate([each.view(WHOLE_ENTRY) for each in (self.entries[:0], *self._copies)]).view(ENTRY)[
            ::-1
        ]
        self._copies, self._changes = [], 0
        return copies.take(np.unique(copies["number"], return_index=True)[1])

    def take_new(self) -> Ints:
        """The places of the entries that no page has."""
        start, self.tally["written_to"] = self.tally["written_to"], self.tally["size"]
        self._numbers_written = int(self.tally["numbers"])
        return np.arange(start, self.tally["size"])

    def close_together(self, places: Ints) -> Iterator[slice]:
        """Parts of these places or numbers, which are in order. Each part's entries leave the memory after use."""
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(places // _AT_A_TIME)) + 1).tolist(), len(places)]):
            yield slice(start, end)
            self.leave_memory()

    def pass_the_settled(self) -> None:
        """The join's loop would at the next event, but after a long run of labels it would bring all into memory."""
        size = 64
        while len(states := self.entries["state"][self.cursors[WAITS] :][:size]):
            self.cursors[WAITS] += (passed := np.append(states == OPEN, True).argmax())
            if passed < len(states):
                break
            if (size := min(8 * size, _AT_A_TIME)) == _AT_A_TIME:
                self.leave_memory()
        self.cursors[:STRATA] = np.maximum(self.cursors[:STRATA], self.cursors[WAITS])

    def make_room(self, records: int, changes: int) -> None:
        """Entries may move."""
        tally = self.tally
        self.owners = grown(self.owners, room_for(int(tally["rows"]) + records))
        if tally["size"] + records > len(self._links):
            if 4 * self.most_live < 3 * tally["size"]:
                self._compact()
            self._grow(max(int(tally["size"]) * 3 // 2 + 4 * records, _LEAST_ENTRIES))
            if len(self._links) > 2 * self._heads.shape[1]:
                self.chain()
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

    def take_up(self, tallies: Mapping[str, int], cursors: Ints) -> None:
        """A restore's last step. The cursors are numbers of entries."""
        for name in STORED_TALLIES:
            self.tally[name] = tallies[name]
        self.cursors[:], self._numbers_written = self.places_of(cursors), tallies["numbers"]

    def chain(self) -> None:
        self._heads = np.full((2, 1 << (len(self._links) // 2).bit_length()), NONE, np.int32)
        for first, part in self.parts():
            chains.chain_all(self._entries.items, self._links, self._heads, first, first + len(part))

    def _are_after(self, entries: Records, settled: int) -> Mask:
        found: Mask = (entries["state"] == OPEN) | (entries["state"] == SETTLED) & (entries["settled_at"] >= settled)
        return found

    def _copy_changed(self) -> None:
        if self.tally["changed"]:
            self._changes += int(self.tally["changed"])
            entries, self.tally["changed"] = self.entries.take(np.unique(self._changed[: self.tally["changed"]])), 0
            self._copies.append(entries.compress(entries["is_written"]))

    def _grow(self, count: int) -> None:
        if count > len(self._links):
            self._entries.grow(count)
            self._links = grown(self._links, count)

    def _compact(self) -> None:
        self.reclaim_rows()
        self._copy_changed()
        tally, size = self.tally, 0
        numbers = self.numbers_at(np.append(self.cursors, tally["written_to"]))
        for _, part in self.parts():
            kept = part.compress(self.are_live(part))
            in_memory = (kept["page"] == IN_MEMORY).nonzero()[0]
            self.owners[kept["row"][in_memory]] = size + in_memory
            self.entries[size : size + len(kept)], size = kept, size + len(kept)
        tally["size"] = size
        *self.cursors[:], tally["written_to"] = self.places_of(numbers)
        self.chain()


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
