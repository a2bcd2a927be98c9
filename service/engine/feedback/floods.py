"""Tells when labels are history that is being loaded after its events, and not news.

A *flood* is a large part of all the labels so far, for events of different times, while event time all but stands.
"""

from typing import Any, TypedDict, cast

import numpy as np

from driftchain.models.compiled import jitable

FEWEST_LABELS, LEAST_SHARE = 32, 1 / 3
# A burst lasts until the clock has moved by this share of all the time so far.
LONGEST_BURST = 0.02
LEAST_NEW_SHARE = 0.05  # of its labels, for it to be learned once more
LABELS_PER_EVENT = 4  # during it. Labels that keep up with their events are at most one for each
EVENTS_TO_GO_LIVE = 32  # after the first label

_FIELDS = [
    ("first_time", "f8"),
    ("burst", "i8"),
    ("burst_at", "f8"),
    ("events_before", "i8"),
    ("events_since", "i8"),
    ("oldest", "f8"),
    ("newest", "f8"),
    ("reviewed", "i8"),
    ("relearned", "i8"),
    ("unlabelled_events", "i8"),
    ("is_timed", "?"),
    ("is_loading", "?"),
]


class Saved(TypedDict):
    first_time: float
    burst: int  # label messages
    burst_at: float
    events_before: int
    events_since: int  # until its last label
    oldest: float  # of their events
    newest: float
    reviewed: int  # the burst's size at the last review
    relearned: int  # and when the model last learned it all again
    unlabelled_events: int  # those before the first label
    is_timed: bool
    is_loading: bool  # labels may be on their way for events whose waits have ended, so those are kept


class Floods:
    def __init__(self, saved: Saved | None = None) -> None:
        self.record = np.zeros(1, np.dtype(_FIELDS, align=True))
        self.record["is_loading"] = True
        for name, value in (saved or {}).items():
            self.record[name] = value
        self.now: Any = self.record[0]

    def state(self) -> Saved:
        return cast(Saved, {name: self.now[name].item() for name, _ in _FIELDS})

    def review(self, labels: int, events: int, is_needed: bool) -> bool:
        """Whether the model should learn it all again, now that it `is_needed` to answer events.

        While labels keep coming between those events, that is each time they have doubled, and when they stop.
        """
        own = self.now
        burst, is_large = int(own["burst"]), own["burst"] >= LEAST_SHARE * labels
        new = burst - own["relearned"]
        is_flood = is_large and burst >= FEWEST_LABELS and own["newest"] > own["oldest"]
        is_flood &= new >= max(LABELS_PER_EVENT * own["events_since"], LEAST_NEW_SHARE * burst)
        is_due = is_needed and is_flood and (burst >= 2 * own["relearned"] or own["reviewed"] == burst)
        own["unlabelled_events"] = own["unlabelled_events"] if labels else events
        is_growing = is_large and (burst > own["reviewed"] or is_flood)
        own["is_loading"] = is_growing or events < own["unlabelled_events"] + EVENTS_TO_GO_LIVE
        own["reviewed"] = burst
        if is_due:
            own["relearned"], own["events_before"] = burst, events
        return bool(is_due)


@jitable
def note_label_message(flood: Any, now: float, began: float, events: int) -> None:
    if not flood.burst or abs(now - flood.burst_at) > LONGEST_BURST * (now - flood.first_time):
        flood.burst = flood.reviewed = flood.relearned = 0
        flood.burst_at, flood.oldest, flood.newest, flood.events_before = now, began, began, events
    flood.burst, flood.events_since = flood.burst + 1, events - flood.events_before
    flood.oldest, flood.newest = min(flood.oldest, began), max(flood.newest, began)
