"""What a model must beat: the commonest class so far, and the stream's last known label."""

import numpy as np

from driftchain.models.arrays import Ints, Mask, State, grown, only_kept, renumbering, room_for
from driftchain.models.compiled import compiled


class Baselines:
    def __init__(self, state: State | None = None) -> None:
        self._class_counts: Ints = np.array(state["class_counts"]) if state else np.zeros(0, np.int64)
        self._last: Ints = np.array(state["last"]) if state else np.zeros(0, np.int64)

    def state(self) -> State:
        return {"class_counts": self._class_counts, "last": self._last}

    def run(self, rows: Ints, streams: Ints, labels: Ints, answers: Ints) -> None:
        """Write (majority, repeat last) into each predicted event's row of `answers`; -1 where there is none yet."""
        self._class_counts = grown(self._class_counts, int(labels.max(initial=0)) + 1)
        self._last = grown(self._last, room_for(int(streams.max(initial=0)) + 1), fill=-1)
        _run(rows, streams, labels, answers, self._class_counts, self._last)

    def keep_classes(self, kept: Mask) -> None:
        self._class_counts, self._last = only_kept(self._class_counts, kept), renumbering(kept)[self._last]

    def retire_streams(self, slots: Ints) -> None:
        self._last[slots[slots < len(self._last)]] = -1


@compiled
def _run(rows: Ints, streams: Ints, labels: Ints, answers: Ints, class_counts: Ints, last: Ints) -> None:
    for item, label in enumerate(labels):
        stream = streams[item]
        if label >= 0:
            class_counts[label] += 1
            if stream >= 0:
                last[stream] = label
        else:
            commonest = class_counts.argmax()
            answers[rows[item], 0] = commonest if class_counts[commonest] else -1
            answers[rows[item], 1] = last[stream] if stream >= 0 else -1
