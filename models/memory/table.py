"""A bounded hash table with one row for each entity, which can be saved piece by piece while it goes on changing."""

from collections.abc import Iterator
from typing import Any, Final, TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Real, room_for
from driftchain.models.compiled import compiled, jitable, whole

HABITS: Final = 6
HABIT_BYTES: Final = 16
_HEAD: Final = [
    ("key", "i8"),  # its field's serial number, above a hash of the value
    ("time", "f8"),  # of its last event. The next three are seconds before that
    *((name, "f4") for name in ("age", "since_positive", "since_run")),
    *((name, "f4") for name in ("in_minutes", "in_hours", "in_days")),  # fading counts of events
    ("pace", "f4"),  # the mean logarithm of its last few gaps
    *((name, "f4") for name in ("labels", "positives", "recent_share")),
    ("run", "i2"),  # positives in a row, or minus the negatives in a row
    ("surprise", "u2"),  # how unlikely its last positive was thought to be; 0 if that is not known
    ("events", "u2"),
    ("version", "u2"),  # of its field's list of habits
]
HEAD_BYTES: Final = np.dtype(_HEAD).itemsize
ROW = np.dtype(
    {"names": [*dict(_HEAD)], "formats": [*dict(_HEAD).values()], "itemsize": HEAD_BYTES + HABITS * HABIT_BYTES}
)
WORDS: Final = ROW.itemsize // 8
HASH_BITS: Final = 48

# With the index, that is 0.94 GB.
MOST_ROWS = 5_500_000
# Past this, the table reserves addresses for all its rows, so that growing never copies more. Memory follows use.
_LARGEST_COPY = 1 << 17
PIECE_ROWS = 4096
_PROBES = 8
_KEEP_POSITIVES = 4.0  # an entity with a positive label may idle so many times as long
_SPREAD: Final = 0x1E3779B97F4A7C15
_TALLY = np.dtype([(name, "i8") for name in ("rows", "most", "hand", "orphans", "unsaved_from", "unsaved_to", "kept")])

Index = NDArray[np.int32]
Records = Any  # an array with named fields, which compiled code reads as attributes


class Saved(TypedDict):
    rows: Any  # entities by WORDS: an array, or `FrozenRows`
    hand: int
    orphans: int


class Table:
    def __init__(self, saved: Saved | None = None) -> None:
        self._tallies = np.zeros(1, _TALLY)
        self._tally: Any = self._tallies[0]
        self._tally["most"] = MOST_ROWS
        self._words = saved["rows"] if saved else np.zeros((0, WORDS), np.int64)
        self._next = self._heads = self._kept_at = np.zeros(0, np.int32)
        self._kept = np.zeros((0, WORDS), np.int64)
        if saved:
            self._tally["rows"] = len(self._words)
            self._tally["hand"], self._tally["orphans"] = saved["hand"], saved["orphans"]
        self._grow(len(self) + 1)

    def state(self, frozen: bool = False) -> Saved:
        rows = FrozenRows(self) if frozen else self._words[: len(self)]
        return {"rows": rows, "hand": int(self._tally["hand"]), "orphans": int(self._tally["orphans"])}

    def __len__(self) -> int:
        return int(self._tally["rows"])

    def make_room(self, new: int) -> None:
        """There is always a blank row after the last."""
        if min(len(self._heads), len(self._words)) < (rows := min(len(self) + new, MOST_ROWS) + 1):
            self._grow(rows)

    def orphan(self, rows: int) -> None:
        """So many rows are of a field that is no longer remembered. New entities take those first."""
        self._tally["orphans"] += rows

    def _grow(self, rows: int) -> None:
        if rows > len(self._next):
            old, size = (
                self._words[: len(self)],
                room_for(2 * rows) if rows < _LARGEST_COPY else max(rows, MOST_ROWS + 1),
            )
            self._words, self._next = np.zeros((size, WORDS), np.int64), np.zeros(size, np.int32)
            self._words[: len(old)] = old
        self._heads = np.full(1 << rows.bit_length(), -1, np.int32)
        if len(self):
            _chain_all(self._words, self._heads, self._next, len(self))
        self._renew_arrays()

    def _renew_arrays(self) -> None:
        words = self._words
        # The same bytes as named fields, as the numbers of habits, and as their categories.
        views = words.view(ROW)[:, 0], words.view(np.float32), words.view(np.uint16)
        self.arrays: tuple[Any, ...] = *views, words, self._heads, self._next, self._kept_at, self._kept, self._tallies


