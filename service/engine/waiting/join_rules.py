"""The join's rules, record by record, as one compiled loop. `join.py` prepares its arrays and does the rare work."""

import math
from typing import Any, Final

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine.feedback.floods import note_label_message
from driftchain.service.engine.waiting import chains, wait_clock
from driftchain.service.engine.waiting.agenda import PREDICT
from driftchain.service.engine.waiting.entry import (
    ANY_STREAM,
    DEAD,
    EARLY_LABEL,
    IN_MEMORY,
    NONE,
    OPEN,
    UNKNOWN_CONTENT,
    Places,
    Records,
    has_row,
    touch,
)
from driftchain.service.engine.waiting.labelling import (
    DUE,
    ENDED,
    LABELLED,
    LABELLED_AHEAD,
    attend,
    count_open,
    note,
    start_of,
)
from driftchain.service.engine.waiting.ledger import STRATA, TIMES, WAITS
from driftchain.service.engine.waiting.spellings import class_for, class_of, has_room_for
from driftchain.streams.event import EVENT

MOST_ITEMS_PER_RECORD: Final = 3 + STRATA + wait_clock.WAITS_PER_WITNESS
MOST_CHANGES_PER_RECORD: Final = 3 + MOST_ITEMS_PER_RECORD
TAKEN, STRAY, REPEATED, TOO_MANY_CLASSES, AMBIGUOUS_LABEL = range(5)
# The rows of the records' table.
KIND, ID, STREAM, SPELLING, CONTENT, STATES_TIME, JOINED, STRAYS, VERDICT = range(9)
# So many labels that wait for their events are history that was loaded first, and not a race between two topics.
LOADED_FIRST: Final = 32
LONGEST_AGE: Final = 1e300


@jitable
def draw(id: Real) -> Real:
    """Uniform on (0, 1) by the id's key."""
    return ((id >> 11 & 2**53 - 1) + 0.5) / 2**53


@jitable
def _first_deadline(entries: Records, tally: Any, cursors: Ints, wait: float) -> Real:
    while cursors[WAITS] < tally.size and entries[cursors[WAITS]].state != OPEN:
        cursors[WAITS] += 1
    since = entries[cursors[WAITS]].since if cursors[WAITS] < tally.size else math.nan
    return since + wait if since == since else math.inf


@jitable
def _kill(entries: Records, at: int, tally: Any, changed: Places) -> None:
    touch(entries, at, tally, changed)
    count_open(entries[at], tally, whole(-1))
    tally.early_labels -= entries[at].state == EARLY_LABEL
    entries[at].state = DEAD


