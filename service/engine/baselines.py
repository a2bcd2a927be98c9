"""What a model must beat: the commonest class so far, and the stream's last known label."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Mask, Singles, grown, only_kept, renumbering, room_for
from driftchain.models.compiled import compiled


class Saved(TypedDict):
    class_counts: Ints
    last: Ints  # by stream


class Baselines:
    def __init__(self, state: Saved | None = None) -> None:
        self._class_counts: Ints = np.array(state["class_counts"]) if state else np.zeros(0, np.int64)
        self._last: Ints = np.array(state["last"]) if state else np.zeros(0, np.int64)

    def state(self) -> Saved:
        return {"class_counts": self._class_counts, "last": self._last}

    def run(self, rows: Ints, streams: Ints, labels: Ints, answers: Ints, shares: Singles) -> None:
        """Write each predicted event's row of `answers` and `shares`, from the labels before it.

        The answers are (majority, repeat last), or -1 before any label. A stream with none yet repeats the majority.
        """
        self._class_counts = grown(self._class_counts, int(labels.max(initial=0)) + 1)
        self._last = grown(self._last, room_for(int(streams.max(initial=0)) + 1), fill=-1)
        _run(rows, streams, labels, answers, shares, self._class_counts, self._last)

    def start_over(self, class_counts: Ints) -> None:
        self._class_counts = class_counts.copy()

    def keep_classes(self, kept: Mask) -> None:
        self._class_counts, self._last = only_kept(self._class_counts, kept), renumbering(kept)[self._last]

    def retire_streams(self, slots: Ints) -> None:
        self._last[slots[slots < len(self._last)]] = -1


@compiled
def _run(
    rows: Ints, streams: Ints, labels: Ints, answers: Ints, shares: Singles, class_counts: Ints, last: Ints
) -> None:
    commonest = seen = known = 0
    for label in range(len(class_counts)):
        commonest = label if class_counts[label] > class_counts[commonest] else commonest
        seen, known = seen + class_counts[label], known + (class_counts[label] > 0)
    for item in range(len(rows)):
        label, stream = labels[item], streams[item]
        if label >= 0:
            seen, known = seen + 1, known + (class_counts[label] == 0)
            class_counts[label] += 1
            if class_counts[label] + (label < commonest) > class_counts[commonest]:
                commonest = label
            if stream >= 0:
                last[stream] = label
        else:
            answers[rows[item], 0] = commonest if class_counts[commonest] else -1
            answers[rows[item], 1] = last[stream] if stream >= 0 and last[stream] >= 0 else answers[rows[item], 0]
            for c in range(shares.shape[1]):  # by Laplace's rule
                count = class_counts[c] if c < len(class_counts) else 0
                shares[rows[item], c] = (count + (count > 0)) / (seen + max(known, 2))
