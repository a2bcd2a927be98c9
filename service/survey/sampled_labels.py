"""What the engine's join makes of the labels in a sample, for `check`."""

import math
from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace

from driftchain.models.arrays import Floats
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.feedback.pacing import PUBLISHED
from driftchain.service.engine.waiting.agenda import SCORE
from driftchain.service.replay.batches import DryJoin
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, LABEL, Label
from driftchain.streams.messages import class_name

WAIT_MARGIN = 1.25  # over the slowest label
_FOR_EVER, _LISTED = "3000000d", 5


def join_sample(records: Batch, config: EngineConfig) -> tuple[list[Label | None], dict[str, Any]]:
    """Each event's label, and the join's figures. The records are in order of arrival, with their kinds settled.

    The join is one that forgets nothing, so that it also finds the labels which the model's own would get too late.
    """
    is_event, messages = records.kinds == EVENT, int(np.count_nonzero(records.kinds == LABEL))
    # Every label is to be joined, whatever the limits on classes and on what waits.
    roomy = {"max_classes": len(records) + 1, "max_waiting": None, "label_wait": _FOR_EVER, "unlabelled_as": None}
    join = DryJoin(config.model_copy(update=roomy))
    labels: list[Label | None] = [None] * len(records)
    clocks = np.append(records.times, np.nan)[np.maximum.accumulate(np.where(is_event, np.arange(len(records)), -1))]
    event_in_row: dict[int, int] = {}
    delays, ambiguous, start = list[tuple[int, float]](), 0, 0
    for told, agenda in join.run(replace(records, times=np.full(len(records), np.nan))):
        columns = agenda.rows, agenda.labels, agenda.uses, start + agenda.positions
        for row, label, uses, position in zip(*(column.tolist() for column in columns), strict=True):
            if label < 0:
                event_in_row[row] = position
            elif uses & SCORE:
                labels[event_in_row[row]] = join.classes[label]
                if not is_event[position] and (delay := clocks[position] - records.times[event_in_row[row]]) == delay:
                    delays.append((label, max(float(delay), 0.0)))
        ambiguous, start = ambiguous + len(agenda.refusals), start + len(told.kinds)

    joined, events = messages - ambiguous - join.unmatched, records[is_event.nonzero()[0]]
    classes, seconds = np.array(delays).reshape(-1, 2).T
    longest, times = float(seconds.max(initial=0)), events.times[~np.isnan(events.times)]
    return [label for label, stays in zip(labels, is_event.tolist(), strict=True) if stays], {
        "label_messages": messages,
        "joined": joined,
        "rate": joined / messages if messages else None,
        "ambiguous": ambiguous,
        "corrected": join.counts["labels_corrected"],
        "too_late": int(np.count_nonzero(seconds > config.wait_seconds)),
        "longest_wait_seconds": longest if joined else None,
        "delays": {
            class_name(join.classes[label]): _quantiles(seconds[classes == label])
            for label, _ in Counter(classes.astype(int).tolist()).most_common(_LISTED)
        },
        "suggested_label_wait": _round_wait(WAIT_MARGIN * longest) if longest else None,
        # Slower labels than these could not have shown in so short a sample.
        "delays_are_cut_short": bool(longest and longest > np.ptp(times) / 2),
        "labelled_events": len(labels) - labels.count(None),
        "repeated_ids": len(events) - len(set(zip(map(str, events.ids), events.streams.tolist(), strict=True))),
    }


def _quantiles(seconds: Floats) -> dict[str, float]:
    return {name: round(float(np.quantile(seconds, share)), 1) for name, share in PUBLISHED.items()}


def _round_wait(seconds: float) -> str:
    unit, size = next((each for each in (("d", 86_400), ("h", 3600)) if seconds >= each[1]), ("m", 60))
    return f"{math.ceil(seconds / size)}{unit}"
