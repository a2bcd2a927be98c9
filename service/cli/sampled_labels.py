"""What the engine's join makes of the labels in a sample, for `check`."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from driftchain.service.engine.config import EngineConfig
from driftchain.service.replay.batches import DryJoin
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, LABEL, Label

_FOR_EVER = "3000000d"


def join_sample(records: Batch, config: EngineConfig) -> tuple[list[Label | None], dict[str, Any]]:
    """Each event's label, and the join's figures. The records are in order of arrival, with their kinds settled.

    A join that forgets nothing shows which labels have an event. The model's own shows how many of those come too late.
    """
    is_event, messages = records.kinds == EVENT, int(np.count_nonzero(records.kinds == LABEL))
    # Every label is to be joined, whatever the limits on classes and on what waits.
    roomy = config.model_copy(update={"max_classes": len(records) + 1, "max_waiting": 2 * len(records) + 2})
    patient = DryJoin(roomy.model_copy(update={"label_wait": _FOR_EVER, "unlabelled_as": None}))
    labels: list[Label | None] = [None] * len(records)
    clocks = np.append(records.times, np.nan)[np.maximum.accumulate(np.where(is_event, np.arange(len(records)), -1))]
    event_in_row: dict[int, int] = {}
    waits, ambiguous, start = [0.0], 0, 0
    for told, agenda in patient.run(replace(records, times=np.full(len(records), np.nan))):
        for row, label, position in zip(*(column.tolist() for column in agenda[:3]), strict=True):
            if label < 0:
                event_in_row[row] = start + position
            else:
                labels[event_in_row[row]] = patient.classes[label]
                waits.append(clocks[start + position] - records.times[event_in_row[row]])
        ambiguous, start = ambiguous + len(agenda.refusals), start + len(told.kinds)

    own = DryJoin(roomy)
    for _ in own.run(records):
        pass
    joined = messages - ambiguous - patient.unmatched
    events = records[is_event.nonzero()[0]]
    return [label for label, stays in zip(labels, is_event.tolist(), strict=True) if stays], {
        "label_messages": messages,
        "joined": joined,
        "rate": joined / messages if messages else None,
        "ambiguous": ambiguous,
        "too_late": max(own.unmatched - patient.unmatched, 0),
        "longest_wait_seconds": float(np.nanmax(waits)) if joined else None,
        "labelled_events": len(labels) - labels.count(None),
        "repeated_ids": len(events) - len(set(zip(map(str, events.ids), events.streams.tolist(), strict=True))),
    }
