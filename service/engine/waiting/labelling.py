"""What happens to an event's entry when its label comes, when its lesson falls due, and when its wait ends."""

from typing import Any, Final

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine.feedback.delays import CORRECTIONS, LABELS, bin_of
from driftchain.service.engine.waiting import agenda as items
from driftchain.service.engine.waiting.agenda import AGAIN, REMEMBER, SCORE, TEACH
from driftchain.service.engine.waiting.entry import IN_MEMORY, NONE, OPEN, SETTLED, Places, Records, touch
from driftchain.service.engine.waiting.ledger import STRATA
from driftchain.service.engine.waiting.spellings import class_for, class_of, has_room_for

# The occasions. A label that came ahead of its time is kept back until its lesson is due.
LABELLED, LABELLED_AHEAD, DUE, ENDED = range(4)

# While the strata have been catching up for so many events, no label may go ahead of them.
LONG_RUSH: Final = 256

COUNTS: Final = (
    *("events_repeated", "events_expired", "events_sampled_out"),
    *("labels_learned", "labels_duplicate", "labels_unmatched", "labels_assumed"),
    *("labels_guessed", "labels_corrected", "labels_too_late"),
)
# What the loop needs beside its arrays.
DESK = np.dtype(
    [
        *((name, "i8") for name in COUNTS),
        ("joined", "i8"),  # since the last event: labels that found theirs, and that did not
        ("strays", "i8"),
        ("items", "i8"),  # on the agenda
        ("position", "i8"),  # of the record in hand
        ("now", "f8"),  # its time or, where events have none, the count of entries
        ("is_timed", "?"),
        ("classes", "i8"),
        ("most_classes", "i8"),
        ("assumed", "i8"),  # the spelling of `unlabelled_as`, or -1
        ("guess", "i8"),  # that of a lesson which falls due with no label, or -1
        ("is_wait_stated", "?"),
        ("waits_until", "f8"),  # no wait ends after this event time
        ("even_rate", "f8"),  # only this share of new events may wait
        ("most_waiting", "i8"),
        ("most_open", "i8"),
        ("most_early", "i8"),
    ],
    align=True,
)


@jitable
def note(agenda: Ints, desk: Any, row: int, label: int, uses: int, replaced: int) -> None:
    at = desk.items
    agenda[items.ROW, at], agenda[items.CLASS, at], agenda[items.USES, at] = row, label, uses
    agenda[items.REPLACED, at], agenda[items.POSITION, at] = replaced, desk.position
    desk.items += 1


@jitable
def start_of(entry: Any, desk: Any) -> Real:
    """On the scale of `desk.now`."""
    if not desk.is_timed:
        return 1.0 * entry.number
    return entry.since if entry.since == entry.since else desk.now


@jitable
def count_open(entry: Any, tally: Any, sign: int) -> None:
    """Call with -1 before an entry changes, and with 1 after."""
    if entry.state == OPEN:
        tally.open += sign
        tally.unlabelled += sign * (entry.label < 0)
        tally.held += sign * (entry.label >= 0 and entry.taught < 0)


@compiled
def attend(
    at: int,
    occasion: int,
    spelling: int,
    agenda: Ints,
    desks: Records,
    spellings: Ints,
    entries: Records,
    tallies: Records,
    changed: Places,
    cursors: Ints,
    paces: Records,
    is_paced: Mask,
    is_deciding: Mask,
    arrivals: Floats,
    lessons: Floats,
) -> None:
    """A label's `spelling` is of another class than the entry's label, if it has one. The entry has its `delay`."""
    desk, tally, pace, entry = desks[0], tallies[0], paces[0], entries[at]
    had_label, taught = entry.label >= 0, class_of(spellings, whole(entry.taught))
    scored = class_of(spellings, whole(entry.label if had_label else entry.taught)) if entry.is_scored else NONE
    touch(entries, at, tally, changed)
    count_open(entry, tally, whole(-1))

    # 1. Which class is the event now taken for?
    is_news = occasion <= LABELLED_AHEAD
    if is_news:
        entry.label = spelling
    else:
        spelling = whole(entry.label) if had_label else desk.assumed if occasion == ENDED else desk.guess
    label = class_for(spellings, desk, spelling) if spelling >= 0 and has_room_for(spellings, desk, spelling) else NONE

    # 2. A label tells how long its class takes, and may have to wait for the other classes.
    is_held, row = False, min(label, len(is_paced) - 1)
    if is_news:
        age = bin_of(np.float64(entry.delay) if occasion == LABELLED_AHEAD else desk.now - start_of(entry, desk))
        arrivals[LABELS, row, age] += 1
        arrivals[CORRECTIONS, row, age] += had_label
        pace.made_up += occasion == LABELLED_AHEAD and not entry.is_dated
        pace.observed += occasion == LABELLED
        pace.labels += not had_label
        pace.reach = max(pace.reach, pace.events - (tally.numbers - 1 - entry.number))
        if is_deciding[row]:
            pace.quiet, pace.heard_at, pace.crowd = 0, desk.now, pace.crowd + (occasion == LABELLED)
            pace.largest_crowd = max(pace.largest_crowd, pace.crowd)
        desk.labels_corrected += had_label or (entry.is_scored and scored != label)
        desk.labels_learned += not (had_label or entry.is_scored)
        entry.is_remembered &= not had_label and label == taught
        is_ahead = entry.state == OPEN and entry.taught < 0 and at >= cursors[entry.number % STRATA]
        is_held = is_ahead and (is_paced[row] or occasion == LABELLED_AHEAD or pace.rush > LONG_RUSH)

    # 3. What is it used for now? Under `unlabelled_as`, scoring waits until all classes are known.
    uses = 0
    if label >= 0:
        if label != taught and not is_held:
            uses, entry.taught = TEACH | AGAIN * (taught >= 0), spelling
            lessons[min(taught + 1, len(is_paced)), row] += 1
            pace.lessons += 1
            desk.labels_guessed += occasion == DUE and not had_label
        if not entry.is_remembered and (uses or (occasion == LABELLED and pace.lessons)):
            uses, entry.is_remembered = uses | REMEMBER, True
        if (occasion == ENDED or (is_news and (desk.assumed < 0 or entry.is_scored))) and scored != label:
            uses, entry.is_scored = uses | SCORE, True
    if uses:
        note(agenda, desk, whole(entry.row) if entry.page == IN_MEMORY else -1 - at, label, uses, scored)

    # 4. A stated wait is served in full, since a correction may come.
    if occasion == ENDED and not had_label:
        desk.labels_assumed += label >= 0
        desk.labels_learned += label >= 0
        desk.events_expired += label < 0
    if entry.state == OPEN and (occasion == ENDED or not (desk.is_wait_stated or is_held or entry.label < 0)):
        entry.state, entry.settled_at = SETTLED, tally.settled
        tally.settled += 1
    count_open(entry, tally, whole(1))
