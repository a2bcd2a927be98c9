"""Holds the ledger's entries and their served rows: the newest in memory, and all of them in a log of pages.

A page has the entries that were added or changed since the page before, so reading the log in order restores the
ledger. A snapshot only names the pages. The log is cleaned from its front: what still lives in the first page is
written again, and that page is dropped. When pages are written changes no output. A follower writes them at the
same points as the owner, and gets the same bytes, so they may not depend on batching or on when it was restored.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, grown
from driftchain.service.engine.waiting import changes, pages
from driftchain.service.engine.waiting.entry import ENTRY, IN_MEMORY, NONE, WHOLE_ENTRY, Records
from driftchain.service.engine.waiting.ledger import Ledger
from driftchain.service.engine.waiting.pages import Shape
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.streams.state.shelf import PageId, Shelf
from driftchain.streams.state.snapshots import Damaged

# Pages are written once more than so many rows are in memory, or so many entries have changed.
ROWS_IN_MEMORY, CHANGED_ENTRIES = 32_768, 262_144
# Where Kafka gets the pages, those that wait go sooner and in smaller steps, so that no answer waits long.
OPEN_ROWS_TO_ARCHIVE = 8000
PAGE_BYTES = 8 << 20
# The log is cleaned while it is so many times the size of what lives in it. A small page counts as this large, so
# that many of them are merged.
MOST_WASTE, SMALLEST_PAGE = 1.5, 256 << 10
CLEANED_AT_ONCE = 8 << 20  # and twice as much as is being added or changed
# However little disk there is, so many events may wait.
LEAST_ROOM = 100_000
_RESTORED_AT_ONCE = 1 << 19
_LONGEST_HEAD = 64 << 20  # or else its length is damaged
_DISK_PER_ENTRY = 4 * ENTRY.itemsize  # in the ledger, which grows by half, and in two pages


class Page(NamedTuple):
    id: PageId
    shape: Shape
    rows_start: int
    size: int


class Saved(TypedDict):
    pages: Ints  # rows of the fields of PageId
    contents: list[NDArray[np.uint8]] | None  # for a state that must stand alone
    serial: int
    changes: changes.Saved


class Store:
    def __init__(self, shelf: Shelf, outputs: int, input_names: list[str], saved: Saved | None = None) -> None:
        self._shelf, self._input_names = shelf, input_names
        self._changes = changes.Changes(saved["changes"] if saved else None)
        self.ledger, self.served = Ledger(shelf.folder), ServedRows(outputs, len(input_names), self._changes)
        self._pages: dict[int, Page] = {}  # by serial number, oldest first
        self._serial = saved["serial"] if saved else 0
        self._tenant = np.zeros(0, np.int64)  # the number of the newest entry that lived in the first page
        if saved:
            ids = [PageId(*row) for row in saved["pages"].tolist()]
            if saved["contents"] is not None:
                ids = [shelf.put(id.serial, each.tobytes()) for id, each in zip(ids, saved["contents"], strict=True)]
            self._restore(ids)
        else:
            shelf.hold("store", ())

    def state(self, stands_alone: bool) -> Saved:
        if self.has_unwritten:
            self.write_pages()
        contents = [np.frombuffer(self._shelf.whole(id), np.uint8) for id in self.page_ids] if stands_alone else None
        ids = np.array(self.page_ids, np.int64).reshape(-1, len(PageId._fields))
        return {"pages": ids, "contents": contents, "serial": self._serial, "changes": self._changes.state()}

    @property
    def has_unwritten(self) -> bool:
        return bool(self.ledger.unwritten or self.ledger.tally["rows"])

    @property
    def page_ids(self) -> list[PageId]:
        return [page.id for page in self._pages.values()]

    @cached_property
    def size(self) -> int:
        """Of the pages, in bytes."""
        return sum(page.size for page in self._pages.values())

    def events_in(self, room: int, columns: int, traits: int, classes: int) -> int:
        """How many may wait in so many bytes of disk."""
        row = pages.row_type(self._shape._replace(columns=columns, traits=traits, classes=classes)).itemsize
        return max(int(room / (MOST_WASTE * row + _DISK_PER_ENTRY)), LEAST_ROOM)

    def bring_in(self, rows: Ints) -> None:
        """Those of an agenda's rows that are in pages are read into spare ones, which `rows` then names."""
        if len(items := (rows < 0).nonzero()[0]):
            places, which = np.unique(-1 - rows[items], return_inverse=True)
            spare = self.ledger.tally["rows"] + np.arange(len(places))
            self.served.make_room(int(spare[-1]) + 1)
            self.read(self.ledger.entries[places], self.served, spare)
            rows[items] = spare[which]

    def read(self, entries: Records, into: ServedRows, rows: Ints) -> None:
        """The rows of these entries, which must all be in pages."""
        order = np.lexsort((entries["row"], entries["page"]))
        facts, shapes = self._directory
        names, starts, kinds = facts.take(entries["page"][order] - next(iter(self._pages), 0), 0).T
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            chosen, shape = order[is_own := kinds == kind], shapes[kind]
            table = self._read_rows(entries[chosen], pages.row_type(shape), names[is_own], starts[is_own])
            (found := pages.unpacked(table, shape, self._input_names)).catch_up(self._changes, shape.version)
            into.take_rows(rows[chosen], found)

    def shelve_again(self, id: PageId) -> None:
        """For an archive that has lost this page."""
        self._pages[id.serial] = self._pages[id.serial]._replace(id=self._shelf.put(id.serial, self._shelf.whole(id)))

    def find_pages_at(self, offsets: Mapping[int, int]) -> None:
        """Another has put pages of these names in the archive, at these offsets."""
        for name, offset in offsets.items():
            if (page := self._pages.get((id := PageId(name, offset)).serial)) and page.id.name == name:
                self._pages[id.serial] = page._replace(id=id)

    def tidy(self) -> None:
        rows, open_rows = self.ledger.reclaim_rows()
        is_due = rows > ROWS_IN_MEMORY or self.ledger.unwritten > CHANGED_ENTRIES
        if is_due or (self._shelf.is_archived and open_rows > OPEN_ROWS_TO_ARCHIVE):
            self.write_pages()

    @property
    def _shape(self) -> Shape:
        return pages.shape_of(self.served, self._input_names, self._changes.version)

    @cached_property
    def _directory(self) -> tuple[Ints, list[Shape]]:
        """For each page in order, its name, where its rows start, and its place in the list of shapes."""
        shapes: dict[Shape, int] = {}
        facts = [
            (id.name, start, shapes.setdefault(shape, len(shapes))) for id, shape, start, _ in self._pages.values()
        ]
        return np.array(facts, np.int64).reshape(-1, 3), list(shapes)

    def _read_rows(self, entries: Records, kind: np.dtype[Any], names: Ints, rows_starts: Ints) -> Records:
        """Rows that lie side by side are read as one span."""
        starts = rows_starts + entries["row"] * np.int64(kind.itemsize)
        firsts = np.flatnonzero((np.diff(starts, prepend=-1) != kind.itemsize) | (np.diff(names, prepend=-1) != 0))
        sizes = (np.diff(firsts, append=len(starts)) * kind.itemsize).tolist()
        spans = self._shelf.read(names[firsts].tolist(), starts[firsts].tolist(), sizes)
        table = np.frombuffer(bytearray().join(map(bytes.ljust, spans, sizes, strict=False)), kind)
        for serial in np.unique(entries["page"][~pages.are_sound(table, entries["number"])]).tolist():
            page, own = self._pages[serial], entries["page"] == serial
            table[own] = np.frombuffer(self._shelf.fetch_again(page.id), kind, offset=page.rows_start)[
                entries["row"][own]
            ]
        return table

    def write_pages(self) -> None:
        """Afterwards the pages have every entry and row."""
        ledger = self.ledger
        changed = ledger.take_changed()
        dropped, taken_back = self._clean(len(changed))
        ledger.reclaim_rows()
        shape, new = self._shape, np.union1d(taken_back, ledger.take_new()) if len(taken_back) else ledger.take_new()
        for places, entries in _gathered(
            chain([(np.full(len(changed), NONE), changed)], self._living(new)), CHANGED_ENTRIES
        ):
            self._write(places, entries, shape)
        ledger.owners[:], ledger.tally["rows"], ledger.tally["free"] = NONE, 0, 0
        for serial in dropped:
            del self._pages[serial]
        for outdated in "_directory", "size":
            vars(self).pop(outdated, None)
        self._changes.forget_until(min((page.shape.version for page in self._pages.values()), default=shape.version))
        self._shelf.hold("store", self.page_ids)

    def empty_successor(self) -> Store:
        """On the same shelf, which lets this one's pages go unless somebody else holds them."""
        successor = Store(self._shelf, self.served.inputs.shape[1], self._input_names)
        successor._serial = self._serial
        return successor

    def write_entries(self, places: Ints, entries: Records) -> None:
        """For a store that is filled from others. The rows of those that have any are in memory."""
        self.ledger.entries[places] = entries
        self.ledger.count(places, 1)
        self._write(places, entries, self._shape)
        self.ledger.leave_memory()

    def _living(self, places: Ints) -> Iterator[tuple[Ints, Records]]:
        for part in self.ledger.close_together(places):
            is_live = self.ledger.are_live(entries := self.ledger.entries.take(places[part]))
            yield places[part][is_live], entries.compress(is_live)

    def _write(self, places: Ints, entries: Records, shape: Shape) -> None:
        sizes = ENTRY.itemsize + (entries["page"] == IN_MEMORY) * pages.row_type(shape).itemsize
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // PAGE_BYTES)) + 1
        for own, part in zip(np.split(places, cuts), np.split(entries, cuts), strict=True):
            has_row, ledger = part["page"] == IN_MEMORY, self.ledger.entries
            rows, is_new = part["row"][has_row], ~part["is_written"]
            part["page"][has_row], part["row"][has_row] = self._serial, np.arange(len(rows))
            part["row"][part["page"] == NONE] = NONE
            content = pages.packed(part, shape, self.served, rows, part["number"][has_row])
            id = self._shelf.put(self._serial, content)
            self._pages[self._serial] = Page(id, shape, pages.rows_start(content), len(content))
            ledger["page"][own[has_row]], ledger["row"][own[has_row]] = self._serial, np.arange(len(rows))
            ledger["is_written"][own[is_new]], self._serial = True, self._serial + 1

    def _clean(self, changed: int) -> tuple[list[int], Ints]:
        """Returns the pages that may go, and the places of the entries that must be written again first."""
        ledger, tally, dropped, cleaned = self.ledger, self.ledger.tally, list[int](), 0
        taken_back = [np.zeros(0, np.int64)]
        rows = tally["open"] + tally["settled"] - tally["rows_from"]
        row_bytes = pages.row_type(self._shape).itemsize
        needed = rows * row_bytes + ledger.most_live * ENTRY.itemsize
        waste = sum(max(page.size, SMALLEST_PAGE) for page in self._pages.values()) - MOST_WASTE * needed - PAGE_BYTES
        most = CLEANED_AT_ONCE + 2 * max(tally["rows"], changed) * row_bytes
        for serial, page in self._pages.items():
            # Looking at all of a page's entries takes as long as writing several pages.
            if cleaned >= most or (waste <= 0 and len(self._living_in(serial, self._tenant))):
                break
            if len(places := self._living_in(serial, self._read_head(page.id)[0]["number"].copy())):
                if waste <= 0:
                    self._tenant = ledger.numbers_at(places.max(keepdims=True))
                    break
                self._take_back(places)
                taken_back.append(places)
            self._tenant, cleaned = self._tenant[:0], cleaned + max(page.size, SMALLEST_PAGE)
            waste -= max(page.size, SMALLEST_PAGE)
            dropped.append(serial)
        return dropped, np.concatenate(taken_back)

    def _living_in(self, serial: int, numbers: Ints) -> Ints:
        """The places of those among a page's entries that still need it."""
        ledger, numbers, living = self.ledger, np.sort(numbers), []
        # After labels in no order, one page's entries lie all over the ledger.
        for part in ledger.close_together(numbers):
            places = ledger.places_of(numbers[part])
            entries = ledger.entries[places := places[ledger.numbers_at(places) == numbers[part]]]
            living.append(places[ledger.are_live(entries) & (~ledger.have_rows(entries) | (entries["page"] == serial))])
        return np.concatenate(living)

    def _take_back(self, places: Ints) -> None:
        ledger = self.ledger
        with_rows = places[ledger.have_rows(ledger.entries[places])]
        rows = ledger.tally["rows"] + np.arange(len(with_rows))
        ledger.tally["rows"] += len(rows)
        ledger.owners = grown(ledger.owners, int(ledger.tally["rows"]))
        self.served.make_room(int(ledger.tally["rows"]))
        self.read(ledger.entries[with_rows], self.served, rows)
        ledger.owners[rows] = with_rows
        ledger.entries["page"][with_rows], ledger.entries["row"][with_rows] = IN_MEMORY, rows
        ledger.entries["is_written"][places] = False

    def _read_head(self, id: PageId) -> tuple[Records, Page]:
        start = pages.rows_start(self._shelf.read([id.name], [0], [pages.LENGTH_BYTES])[0])
        try:
            entries, shape, rows = pages.read_head(self._shelf.read([id.name], [0], [min(start, _LONGEST_HEAD)])[0])
        except Damaged:
            entries, shape, rows = pages.read_head(content := self._shelf.fetch_again(id))
            start = pages.rows_start(content)
        return entries, Page(id, shape, start, start + rows * pages.row_type(shape).itemsize)

    def _heads(self, ids: list[PageId]) -> Iterator[Records]:
        for id in ids:
            entries, self._pages[id.serial] = self._read_head(id)
            yield entries

    def _restore(self, ids: list[PageId]) -> None:
        """An entry that no page has as new was cleaned away, and what later pages say of it is that it died."""
        self._shelf.hold("store", ids)
        self._shelf.gather(ids)
        self._read_entries(ids)
        self.ledger.chain()

    def _read_entries(self, ids: list[PageId]) -> None:
        ledger, beyond = self.ledger, np.array([np.iinfo(np.int64).max])
        numbers = np.concatenate([*(each["number"][~each["is_written"]] for each in self._heads(ids)), beyond])
        numbers.sort()
        numbers = numbers[np.append(numbers[:-1] != numbers[1:], True)]
        ledger.start_with(len(numbers) - 1)
        placed = ((numbers.searchsorted(each["number"]), each) for each in self._heads(ids))
        for places, entries in _gathered(placed, _RESTORED_AT_ONCE):
            entries["is_written"], known = True, np.flatnonzero(numbers[places] == entries["number"])
            known = known[places[known].argsort(kind="stable")]
            newest = known[np.diff(places[known], append=-1) != 0]
            for part in ledger.close_together(places[newest]):
                ledger.entries.put(places[newest[part]], entries.take(newest[part]))


def _gathered(parts: Iterable[tuple[Ints, Records]], least: int) -> Iterator[tuple[Ints, Records]]:
    """Places and their entries, joined until there are so many."""
    waiting, count = list[tuple[Ints, Records]](), 0
    for part in chain(parts, [None]):
        if part:
            waiting.append(part)
            count += len(part[0])
        if count >= (least if part else 1):
            places, entries = zip(*waiting, strict=True)
            waiting, count = [], 0
            yield np.concatenate(places), np.concatenate([each.view(WHOLE_ENTRY) for each in entries]).view(ENTRY)
