"""Which events a step's scores are about: when they were answered, and what share of them has a label by now."""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Scored
from driftchain.service.monitoring.dates import iso

_MOST_SPANS = 512
_FIRST_TIME, _LAST_TIME, _TIMES, _TIMED, _SERIALS, _END, _SUMS = range(7)
_NO_SUMS = math.inf, -math.inf, 0.0, 0.0, 0.0, 0.0


class Saved(TypedDict):
    starts: Ints  # of spans of events, as serials. The last span is open
    labels: Floats  # by span: in all, and in this step
    sums: Floats  # of this step's labels


class Coverage:
    def __init__(self, first: int, saved: Saved | None = None) -> None:
        """`first` is the serial from which labels have been counted."""
        self._starts = np.array(saved["starts"] if saved else [first], np.int64)
        self._labels = np.array(saved["labels"]) if saved else np.zeros((1, 2))
        self._sums = np.array(saved["sums"] if saved else _NO_SUMS)

    def state(self) -> Saved:
        return {"starts": self._starts, "labels": self._labels, "sums": self._sums}

    def see(self, scored: Scored, is_first: Mask) -> None:
        _count(scored.dates.serials, scored.dates.answered_at, is_first, self._starts, self._labels, self._sums)

    def close(self, now: float) -> dict[str, Any] | None:
        first_time, last_time, times, timed, serials, end = self._sums.tolist()
        if end > self._starts[-1]:
            self._starts, self._labels = np.append(self._starts, int(end)), np.vstack((self._labels, [0, 0]))
        (labels, fresh), covers = self._labels[:-1].T, None
        if count := float(fresh.sum()):
            covers = {
                "from": iso(first_time if timed else None),
                "to": iso(last_time if timed else None),
                "middle_event": round(serials / count),
                "age_seconds": round(max(now - times / timed, 0.0), 3) if timed and now == now else None,
                "complete": round(min(float(fresh @ (labels / np.diff(self._starts))) / count, 1.0), 4),
            }
        self._labels[:, 1], self._sums[:] = 0, _NO_SUMS
        if len(self._starts) > _MOST_SPANS:
            kept = np.append(np.arange(0, _MOST_SPANS // 2, 2), np.arange(_MOST_SPANS // 2, len(self._starts)))
            self._starts, self._labels = self._starts[kept], np.add.reduceat(self._labels, kept)
        return covers


@compiled
def _count(serials: Ints, times: Floats, is_first: Mask, starts: Ints, labels: Floats, sums: Floats) -> None:
    for at in range(len(serials)):
        if not is_first[at] or serials[at] < starts[0]:
            continue
        low, high = 0, len(starts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if starts[middle] <= serials[at] else (low, middle)
        labels[low, 0] += 1
        labels[low, 1] += 1
        sums[_SERIALS] += serials[at]
        sums[_END] = max(sums[_END], serials[at] + 1)
        if times[at] == times[at]:
            sums[_FIRST_TIME], sums[_LAST_TIME] = min(sums[_FIRST_TIME], times[at]), max(sums[_LAST_TIME], times[at])
            sums[_TIMES] += times[at]
            sums[_TIMED] += 1
