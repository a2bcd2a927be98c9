"""Records as columns: the one form that they have from the decoder or file to the encoder, and in the journal.

The journal stores these structs by the names of their fields.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count, repeat
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from driftchain.streams.event import Cell, Event, Label

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = slice | Ints
_NUMBERS = frozenset((int, float, bool))


class Coded[T](msgspec.Struct, gc=False):
    """A column of few distinct values, so that work on a value is done once for all its rows."""

    codes: Ints  # into `values`; -1 for none
    values: list[T]

    def __getitem__(self, rows: Rows) -> Coded[T]:
        return Coded(self.codes[rows], self.values)

    def tolist(self) -> list[T | None]:
        return list(map([*self.values, None].__getitem__, self.codes.tolist()))

    def lookup(self, numbers: Sequence[float], none: float, dtype: type = np.int64) -> NDArray[Any]:
        """For each row, the one of `numbers` that stands for its value."""
        return np.array([*numbers, none], dtype)[self.codes]

    def recoded[U](self, values: Sequence[U | None], none: U | None = None) -> Coded[U]:
        """With each value replaced by the one in its place."""
        merged = coded([*values, none])
        return Coded(merged.codes[self.codes], merged.values)

    def pruned(self) -> Coded[T]:
        """Without the values that no row has."""
        used = np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:] > 0
        return Coded(np.append(np.cumsum(used) - 1, -1)[self.codes], list(compress(self.values, used.tolist())))


def coded[T](items: Sequence[T | None]) -> Coded[T]:
    """Values are listed in order of arrival. `1`, `1.0` and `True` stay apart."""
    index: dict[Any, int] = defaultdict(count().__next__, {None: -1})
    codes = np.fromiter(map(index.__getitem__, items), np.int64, len(items))
    if not _NUMBERS.isdisjoint(map(type, index)) and len(_NUMBERS.intersection(map(type, items))) > 1:
        typed = coded([None if item is None else (type(item), item) for item in items])
        return Coded(typed.codes, [item for _, item in typed.values])
    return Coded(codes, list(index)[1:])


class Cells(msgspec.Struct, gc=False):
    """Each row's features, as a run of cells. Rows need not share their names, and a null is a cell too."""

    starts: Ints  # by row, into the arrays of cells
    ends: Ints
    fields: NDArray[np.int32]  # by cell, into `names`
    values: Floats  # NaN for a null; for text, its place in `texts`
    is_text: Mask
    names: list[str]
    texts: list[str]

    def __getitem__(self, rows: Rows) -> Cells:
        """No cell is moved."""
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def tolist(self) -> list[dict[str, Cell]]:
        own = self.packed()
        values: NDArray[Any] = np.where(np.isnan(own.values), None, own.values)  # type: ignore[call-overload]
        values[own.is_text] = Coded(own.values[own.is_text].astype(np.int64), own.texts).tolist()
        names, cells = list(map(own.names.__getitem__, own.fields.tolist())), values.tolist()
        runs = map(slice, own.starts.tolist(), own.ends.tolist(), strict=True)
        return [dict(zip(names[run], cells[run], strict=True)) for run in runs]

    def count(self, marks: Mask) -> Ints:
        """For each row, its cells that are marked."""
        marked = marks.nonzero()[0] if (are_few := 2 * np.count_nonzero(marks) < len(marks)) else (~marks).nonzero()[0]
        counts = marked.searchsorted(self.ends) - marked.searchsorted(self.starts)
        return counts if are_few else self.ends - self.starts - counts

    def places(self) -> Ints:
        """Of these rows' cells, row after row."""
        lengths = self.ends - self.starts
        places: Ints = np.repeat(self.ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        return places

    def packed(self) -> Cells:
        """With only these rows' cells, names and texts, and the cells in the rows' order."""
        own = self.with_own_texts()
        names = Coded(own.fields.astype(np.int64), self.names).pruned()
        return replace(own, fields=names.codes.astype(np.int32), names=names.values)

    def with_own_texts(self) -> Cells:
        """With only these rows' cells and texts. It takes no longer for being cut from a large batch."""
        places, ends = self.places(), (lengths := self.ends - self.starts).cumsum()
        values, is_text = self.values[places], self.is_text[places]
        used, values[is_text] = np.unique(values[is_text].astype(np.int64), return_inverse=True)
        texts = list(map(self.texts.__getitem__, used.tolist()))
        return Cells(ends - lengths, ends, self.fields[places], values, is_text, self.names, texts)

    def trimmed(self) -> Cells:
        """Packed, if it carries many cells of other rows."""
        return self.packed() if 8 * (self.ends - self.starts).sum() < 7 * len(self.values) else self

    def with_texts_read(self, read: Callable[[str], Cell]) -> Cells:
        """Each text becomes what it stands for: another text, a number or a null."""
        cells = list(map(read, self.texts))
        if cells == self.texts:
            return self
        meanings, are_texts, texts = _numbered(cells)
        places, values, is_text = self.is_text.nonzero()[0], self.values.copy(), self.is_text.copy()
        codes = values[places].astype(np.int64)
        values[places], is_text[places] = meanings[codes], are_texts[codes]
        return replace(self, values=values, is_text=is_text, texts=texts)


def cells_of(rows: Sequence[dict[str, Cell]]) -> Cells:
    names = list(rows[0]) if rows else []
    if all(map(names.__eq__, map(list, rows[1:]))):
        runs = _even_runs(len(rows), len(names))
    else:
        lengths, listed = np.fromiter(map(len, rows), np.int64, len(rows)), coded(list(chain.from_iterable(rows)))
        runs, names = (lengths.cumsum() - lengths, lengths.cumsum(), listed.codes.astype(np.int32)), listed.values
    values, is_text, texts = _numbered(list(chain.from_iterable(map(dict.values, rows))))
    return Cells(*runs, values, is_text, names, texts)


@lru_cache(maxsize=4)
def _even_runs(rows: int, width: int) -> tuple[Ints, Ints, NDArray[np.int32]]:
    """The starts, ends and fields of rows that all have the same names."""
    starts = width * np.arange(rows)
    return starts, starts + width, np.tile(np.arange(width, dtype=np.int32), rows)


def _numbered(cells: list[Any]) -> tuple[Floats, Mask, list[str]]:
    """The values, the marks of text and the texts. `cells` is overwritten."""
    is_text = np.zeros(len(cells), bool)
    texts: dict[str, int] = {}
    if str in map(type, cells):
        for place in (places := list(compress(range(len(cells)), map(isinstance, cells, repeat(str))))):
            cells[place] = texts.setdefault(cells[place], len(texts))
        is_text.put(places, True)
    return np.fromiter(cells, np.float64, len(cells)), is_text, list(texts)


def cells_of_table(names: list[str], numbers: Floats, others: dict[int, Coded[Any]]) -> Cells:
    """From rows by names, in which infinity is a cell that its row lacks. `others` replace some of the columns."""
    is_text, texts = np.zeros(numbers.shape, bool), list[str]()
    if others:
        values, are_texts, texts = _numbered([each for column in others.values() for each in (*column.values, None)])
        start = 0
        for place, column in others.items():
            own, start = slice(start, end := start + len(column.values) + 1), end
            numbers[:, place], is_text[:, place] = values[own][column.codes], are_texts[own][column.codes]
    starts, ends, fields = _even_runs(*numbers.shape)
    if np.count_nonzero(is_there := numbers != np.inf) == numbers.size:
        return Cells(starts, ends, fields, numbers.ravel(), is_text.ravel(), names, texts)
    ends = (lengths := np.count_nonzero(is_there, axis=1)).cumsum()
    return Cells(ends - lengths, ends, fields[is_there.ravel()], numbers[is_there], is_text[is_there], names, texts)


class Batch(msgspec.Struct, gc=False):
    """Events and label messages, in order. The columns mean what the fields of an `Event` do."""

    ids: list[str | int]
    streams: Coded[str]
    times: Floats  # NaN for none
    cells: Cells
    labels: Coded[Label]
    kinds: Ints
    names_stream: Mask
    states_time: Mask
    kept: list[Any] | None = None  # what each row's answer needs of its record. The engine and the journal do not

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Batch:
        ids, kept = _taken(self.ids, rows), self.kept and _taken(self.kept, rows)
        columns = self.streams[rows], self.times[rows], self.cells[rows], self.labels[rows]
        return Batch(ids, *columns, self.kinds[rows], self.names_stream[rows], self.states_time[rows], kept)

    def __iter__(self) -> Iterator[Event]:
        """Row by row, for code that is in no hurry."""
        times = np.where(np.isnan(self.times), None, self.times).tolist()  # type: ignore[call-overload]
        columns: list[Any] = [self.ids, self.streams.tolist(), times, self.cells.tolist(), self.labels.tolist()]
        return map(
            Event, *columns, self.kinds.tolist(), self.names_stream.tolist(), self.states_time.tolist(), strict=True
        )

    def trimmed(self) -> Batch:
        """Without what only the rows of some larger batch used."""
        return replace(self, streams=self.streams.pruned(), cells=self.cells.trimmed(), labels=self.labels.pruned())


def _taken[T](items: list[T], rows: Rows) -> list[T]:
    return items[rows] if isinstance(rows, slice) else list(map(items.__getitem__, rows.tolist()))


def batch_of(events: Sequence[Event]) -> Batch:
    return Batch(
        [event.id for event in events],
        coded([event.stream for event in events]),
        np.array([event.time for event in events], np.float64),
        cells_of([event.features for event in events]),
        coded([event.label for event in events]),
        np.array([event.kind for event in events], np.int64),
        np.array([event.names_stream for event in events], bool),
        np.array([event.states_time for event in events], bool),
    )


def concatenated(batches: Sequence[Batch]) -> Batch:
    if len(batches := [batch for batch in batches if len(batch)]) < 2:
        return batches[0] if batches else batch_of([])
    batches = [batch.trimmed() for batch in batches]
    return Batch(
        list(chain.from_iterable(batch.ids for batch in batches)),
        _joined_codes([batch.streams for batch in batches]),
        np.concatenate([batch.times for batch in batches]),
        _joined_cells([batch.cells for batch in batches]),
        _joined_codes([batch.labels for batch in batches]),
        np.concatenate([batch.kinds for batch in batches]),
        np.concatenate([batch.names_stream for batch in batches]),
        np.concatenate([batch.states_time for batch in batches]),
        list(chain.from_iterable(batch.kept or [None] * len(batch) for batch in batches))
        if any(batch.kept for batch in batches)
        else None,
    )


def _joined_codes[T](parts: Sequence[Coded[T]]) -> Coded[T]:
    merged = coded([value for part in parts for value in (None, *part.values)])
    firsts = np.cumsum([1, *(len(part.values) + 1 for part in parts)]).tolist()
    codes = [merged.codes[first + part.codes] for first, part in zip(firsts, parts, strict=False)]
    return Coded(np.concatenate(codes), merged.values)


def _joined_cells(parts: Sequence[Cells]) -> Cells:
    names = coded([name for part in parts for name in part.names])
    codes, texts = names.codes.astype(np.int32), list[str]()
    arrays, cells, named = [], 0, 0
    for part in parts:
        fields = part.fields if part.names == names.values else codes[named : named + len(part.names)].take(part.fields)
        values = part.values + np.float64(len(texts)) * part.is_text if texts else part.values
        arrays.append((part.starts + cells, part.ends + cells, fields, values, part.is_text))
        cells, named = cells + len(part.values), named + len(part.names)
        texts += part.texts
    starts, ends, fields, values, is_text = map(np.concatenate, zip(*arrays, strict=True))
    return Cells(starts, ends, fields, values, is_text, names.values, texts)
