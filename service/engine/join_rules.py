"""The join's rules, record by record, as one compiled loop. `join.py` prepares its arrays and does the rare work."""

import math
from typing import Any, Final

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine import ledger
from driftchain.service.engine.ledger import (
    ANY_STREAM,
    ASSUMED,
    EARLY_LABEL,
    LABELLED,
    NO_ROW,
    UNKNOWN_CONTENT,
    UNSETTLED,
    Heads,
    Records,
)
from driftchain.service.engine.spellings import class_for, has_room_for
from driftchain.service.engine.wait_clock import WAITS_PER_WITNESS, deadline, vote
from driftchain.streams.event import EVENT

PREDICT = NO_LABEL = -1
MOST_ITEMS_PER_RECORD: Final = 2 + WAITS_PER_WITNESS
TAKEN, REPEATED, TOO_MANY_CLASSES, AMBIGUOUS_LABEL = range(4)
# The rows of an agenda, and of the records' table.
ROW, CLASS, POSITION = range(3)
KIND, ID, STREAM, SPELLING, CONTENT, VERDICT = range(6)

COUNTS: Final = (
    *("events_repeated", "events_expired", "events_sampled_out"),
    *("labels_duplicate", "labels_unmatched", "labels_assumed"),
)
TALLY = np.dtype(
    [
        *((name, "i8") for name in COUNTS),
        ("waiting_events", "i8"),
        ("waiting_labels", "i8"),
        ("events_held", "i8"),  # ever, as are the labels
        ("labels_held", "i8"),
        ("newly_labelled", "i8"),  # settled in the newer generation, as are the assumed
        ("newly_assumed", "i8"),
        ("rows", "i8"),
        ("free", "i8"),  # rows that may be used again
        ("freed", "i8"),  # rows that may once the agenda in hand is done
        ("items", "i8"),  # on that agenda
        ("classes", "i8"),
        ("last_deadline", "f8"),  # no wait ends after this
    ]
)


@jitable
def draw(id: Real) -> Real:
    """Uniform on (0, 1) by the id's key."""
    return ((id >> 11 & 2**53 - 1) + 0.5) / 2**53


@jitable
def _note(agenda: Ints, tally: Any, row: int, label: int, position: int) -> None:
    agenda[ROW, tally.items], agenda[CLASS, tally.items], agenda[POSITION, tally.items] = row, label, position
    tally.items += 1


@jitable
def _release(entry: Any, freed: Ints, tally: Any) -> None:
    freed[tally.freed], entry.row = entry.row, NO_ROW
    tally.freed += 1
    tally.waiting_events -= 1


@jitable
def _learn(entry: Any, label: int, is_assumed: bool, position: int, agenda: Ints, freed: Ints, tally: Any) -> None:
    _note(agenda, tally, whole(entry.row), label, position)
    entry.settled, entry.settled_content, entry.is_old = ASSUMED if is_assumed else LABELLED, entry.content, False
    tally.newly_assumed += is_assumed
    tally.newly_labelled += not is_assumed
    _release(entry, freed, tally)


