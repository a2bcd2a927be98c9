"""Whether a file runs forward in time. One sorted by store, or newest first, would be scored on the future."""

import math
import statistics
from collections.abc import Iterable, Iterator
from typing import Final

from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.times import write_time
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Event

# The median of so many times is not moved by a wrong one here and there.
_BLOCK: Final = 7
_FEWEST_LATE: Final = 8
_LATE_SHARE: Final = 0.05


def in_time_order(events: Iterable[Event], tolerance: float) -> Iterator[Event]:
    """The same events; raises UserError once many lie more than `tolerance` seconds behind those before them."""
    block: list[float] = []
    reached = previous = -math.inf
    late = 0
    for count, event in enumerate(events, 1):
        if (time := event.time) is not None and event.kind != LABEL:
            if time < reached - tolerance and (late := late + 1) >= max(_FEWEST_LATE, _LATE_SHARE * count):
                raise UserError(
                    f"the rows are not in time order: {late:,} of the first {count:,} are far behind earlier ones "
                    f"(row {excerpt(event.id)} is at {write_time(time)}, after rows at {write_time(reached)}); "
                    "pass --order time to sort them, or --order file if they arrived like this"
                )
            block.append(time)
            if len(block) == _BLOCK:
                median = statistics.median_low(block)
                reached, previous, block = max(reached, min(previous, median)), median, []
        yield event


def sorted_by_time(events: Iterable[Event]) -> list[Event]:
    """Holds them all in memory. A row with no time stays behind the row before it."""
    timed, last = [], -math.inf
    for event in events:
        last = last if event.time is None else event.time
        timed.append((last, event))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]