class FrozenRows:
    """The rows as they are now. Until one has been read from here, the table keeps a copy of it before any change."""

    def __init__(self, table: Table) -> None:
        self._table, self.shape, self.dtype = table, (len(table), WORDS), np.dtype(np.int64)
        table._tally["unsaved_from"], table._tally["unsaved_to"], table._tally["kept"] = 0, len(table), 0
        table._kept_at, table._kept = np.zeros(len(table), np.int32), np.empty(self.shape, np.int64)
        table._renew_arrays()

    def pieces(self) -> Iterator[Ints]:
        table, count = self._table, self.shape[0]
        for start in range(0, count, PIECE_ROWS):
            end = table._tally["unsaved_from"] = min(start + PIECE_ROWS, count)
            piece, kept_at = table._words[start:end].copy(), table._kept_at[start:end]
            piece[kept_at > 0] = table._kept[kept_at[kept_at > 0] - 1]
            yield piece
        table._kept_at, table._kept = np.zeros(0, np.int32), np.zeros((0, WORDS), np.int64)
        table._renew_arrays()


@jitable
def hash_of(cell: float) -> Real:
    bits = np.float64(cell + 0.0).view(np.int64)
    bits = (bits ^ (bits >> 32 & 0xFFFFFFFF)) * _SPREAD
    return (bits ^ bits >> 29) & (1 << HASH_BITS) - 1


@jitable
def _bucket(heads: Index, key: int) -> Real:
    return key * _SPREAD >> 32 & len(heads) - 1


@compiled
def _chain_all(words: Ints, heads: Index, following: Index, count: int) -> None:
    for at in range(count):
        bucket = _bucket(heads, words[at, 0])
        following[at], heads[bucket] = heads[bucket], at


@jitable
def find(words: Ints, heads: Index, following: Index, key: int) -> Real:
    """-1 if it has no row."""
    at = whole(heads[_bucket(heads, key)])
    while at >= 0 and words[at, 0] != key:
        at = whole(following[at])
    return at


@jitable
def keep_unsaved(words: Ints, kept_at: Index, kept: Ints, tally: Any, at: int) -> None:
    """Call before changing a row."""
    if tally.unsaved_from <= at < tally.unsaved_to and not kept_at[at]:
        for word in range(WORDS):
            kept[tally.kept, word] = words[at, word]
        tally.kept += 1
        kept_at[at] = tally.kept


@jitable
def vacancy(rows: Records, tally: Any, fields: Records, now: float) -> Real:
    """The row for a new entity: an orphan, an unused row, or else the idlest of a few. Its field counts one less."""
    best, idlest, owner = tally.rows, -1.0, -1
    for _ in range(_PROBES if tally.orphans or tally.rows >= tally.most else 0):
        tally.hand += 1
        at, field = (tally.hand * _SPREAD >> 16 & 0xFFFFFFFFFF) % tally.rows, -1
        for each in range(len(fields)):
            field = each if fields[each].serial == rows[at].key >> HASH_BITS else field
        if field < 0:
            tally.orphans -= 1
            return at
        idle = abs(now - rows[at].time) / (_KEEP_POSITIVES if rows[at].positives else 1.0)
        if tally.rows >= tally.most and idle > idlest:
            best, idlest, owner = at, idle, field
    if owner >= 0:
        fields[owner].rows -= 1
    return best


@jitable
def occupy(words: Ints, heads: Index, following: Index, tally: Any, at: int, key: int) -> None:
    if at == tally.rows:
        tally.rows += 1
    else:
        bucket = _bucket(heads, words[at, 0])
        before = whole(heads[bucket])
        if before == at:
            heads[bucket] = following[at]
        else:
            while following[before] != at:
                before = whole(following[before])
            following[before] = following[at]
    for word in range(WORDS):
        words[at, word] = 0
    bucket = _bucket(heads, key)
    words[at, 0], following[at], heads[bucket] = key, heads[bucket], at