@compiled
def take_records(
    start: int,
    records: Ints,
    times: Floats,
    clock_times: Floats,
    agenda: Ints,
    desks: Records,
    spellings: Ints,
    entries: Records,
    links: Records,
    heads: Places,
    tallies: Records,
    changed: Places,
    cursors: Ints,
    owners: Ints,
    free: Ints,
    clocks: Records,
    recent_times: Floats,
    spare: Floats,
    floods: Records,
    ages: Floats,
    paces: Records,
    is_paced: Mask,
    is_deciding: Mask,
    arrivals: Floats,
    lessons: Floats,
) -> int:
    """Returns where it stopped: at the end, or after a record that was refused or that left too much waiting."""
    desk, tally, clock, flood, pace = desks[0], tallies[0], clocks[0], floods[0], paces[0]
    index = entries, links, heads, tallies
    at_hand = agenda, desks, spellings, entries, tallies, changed, cursors, paces, is_paced, is_deciding, arrivals
    no_label = whole(NONE)
    for position in range(start, len(times)):
        id, stream, spelling = records[ID, position], records[STREAM, position], records[SPELLING, position]
        is_event, time, is_dated = records[KIND, position] == EVENT, times[position], records[STATES_TIME, position] > 0
        desk.position, desk.is_timed = position, clock_times[position] == clock_times[position]
        desk.now = clock_times[position] if desk.is_timed else tally.numbers

        # 1. With each event, a lesson of each stratum may fall due. Their time stands still while labels stay away.
        if is_event:
            pace.quiet += 1
            pace.crowd = max(pace.crowd - pace.room_per_event, 0.0)
            if pace.quiet <= pace.patience or desk.now <= pace.heard_at + pace.grace:
                pace.horizon = desk.now
        items = desk.items
        for stratum in range(STRATA if is_event and (tally.held or desk.guess >= 0) else 0):
            while cursors[stratum] < tally.size:
                at, entry = cursors[stratum], entries[cursors[stratum]]
                is_own = entry.number % STRATA == stratum and entry.state == OPEN and entry.taught < 0
                began = start_of(entry, desk)
                # One that is dated ahead of the clock must not hold back the rest.
                if is_own and not (pace.horizon - began if began <= desk.now else LONGEST_AGE) > ages[stratum]:
                    break
                cursors[stratum] += 1
                if is_own and (entry.label >= 0 or desk.guess >= 0):
                    attend(at, whole(DUE), no_label, *at_hand, lessons)
                    break
        if is_event:
            pace.rush = (pace.rush + 1) * (desk.items - items > STRATA // 2)

        # 2. An event's time may end the waits of others.
        if is_event and time == time:
            judged = wait_clock.take_time(clock, recent_times, spare, time, tally.open, tally.numbers)
            while judged and cursors[TIMES] < tally.size and entries[cursors[TIMES]].number < judged:
                entry = entries[cursors[TIMES]]
                if entry.state == OPEN and wait_clock.judged(clock, entry.since) != entry.since:
                    touch(entries, cursors[TIMES], tally, changed)
                    entry.since = clock.floor
                cursors[TIMES] += 1
            first = _first_deadline(entries, tally, cursors, clock.wait)
            for _ in range(wait_clock.vote(clock, time, first, tally.open)):
                if desk.waits_until <= first:
                    break
                attend(cursors[WAITS], whole(ENDED), no_label, *at_hand, lessons)
                first = _first_deadline(entries, tally, cursors, clock.wait)
                if time <= first:
                    clock.witnesses = clock.lead = 0  # the next waits need witnesses of their own
                    break

        if spelling >= 0 and not has_room_for(spellings, desk, spelling):
            records[VERDICT, position] = TOO_MANY_CLASSES
            return position + 1
        if spelling < 0 and not is_event:
            continue
        if stream == ANY_STREAM:
            at, other, early = chains.find_in_any_stream(*index, id)
        else:
            at, other, early = chains.find(*index, id, stream)

        # 3. A label message joins its event, corrects its label, or waits for it.
        if not is_event:
            label = class_of(spellings, spelling)
            is_known = at >= 0 and label >= 0 and class_of(spellings, whole(entries[at].label)) == label
            if stream == ANY_STREAM and other >= 0 and not is_known:
                records[VERDICT, position] = AMBIGUOUS_LABEL
                return position + 1
            desk.joined += at >= 0
            desk.strays += at < 0
            if is_known:
                desk.labels_duplicate += 1
            elif at >= 0:
                entry = entries[at]
                may_correct = flood.is_loading or (entry.label >= 0 and not desk.is_wait_stated)
                if entry.state == OPEN or (may_correct and has_row(entry, tally)):
                    began = start_of(entry, desk)
                    if entry.label < 0:
                        entry.is_dated = is_dated and began < time <= desk.now
                        entry.delay = (time if entry.is_dated else desk.now) - began
                    note_label_message(flood, desk.now, began, pace.events)
                    attend(at, whole(LABELLED), spelling, *at_hand, lessons)
                else:
                    desk.labels_too_late += 1
            else:
                if early >= 0:
                    is_same = entries[early].label == spelling
                    desk.labels_duplicate += is_same
                    desk.labels_corrected += not is_same
                else:
                    early = chains.add(entries, links, heads, tally, id, stream)
                    entry = entries[early]
                    entry.state, entry.since = EARLY_LABEL, wait_clock.start_of_wait(clock, time)
                    if desk.waits_until < math.inf and desk.is_timed:  # the other shards' echoes are of this clock
                        entry.since = max(entry.since, desk.now)
                    entry.delay, entry.is_dated = time - entry.since, is_dated
                    tally.early_labels += 1
                touch(entries, early, tally, changed)
                records[VERDICT, position] = STRAY * (entries[early].label != spelling)
                entries[early].label = spelling
                if tally.early_labels > desk.most_early:
                    return position + 1
            continue

        # 4. An event is answered, even if it has come before.
        if spelling >= 0:
            class_for(spellings, desk, spelling)
        row = free[tally.free - 1] if tally.free else tally.rows
        tally.rows += not tally.free
        tally.free -= tally.free > 0
        owners[row], content = NONE, np.int32(records[CONTENT, position] >> 32)
        note(agenda, desk, row, whole(PREDICT), whole(0), no_label)
        records[JOINED, position], records[STRAYS, position] = desk.joined + (spelling >= 0), desk.strays
        desk.joined = desk.strays = 0
        is_unknown = at >= 0 and entries[at].content == UNKNOWN_CONTENT and entries[at].state == OPEN and spelling < 0
        if (
            is_unknown
            or (at >= 0 and entries[at].content == content)
            or (other >= 0 and entries[other].content == content)
        ):
            desk.events_repeated += 1
            records[VERDICT, position] = REPEATED
            continue

        # 5. An id that comes again with other content starts a new event. Only the last settled one stays remembered.
        if at >= 0:
            if entries[at].state == OPEN and entries[at].label >= 0:
                attend(at, whole(ENDED), no_label, *at_hand, lessons)
            desk.events_expired += entries[at].state == OPEN
            if (gone := at if entries[at].state == OPEN else other) >= 0:
                _kill(entries, gone, tally, changed)
        since, delay, occasion = wait_clock.start_of_wait(clock, time), 0.0, whole(LABELLED)

        # 6. It takes up a label that came first.
        is_dated, is_loaded = False, tally.early_labels >= LOADED_FIRST
        for names_stream in range(1, -1 if tally.early_labels else 1, -1):
            early = early if names_stream else chains.find(*index, id, whole(ANY_STREAM))[2]
            if early >= 0:
                entry = entries[early]
                _kill(entries, early, tally, changed)
                if entry.since + clock.wait < clock.usual or not has_room_for(spellings, desk, whole(entry.label)):
                    desk.labels_unmatched += 1
                elif spelling >= 0:
                    desk.labels_duplicate += 1
                else:
                    records[JOINED, position] += 1
                    spelling, stated = whole(entry.label), entry.since + entry.delay - since
                    is_dated = entry.is_dated and 0 < stated <= clock.wait
                    delay = (stated if is_dated else pace.likely_delay) if is_loaded else 0.0
                    occasion = whole(LABELLED_AHEAD if delay else LABELLED)

        # 7. It waits, if there is room.
        if draw(id) > desk.even_rate and (spelling < 0 or desk.assumed >= 0):
            desk.events_sampled_out += 1
            continue
        at = owners[row] = chains.add(entries, links, heads, tally, id, stream)
        entry = entries[at]
        entry.state, entry.since, entry.content, entry.page, entry.row = OPEN, since, content, IN_MEMORY, row
        touch(entries, at, tally, changed)
        count_open(entry, tally, whole(1))
        pace.events += 1
        if pace.events == 1 or desk.is_timed != flood.is_timed:
            flood.first_time, flood.is_timed = desk.now, desk.is_timed
        if spelling >= 0:
            entry.delay, entry.is_dated = delay, is_dated
            attend(at, occasion, spelling, *at_hand, lessons)
        if tally.open > desk.most_open or (tally.open if desk.assumed >= 0 else tally.unlabelled) > desk.most_waiting:
            return position + 1
    return len(times)
