"""Says after which records the delays are reviewed. That depends on the input alone, and is often while all is new."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Mask, Real
from driftchain.service.engine.feedback.floods import FEWEST_LABELS, LEAST_SHARE

# Records between two reviews: so many times fewer than all so far, within two bounds. The second are for calm times.
PERIODS = (32, 32, 1024), (1, 64, 4096)
# A calm ends with a block of records that has less than this share of the usual labels.
BLOCK, SCARCE = 512, 0.7
DOUBLINGS_UNTIL = 1024  # labels


class Saved(TypedDict):
    records: int
    labels: int  # those of them that had a label
    run: int  # the last that did, in a row
    labels_then: int  # at the last review, as is the next
    records_then: int
    is_calm: bool
    in_block: int  # labels
    scarce: float  # so many are too few for a block


class Reviews:
    def __init__(self, saved: Saved | None = None) -> None:
        self._counts = Saved(
            records=0, labels=0, run=0, labels_then=0, records_then=0, is_calm=False, in_block=0, scarce=0.0
        ) | (saved or {})

    def state(self) -> Saved:
        return self._counts.copy()

    def room(self, has_label: Mask) -> int:
        """How many of these records may pass before the next review: at least one."""
        counts = self._counts
        count = min(self._period - counts["records"] % self._period, len(has_label))
        if counts["labels"] < DOUBLINGS_UNTIL:
            count = min(count, 1 + int(has_label.cumsum().searchsorted(self._next_doubling - counts["labels"])))
        if counts["scarce"] and len(ends := np.arange(BLOCK - counts["records"] % BLOCK, count, BLOCK)):
            sums = np.add.reduceat(has_label[: ends[-1]], np.append(0, ends[:-1]))
            sums[0] += counts["in_block"]
            count = int(ends[sums < counts["scarce"]].min(initial=count))
        if counts["run"] + count >= self._long_run(counts["labels"]):
            bare = (~has_label[:count]).nonzero()[0]
            runs = np.diff(bare, prepend=-1 - counts["run"]) - 1
            ends = bare[(runs >= self._long_run(counts["labels"] + bare - np.arange(len(bare)))) & (bare > 0)]
            count = int(ends[0]) if len(ends) else count
        return count

    def is_due_before(self, has_label: bool) -> bool:
        """At the first event after what may have been a flood."""
        return not has_label and bool(self._counts["run"] >= self._long_run(self._counts["labels"]))

    def is_due_after(self, has_label: Mask) -> bool:
        """Counts these records."""
        counts, period, doubling = self._counts, self._period, self._next_doubling
        labels = int(np.count_nonzero(has_label))
        counts["records"], counts["labels"] = counts["records"] + len(has_label), counts["labels"] + labels
        counts["run"] = counts["run"] + labels if labels == len(has_label) else int(has_label[::-1].argmin())
        in_block = (counts["records"] - 1) % BLOCK + 1
        counts["in_block"] *= in_block > len(has_label)
        counts["in_block"] += int(np.count_nonzero(has_label[-in_block:]))
        is_scarce = in_block == BLOCK and counts["in_block"] < counts["scarce"]
        counts["in_block"] *= in_block < BLOCK
        return is_scarce or counts["records"] % period == 0 or counts["labels"] == doubling <= DOUBLINGS_UNTIL

    def note_calm(self, is_calm: bool) -> None:
        counts = self._counts
        counts["is_calm"] = is_calm
        counts["scarce"] = is_calm * SCARCE * BLOCK * counts["labels"] / max(counts["records"], 1)

    def take_has_events(self) -> bool:
        """Whether a record with no label has come since this was last asked."""
        counts = self._counts
        has_events = counts["records"] - counts["records_then"] > counts["labels"] - counts["labels_then"]
        counts["records_then"], counts["labels_then"] = counts["records"], counts["labels"]
        return has_events

    @property
    def _period(self) -> int:
        share, fewest, most = PERIODS[self._counts["is_calm"]]
        return min(max((1 << self._counts["records"].bit_length() >> 1) // share, fewest), most)

    @property
    def _next_doubling(self) -> int:
        return 1 << self._counts["labels"].bit_length()

    @staticmethod
    def _long_run(labels: Real) -> Real:
        return np.maximum(FEWEST_LABELS, LEAST_SHARE * labels)
