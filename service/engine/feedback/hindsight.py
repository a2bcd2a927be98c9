"""Learns the stored events again from the start, as if all that is now known of their labels had been known in time.

That mends a model whose first lessons came in a misleading order: history whose labels were loaded after their
events, a mass of corrections, or a start at which the delays were not yet known.
"""

from typing import TypedDict

import numpy as np
from scipy.special import bdtrc

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.service.engine.model import ROUND, Model
from driftchain.service.engine.waiting.entry import OPEN, Records
from driftchain.service.engine.waiting.join import Join
from driftchain.service.engine.waiting.ledger import STRATA, WAITS
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.service.engine.waiting.store import Store

# Answers wait meanwhile, and the events are in memory.
MOST_EVENTS, MOST_CELLS = 1_000_000, 20_000_000
# The share of the model's events that the store must still hold: after a flood, and for a change of plan.
AFTER_A_FLOOD, FOR_A_PLAN = 0.5, 0.9
PLAN_SHARE = 4  # for a change of plan, the limits are so many times lower
FREE_TIMES, GROWTH = 4, 1.2  # after so many, the events must have grown by this factor since the last
SHORTEST_SHARE = 0.01
BY_CHANCE = 1e-3  # a class counts as faster if so many of its labels would be among the newest this seldom


class Saved(TypedDict):
    first: int  # the entries before this were another model's
    times: int
    events: int  # at the last of them