@compiled
def take_records(
    start: int,
    records: Ints,
    times: Floats,
    agenda: Ints,
    entries: Records,
    heads: Heads,
    heap: Records,
    all_sizes: Records,
    clocks: Records,
    clock_times: Floats,
    spare: Floats,
    tallies: Records,
    free: Ints,
    freed: Ints,
    spellings: Ints,
    most_classes: int,
    assumed: int,
    even_rate: float,
    most_events: int,
    most_labels: int,
) -> int:
    """Returns where it stopped: at the end, or after a record that was refused or that left too much waiting.

    `assumed` is the spelling of `unlabelled_as`, or -1. Only the share `even_rate` of new events may wait.
    """
    sizes, clock, tally = all_sizes[0], clocks[0], tallies[0]
    for position in range(start, len(times)):
        id, stream, spelling = records[ID, position], records[STREAM, position], records[SPELLING, position]
        is_event, time = records[KIND, position] == EVENT, times[position]

        # 1. An event's time may end the waits of others.
        if is_event and time == time:
            first = ledger.first_deadline(entries, heap, sizes, time)
            for _ in range(vote(clock, clock_times, spare, time, first, tally.waiting_events)):
                entry = entries[heap[0].entry]
                label, is_assumed = whole(entry.label), entry.label < 0 and assumed >= 0
                if is_assumed:
                    label = class_for(spellings, tally, assumed)
                    tally.labels_assumed += 1
                if label >= 0:
                    _learn(entry, label, is_assumed, position, agenda, freed, tally)
                else:
                    tally.events_expired += 1
                    _release(entry, freed, tally)
                if time <= ledger.first_deadline(entries, heap, sizes, time):
                    clock.witnesses = clock.lead = 0  # the next waits need witnesses of their own
                    break

        if spelling >= 0 and not has_room_for(spellings, tally, spelling, most_classes):
            records[VERDICT, position] = TOO_MANY_CLASSES
            return position + 1

        # 2. A label message joins its event, or waits for it.
        if not is_event:
            if spelling < 0:
                continue
            at, is_ambiguous, was_labelled = ledger.look_up(entries, heads, id, stream)
            if is_ambiguous:
                records[VERDICT, position] = AMBIGUOUS_LABEL
                return position + 1
            if at < 0 and not was_labelled:
                entry = entries[ledger.find_or_add(entries, heads, sizes, id, stream)]
                if entry.row != EARLY_LABEL:
                    tally.labels_held += 1
                    tally.waiting_labels += 1
                    entry.row, entry.label, entry.number = EARLY_LABEL, spelling, tally.labels_held
                    entry.deadline = deadline(clock, time)
                    if tally.waiting_labels > most_labels:
                        return position + 1
                    continue
            if at < 0 or entries[at].label >= 0:
                tally.labels_duplicate += 1
                continue
            label = entries[at].label = class_for(spellings, tally, spelling)
            if assumed < 0:
                _learn(entries[at], label, assumed >= 0, position, agenda, freed, tally)
            continue

        # 3. An event is answered, even if it has come before.
        label = class_for(spellings, tally, spelling) if spelling >= 0 else NO_LABEL
        row = free[tally.free - 1] if tally.free else tally.rows
        tally.rows += not tally.free
        tally.free -= tally.free > 0
        _note(agenda, tally, row, whole(PREDICT), position)
        at, content = ledger.find_or_add(entries, heads, sizes, id, stream), records[CONTENT, position]
        entry = entries[at]
        is_repeat = entry.row >= 0 and (entry.content == content or (entry.content == UNKNOWN_CONTENT and label < 0))
        if is_repeat or (entry.settled != UNSETTLED and entry.settled_content == content):
            freed[tally.freed] = row
            tally.freed += 1
            tally.events_repeated += 1
            records[VERDICT, position] = REPEATED
            continue
        if entry.row >= 0:  # the id has come again with other content
            tally.events_expired += 1
            _release(entry, freed, tally)

        # 4. It takes up a label that came first, and is then learned or waits.
        for names_stream in range(1, -1 if tally.waiting_labels else 1, -1):
            early = at if names_stream else ledger.find(entries, heads, id, whole(ANY_STREAM))
            if early >= 0 and entries[early].row == EARLY_LABEL:
                entries[early].row, spelling = NO_ROW, whole(entries[early].label)
                tally.waiting_labels -= 1
                if entries[early].deadline < clock.usual or not has_room_for(spellings, tally, spelling, most_classes):
                    tally.labels_unmatched += 1
                elif label >= 0:
                    tally.labels_duplicate += 1
                else:
                    label = class_for(spellings, tally, spelling)
        entry.row, entry.label, entry.content = row, label, content
        tally.waiting_events += 1
        if label >= 0 and assumed < 0:
            _learn(entry, label, assumed >= 0, position, agenda, freed, tally)
            continue
        tally.events_held += 1
        entry.number, entry.deadline = tally.events_held, deadline(clock, time)
        tally.last_deadline = max(tally.last_deadline, entry.deadline)
        if draw(id) > even_rate:
            tally.events_sampled_out += 1
            _release(entry, freed, tally)
        elif entry.deadline < math.inf:
            ledger.push_deadline(heap, sizes, entry, at)
        if tally.waiting_events > most_events:
            return position + 1
    return len(times)
