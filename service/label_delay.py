"""Holds labels back as the real world does, for `backtest`, `send` and `demo`."""

import heapq
import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from msgspec.structs import replace

from driftchain.service.engine.config import EngineConfig
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Event
from driftchain.streams.spans import parse_span

# How many of the coming rows a time is weighed against.
_NEAR: Final = 5
_FAR: Final = 2047


def parse_delay(delay: str | int | None) -> tuple[int | None, float | None]:
    """`(rows, None)` or `(None, seconds)`."""
    try:
        return parse_span(delay or 0)
    except ValueError as error:
        raise UserError(f"label delay: {error}, or a count of rows") from None


def delay_labels(events: Iterable[Event], delay: str | int | None, limits: EngineConfig) -> Iterator[Event]:
    """The events without their labels, and each label as a message before the first event that may know it.

    That is the first event at or after the label's time plus `delay`, or `delay` rows on if it is a bare number.
    Labels still held at the end follow the last event. Raises UserError where an engine with these `limits`
    would have forgotten an event before its label came.
    """
    rows, seconds = parse_delay(delay)
    if seconds and seconds >= limits.wait_seconds:
        raise UserError(f"labels delayed by {delay} would come after their events expire; set a longer --label-wait")
    if rows:
        return _delay(((event, float(row)) for row, event in _count_events(events)), rows, limits)
    return _delay(_with_sound_times(events, seconds), seconds, limits) if seconds else iter(events)


def _delay(clocked: Iterable[tuple[Event, float]], delay: float, limits: EngineConfig) -> Iterator[Event]:
    held: list[tuple[float, int, Event]] = []
    held_events: dict[tuple[str, str], Event] = {}
    for order, (event, now) in enumerate(clocked):
        if event.kind == LABEL:
            yield event
            continue
        while held and held[0][0] <= now:
            message = heapq.heappop(held)[2]
            del held_events[message.stream, str(message.id)]
            yield message
        key = (event.stream, str(event.id))
        if held_events.get(key, event) != event:
            raise UserError(
                f"the id {excerpt(event.id)} comes again before its delayed label, which would join the wrong event; "
                'name a column of unique ids with --id, or number the rows with --id ""'
            )
        if event.label is None or key in held_events:  # a repeat's label is already on its way
            yield event if event.label is None else replace(event, label=None)
            continue
        if len(held) >= limits.max_waiting:
            raise UserError(f"over {limits.max_waiting:,} labels are delayed at once; set a higher --max-waiting")
        # Naming the stream keeps apart two streams that use the same ids.
        message = Event(event.id, event.stream, None, {}, event.label, LABEL)
        heapq.heappush(held, (now + delay, order, message))
        held_events[key] = event
        yield Event(event.id, event.stream, event.time, event.features, None, names_stream=event.names_stream)
    for _, _, message in sorted(held):
        yield message


def _count_events(events: Iterable[Event]) -> Iterator[tuple[int, Event]]:
    row = 0
    for event in events:
        row += event.kind != LABEL
        yield row, event


def _with_sound_times(events: Iterable[Event], delay: float) -> Iterator[tuple[Event, float]]:
    """Each event with its time, or with its neighbours' where it has none or one that is far ahead of theirs.

    A few rows dated next year would otherwise release every held label early.
    """
    source, window = iter(events), deque[Event]()

    def coming_times(rows: int) -> list[float]:
        window.extend(islice(source, max(rows - len(window), 0)))
        return [e.time for e in islice(window, rows) if e.time is not None and e.kind != LABEL]

    def is_ahead(time: float, rows: int) -> bool:
        return len(coming := coming_times(rows)) > 2 and time > statistics.median_low(coming) + delay

    last: float | None = None
    longest_gap = delay
    while (event := window.popleft() if window else next(source, None)) is not None:
        if event.kind != LABEL:
            time = event.time
            if last is None:
                if (time is None or is_ahead(time, _NEAR)) and (coming := coming_times(_NEAR)):
                    time = statistics.median_low(coming)
            elif time is None or (time > last + delay and is_ahead(time, _NEAR)):
                time = last
            elif time > last + longest_gap:
                # A far look is slow, so only a gap that is longer than any before gets one.
                time = last if is_ahead(time, _FAR) else time
                longest_gap = max(longest_gap, time - last)
            if time is None:
                raise UserError("a delay in time needs times: name their column with --time, or delay by rows")
            last = time
        yield event, last or 0.0
