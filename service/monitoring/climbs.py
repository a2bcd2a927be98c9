"""What the tests on labels share. Each is Page's CUSUM, sum ← max(0, sum + log likelihood ratio).

With honest probabilities a sum starts a climb to h at most once in exp(h) labels. But real errors come in bunches,
which makes high peaks commoner. The mean height of past peaks says by how much, and the threshold stretches.
"""

import numpy as np

from driftchain.models.arrays import Floats, Real
from driftchain.models.compiled import jitable
from driftchain.service.monitoring.alarms import Moment

CALM = 3.0  # a peak counts from here
_PEAK_MEMORY = 100
_PRIOR_PEAKS = 8


@jitable
def stretched(threshold: float, peak_height: float) -> Real:
    """Above the calm level, peaks of an honest sum have a mean height of 1."""
    return CALM + (threshold - CALM) * max(1.0, peak_height)


@jitable
def note_peak(peak: float, peaks: Floats, heights: Floats, test: int) -> None:
    if peak > CALM:
        peaks[test] += 1
        # Capped, so that one real change does not deafen the test to the next.
        height = min(peak - CALM, 6 * max(1.0, heights[test]))
        heights[test] += (height - heights[test]) / min(peaks[test] + _PRIOR_PEAKS, _PEAK_MEMORY)


def likeliest_change(serials: Floats, times: Floats, log_ratios: Floats) -> Moment:
    """With the labels in the order of their events, the change is what leaves the most evidence after it."""
    newest_first = serials.argsort(kind="stable")[::-1]
    first = newest_first[np.argmax(log_ratios[newest_first].cumsum())]
    return Moment(float(times[first]), int(serials[first]))
