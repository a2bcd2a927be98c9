"""Holds labels back as the real world does, for `backtest`, `send` and `demo`."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.compiled import compiled
from driftchain.service.engine.columns import Columns
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.event_time import WITNESSES
from driftchain.service.engine.fingerprints import contents_of, keys_of, mixed
from driftchain.service.replay.parked_labels import Held, ParkedLabels
from driftchain.service.replay.sound_times import SoundTimes, event_times
from driftchain.streams.batch import Batch, Coded, batch_of, cells_of, concatenated
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.event import EVENT, LABEL
from driftchain.streams.spans import parse_span

Clocked = Iterator[tuple[Batch, Floats]]  # with the moment of each row: a time, or a count of events


def parse_delay(delay: str | int | None) -> tuple[int | None, float | None]:
    """`(rows, None)` or `(None, seconds)`."""
    try:
        return parse_span(delay or 0)
    except ValueError as error:
        raise UserError(f"label delay: {error}, or a count of rows") from None


def delay_labels(batches: Iterable[Batch], delay: str | int | None, limits: EngineConfig) -> Iterator[Batch]:
    """The events without their labels, and each label as a message before the first event that may know it.

    That is the first event at or after the label's time plus `delay`, or `delay` rows on if it is a bare number.
    Labels still held at the end follow the last event. Raises UserError where an engine with these `limits`
    would have forgotten an event before its label came.
    """
    rows, seconds = parse_delay(delay)
    if seconds and seconds >= limits.wait_seconds:
        raise UserError(f"labels delayed by {delay} would come after their events expire; set a longer --label-wait")
    if rows:
        return _HeldLabels(rows, limits.max_waiting).delay(_counted(batches))
    return _HeldLabels(seconds, limits.max_waiting).delay(_timed(batches, seconds)) if seconds else iter(batches)


class _HeldLabels:
    def __init__(self, delay: float, most: int | None) -> None:
        self._delay, self._most, self._parked = delay, most, ParkedLabels()
        self._soon = Held(batch_of([]), np.zeros(0), *np.zeros((2, 0), np.int64))

    def delay(self, clocked: Clocked) -> Iterator[Batch]:
        for batch, moments in clocked:
            yield self._take(batch, moments)
        while self._parked.count or len(self._soon.due):
            messages, due, *_ = soon = self._with_due(until := self._parked.first_due)
            order = due.argsort(kind="stable")
            self._soon = _only(soon, order[due[order] > until])
            yield messages[order[due[order] <= until]]

    def _with_due(self, moment: float) -> Held:
        messages, due, keys, contents = zip(self._soon, *self._parked.take_due(moment), strict=True)
        return Held(concatenated(messages), np.concatenate(due), np.concatenate(keys), np.concatenate(contents))

    def _take(self, batch: Batch, moments: Floats) -> Batch:
        # Each event, and each label that may fall due, is a candidate that stays from its `start` to its `release`.
        is_event, count = batch.kinds != LABEL, len(batch)
        soon, events = self._with_due(moments[is_event].max(initial=-math.inf)), is_event.nonzero()[0]
        held = len(soon.due)
        starts, due = np.append(np.full(held, -1), events), np.append(soon.due, moments[events] + self._delay)
        releases = np.empty(len(starts), np.int64)
        _find_releases(np.where(is_event, moments, -np.inf), starts, due, releases)
        streams = keys_of(batch.streams.values)[batch.streams.codes]
        keys = np.append(soon.keys, (keys_of(batch.ids) + mixed(streams))[events])
        contents = np.append(
            soon.contents, contents_of(batch, events, Columns(0).read(batch.cells[events]).fingerprints)
        )
        is_parked, differs = self._parked.look_up(keys[held:], contents[held:])
        if differs.any():
            raise _reused(batch.ids[events[differs.argmax()]])
        is_sent = np.append(np.ones(held, bool), (batch.labels.codes[events] >= 0) & ~is_parked)
        _pass_over_repeats(batch, keys, contents, starts, releases, is_sent)
        starts, due, releases, keys, contents = (each[is_sent] for each in (starts, due, releases, keys, contents))
        changes = np.bincount(starts[held:], minlength=count + 1) - np.bincount(releases, minlength=count + 1)
        if self._most and self._parked.count + held + changes.cumsum().max() > self._most:
            raise UserError(f"over {self._most:,} labels are delayed at once; set a higher --max-waiting")

        messages, stays = concatenated([soon.messages, _as_messages(batch[starts[held:]])]), releases == count
        candidates, staying = Held(messages, due, keys, contents), stays.nonzero()[0]
        self._soon = _only(candidates, staying[staying < held])
        self._parked.park(_only(candidates, staying[staying >= held]))
        leaving = (~stays).nonzero()[0]
        leaving = leaving[due[leaving].argsort(kind="stable")]
        labels = Coded(np.where(is_event, -1, batch.labels.codes), batch.labels.values)
        bare = replace(batch, labels=labels, kinds=np.where(is_event, EVENT, LABEL))
        return concatenated([messages[leaving], bare])[
            np.append(releases[leaving], np.arange(count)).argsort(kind="stable")
        ]


def _only(held: Held, rows: Ints) -> Held:
    return Held(held.messages[rows], held.due[rows], held.keys[rows], held.contents[rows])


def _reused(id: str | int) -> UserError:
    return UserError(
        f"the id {excerpt(id)} comes again before its delayed label, which would join the wrong event; "
        'name a column of unique ids with --id, or number the rows with --id ""'
    )


def _as_messages(events: Batch) -> Batch:
    """Naming the stream keeps apart two streams that use the same ids."""
    count = len(events)
    cells, marks = cells_of([{}])[np.zeros(count, np.int64)], np.ones(count, bool)
    return replace(
        events, times=np.full(count, np.nan), cells=cells, kinds=np.full(count, LABEL), names_stream=marks, kept=None
    )


def _pass_over_repeats(batch: Batch, keys: Ints, contents: Ints, starts: Ints, releases: Ints, is_sent: Mask) -> None:
    """A repeat's label is already on its way."""
    ordered = np.sort(keys)
    holders: dict[int, int] = {}
    for at in np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]).nonzero()[0].tolist():
        if (holder := holders.get(keys[at])) is not None and releases[holder] > starts[at]:
            if contents[holder] != contents[at]:
                raise _reused(batch.ids[starts[at]])
            is_sent[at] = False
        elif is_sent[at]:
            holders[keys[at]] = at


