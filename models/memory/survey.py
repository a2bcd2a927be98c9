"""Tells from a sample of events, with no label, which columns hold ids and which could be an entity's habits."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask

SAMPLE_EVENTS = 512
# With fewer values, a one-hot feature for each does as well. Streams have learners of their own, so they need more.
FEWEST_VALUES, FEWEST_STREAMS = 21, 100
LEAST_FILLED = 0.1


class Survey(NamedTuple):
    ids: Ints  # the text columns with many values, those with the most first
    numbers: Ints  # the number columns that vary, the fullest first
    categories: Ints  # the same for text
    filled: Ints  # the columns with any value
    streams: int
    has_times: bool  # so that the time of day can be a habit


def survey(cells: Floats, streams: Floats, times: Floats, is_text: Mask) -> Survey:
    ordered = np.sort(cells, axis=0)
    filled = np.count_nonzero(ordered == ordered, axis=0)
    distinct = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0) + (filled > 0)
    by_values, by_filling = np.argsort(-distinct, kind="stable"), np.argsort(-(4 * filled // len(cells)), kind="stable")
    varies = (distinct > 1) & (filled >= LEAST_FILLED * len(cells))
    return Survey(
        by_values[(is_text & (distinct >= FEWEST_VALUES))[by_values]],
        by_filling[(varies & ~is_text & (distinct > 2))[by_filling]],
        by_filling[(varies & (is_text | (distinct == 2)))[by_filling]],
        filled.nonzero()[0],
        len(np.unique(streams)),
        not np.isnan(times).any(),
    )
