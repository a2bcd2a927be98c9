"""Whether a file runs forward in time. One sorted by store, or newest first, would be scored on the future."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from typing import Final

import numpy as np

from driftchain.service.replay.sound_times import SoundTimes, event_times
from driftchain.streams.batch import Batch, batch_of, concatenated
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.times import write_time
from driftchain.streams.errors import UserError

_FEWEST_LATE: Final = 8
_LATE_SHARE: Final = 0.05
_SORTED_ROWS: Final = 4096  # in a batch


def in_time_order(batches: Iterable[Batch], tolerance: float) -> Iterator[Batch]:
    """The same batches; raises UserError once many events lie more than `tolerance` seconds behind earlier ones."""
    judge, reached, count, late = SoundTimes(tolerance), -math.inf, 0, 0
    ids: list[str | int] = []  # of the undecided events
    for batch in chain(filter(len, batches), [batch_of([])]):
        is_timed = ~np.isnan(times := event_times(batch))
        ids += compress(batch.ids, is_timed.tolist())
        if len(times := judge.add(times[is_timed], is_last=not len(batch))):
            latest = np.maximum.accumulate(np.maximum(times, reached))
            lates, counts = late + np.cumsum(times < latest - tolerance), count + 1 + np.arange(len(times))
            for at in np.flatnonzero(lates >= np.maximum(_FEWEST_LATE, _LATE_SHARE * counts))[:1].tolist():
                raise UserError(
                    f"the rows are not in time order: {lates[at]:,} of the first {counts[at]:,} are far behind earlier "
                    f"ones (row {excerpt(ids[at])} is at {write_time(times[at])}, after rows at "
                    f"{write_time(latest[at])}); "
                    "pass --order time to sort them, or --order file if they arrived like this"
                )
            reached, count, late, ids = latest[-1], counts[-1], lates[-1], ids[len(times) :]
        if len(batch):
            yield batch


def sorted_by_time(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Holds them all in memory. A row with no time stays behind the row before it."""
    batches = list(filter(len, batches))
    times = np.concatenate([np.zeros(0), *(batch.times for batch in batches)])
    if (np.diff(times[~np.isnan(times)]) >= 0).all():
        return iter(batches)
    whole = concatenated(batches)
    last_timed = np.maximum.accumulate(np.where(np.isnan(whole.times), -1, np.arange(len(whole))))
    order = np.append(whole.times, -np.inf)[last_timed].argsort(kind="stable")
    return (whole[order[start : start + _SORTED_ROWS]].trimmed() for start in range(0, len(order), _SORTED_ROWS))