class Hindsight:
    def __init__(self, store: Store, join: Join, saved: Saved | None = None) -> None:
        self._store, self._join, self._ledger = store, join, store.ledger
        self._first, self._times, self._events = (
            (saved["first"], saved["times"], saved["events"]) if saved else (0, 0, 0)
        )

    def state(self) -> Saved:
        return {"first": self._first, "times": self._times, "events": self._events}

    def leave_out_the_past(self) -> None:
        """After a rollback, whose point may be to unlearn those labels."""
        self._first = int(self._ledger.tally["numbers"])

    def relearn(self, model: Model, events: int, is_flood: bool) -> Ints | None:
        """Counts the lessons by class. None if too many of the model's `events` are gone, or it would take too long."""
        most = min(MOST_EVENTS, MOST_CELLS // max(len(model.columns.names), 1))
        if self._ledger.tally["open"] > most:
            return None
        if not is_flood and (
            events > most // PLAN_SHARE or (self._times >= FREE_TIMES and events < GROWTH * self._events)
        ):
            return None
        places = self._stored(most)
        if not len(places) or len(places) < (AFTER_A_FLOOD if is_flood else FOR_A_PLAN) * min(events, most):
            return None
        self._times, self._events = self._times + 1, events
        self._store.write_pages()
        entries, join = self._ledger.entries[places], self._join
        began = self._starts(entries)
        if is_flood:
            self._date_labels(entries)
        join.pacing.catch_up()
        spellings, due = self._lessons(entries, began)
        labels = join.classes_for(spellings)
        self._note_lessons(places, entries, np.where(labels >= 0, spellings, -1), labels)

        served, rows = ServedRows(*self._store.served.inputs.shape[1:]), np.arange(len(places))
        served.make_room(len(rows), len(model.columns.names), len(model.classes.spellings))
        for start in range(0, len(rows), 8 * ROUND):
            self._store.read(entries[start : start + 8 * ROUND], served, rows[start : start + 8 * ROUND])
        # An event is answered before its own lesson, and before the later events, whatever their times say.
        began, taught = np.maximum.accumulate(began), rows[labels >= 0]
        places_due = np.maximum(began.searchsorted(due[taught]), taught + 1)
        order = np.lexsort((np.append(began, due[taught]), np.append(2 * rows + 1, 2 * places_due)))
        clocks = np.append(began, began[places_due - 1]) if join.desk["is_timed"] else np.full(len(order), np.nan)
        items = np.append(rows, taught)[order], np.append(np.full(len(rows), -1), labels[taught])[order], clocks[order]
        self._store.served.move(model.learn_again(served, *items))
        return np.bincount(labels[taught])

    def _stored(self, most: int) -> Ints:
        """The places of the newest events that have their rows, but for any that are far ahead of all the labels."""
        ledger, found, labelled = self._ledger, [np.zeros(0, np.int64)], -1
        for first, part in ledger.parts(int(ledger.places_of(np.array([self._first]))[0])):
            found.append(first + (own := ledger.have_rows(part).nonzero()[0]))
            labelled = int((first + own[part["label"][own] >= 0]).max(initial=labelled))
        places = np.concatenate(found)
        return places[max(places.searchsorted(labelled, "right") - most, 0) :][:most]

    def _starts(self, entries: Records) -> Floats:
        desk = self._join.desk
        return np.asarray(np.fmin(entries["since"], desk["now"]) if desk["is_timed"] else entries["number"], np.float64)

    def _date_labels(self, entries: Records) -> None:
        """Unless a flood's labels state their times, all that is known is how soon the newest of each class came."""
        join, labels = self._join, self._join.spellings.classes_of(entries["label"])
        is_unknown, was = (labels >= 0) & ~entries["is_dated"], join.pacing.plan
        delays = np.nan_to_num(entries["delay"][is_unknown])
        entries["delay"][is_unknown] = delays.clip(max=_shortest(delays, labels[is_unknown]).clip(join.unknown_delay))
        join.pacing.delays.start_over(labels[labels >= 0], entries["delay"][labels >= 0])
        join.pacing.choose(join.default)
        join.follow_plan(was)

    def _lessons(self, entries: Records, began: Floats) -> tuple[Ints, Floats]:
        """Each event's spelling, or -1 if its lesson is not due yet; and when it fell due."""
        join, has_label, is_over = self._join, entries["label"] >= 0, entries["state"] != OPEN
        pacing, now, labels = join.pacing, join.desk["now"], join.spellings.classes_of(entries["label"])
        ages, delays = pacing.ages[entries["number"] % STRATA], np.nan_to_num(entries["delay"])
        is_paced: Mask = pacing.is_paced[labels] | ~has_label
        due = began + np.where(is_paced, np.maximum(ages, delays * has_label), delays)
        if join.desk["guess"] >= 0:  # then the slow class need not wait for its labels
            is_guessed = has_label & (labels == pacing.plan.slow)
            due = np.where(is_guessed, np.minimum(due, began + ages), due)
        has_ended = is_over & (bool(join.desk["is_wait_stated"]) | ~has_label)
        is_due = (due < now) | has_ended | (~is_paced & (entries["taught"] >= 0))
        return np.where(is_due, np.where(has_label, entries["label"], join.desk["guess"]), -1), np.minimum(due, now)

    def _note_lessons(self, places: Ints, entries: Records, spellings: Ints, labels: Ints) -> None:
        ledger, pacing = self._ledger, self._join.pacing
        entries["taught"], entries["is_remembered"] = spellings, spellings >= 0
        entries["state"][(spellings < 0) & (entries["label"] >= 0)] = OPEN
        ledger.count(places, -1)
        ledger.entries[places] = entries
        ledger.count(places, 1)
        ledger.note_changed(places)
        ledger.cursors[: WAITS + 1] = np.minimum(ledger.cursors[: WAITS + 1], places[0])
        pacing.start_lessons_over(labels[labels >= 0], self._join.desk["now"])


def _shortest(delays: Floats, labels: Ints) -> Floats:
    """For each label, about the least delay of its class.

    These become the delays of whole classes, so a gap that is only chance would pass for firm evidence of a slow one.
    """
    if not len(delays):
        return delays
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    by_class = np.array([np.quantile(delays[codes == code], SHORTEST_SHARE) for code in range(len(counts))])
    newest = np.bincount(codes[delays <= by_class.max()], minlength=len(counts))
    if bdtrc(newest - 1, newest.sum(), counts / counts.sum()).min() > BY_CHANCE:
        by_class[:] = np.quantile(delays, SHORTEST_SHARE)
    shortest: Floats = by_class[codes]
    return shortest