@compiled
def _find_releases(moments: Floats, starts: Ints, due: Floats, releases: Ints) -> None:
    """For each start, which must be in order, the first later row whose moment has reached its due; or their number."""
    # The later rows that are each ahead of all before them, the nearest last.
    leaders, size, row = np.empty(len(moments), np.int64), 0, len(moments) - 1
    for at in range(len(starts) - 1, -1, -1):
        while row > starts[at]:
            while size and moments[leaders[size - 1]] <= moments[row]:
                size -= 1
            leaders[size] = row
            size, row = size + 1, row - 1
        low, high = 0, size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if moments[leaders[middle]] >= due[at] else (low, middle)
        releases[at] = leaders[low - 1] if low else len(moments)


def _counted(batches: Iterable[Batch]) -> Clocked:
    events = 0.0
    for batch in filter(len, batches):
        counts = events + np.cumsum(batch.kinds != LABEL)
        yield batch, counts
        events = counts[-1]


def _timed(batches: Iterable[Batch], delay: float) -> Clocked:
    """An event with no time, or one that is not believed, takes that of the event before."""
    judge, undecided, last = SoundTimes(delay), batch_of([]), math.nan
    for batch in chain(filter(len, batches), [batch_of([])]):
        times, undecided = event_times(batch), concatenated([undecided, batch])
        sound = judge.add(times[~np.isnan(times)], is_last=not len(batch))
        timed_so_far = np.cumsum(~np.isnan(event_times(undecided)))
        if math.isnan(last) and not len(sound):
            if not timed_so_far.any() and np.count_nonzero(undecided.kinds != LABEL) > (WITNESSES if len(batch) else 0):
                raise UserError("a delay in time needs times: name their column with --time, or delay by rows")
            if len(batch):
                continue
        moments = np.append(sound[:1] if math.isnan(last) and len(sound) else last, sound)
        if count := int(timed_so_far.searchsorted(len(sound), "right")):
            yield undecided[:count], moments[timed_so_far[:count]]
        undecided, last = undecided[count:], moments[-1]
