"""Makes one store of two shards' waiting events, in the order in which their waits began."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.service.engine.waiting import join
from driftchain.service.engine.waiting.entry import EARLY_LABEL, ENTRY, IN_MEMORY, NONE, SETTLED
from driftchain.service.engine.waiting.ledger import CURSORS, STORED_TALLIES, TIMES, Ledger
from driftchain.service.engine.waiting.store import ROWS_IN_MEMORY, Store


class Waiting(NamedTuple):
    join: join.Join
    store: Store  # whose rows are all in pages, and are read in the slots of the model that is to have them


def merge(own: Waiting, other: Waiting, into: Store, between_pages: Callable[[], None]) -> join.Saved:
    """Fills the empty store, and returns the state of a join for it."""
    sources, tally = (own, other), into.ledger.tally
    places, starts, rowless = zip(*(_living(source.store.ledger) for source in sources), strict=True)
    order = np.concatenate(starts).argsort(kind="stable")
    whose, all_places = np.repeat([0, 1], list(map(len, places)))[order], np.concatenate(places)[order]
    respelled = [
        np.array(
            [
                *(NONE if each is None else own.join.spellings.number(each) for each in source.join.spellings.labels),
                NONE,
            ]
        )
        for source in sources
    ]
    first = int(own.store.ledger.tally["numbers"])
    tally["numbers"], tally["rows_from"], tally["settled"], forgotten = (
        first + len(order),
        sum(rowless),
        sum(rowless),
        0,
    )
    into.ledger.start_with(len(order))

    for start in range(0, len(order), ROWS_IN_MEMORY):
        chunk = np.arange(start, min(start + ROWS_IN_MEMORY, len(order)))
        entries, has_row = np.zeros(len(chunk), ENTRY), np.zeros(len(chunk), bool)
        into.served.make_room(len(chunk))
        for number, (_, store) in enumerate(sources):
            rows = np.flatnonzero(whose[chunk] == number)
            taken = store.ledger.entries[all_places[chunk[rows]]]
            has_row[rows] = store.ledger.have_rows(taken)
            if has_row[rows].any():
                store.read(taken[has_row[rows]], into.served, rows[has_row[rows]])
            taken["label"], taken["taught"] = respelled[number][taken["label"]], respelled[number][taken["taught"]]
            entries[rows] = taken
            store.ledger.leave_memory()
        entries["number"], entries["is_written"] = first + chunk, False
        entries["page"], entries["row"] = np.where(has_row, IN_MEMORY, NONE), np.arange(len(chunk))
        # The settled ones are counted anew, with those that have lost their rows first.
        lost, kept = (np.flatnonzero((entries["state"] == SETTLED) & each) for each in (~has_row, has_row))
        entries["settled_at"][lost] = forgotten + np.arange(len(lost))
        entries["settled_at"][kept] = tally["settled"] + np.arange(len(kept))
        forgotten, tally["settled"] = forgotten + len(lost), tally["settled"] + len(kept)
        into.write_entries(chunk, entries)
        between_pages()

    cursors = np.where(np.arange(CURSORS) == TIMES, tally["numbers"], first)
    return own.join.state() | {"tallies": {name: int(tally[name]) for name in STORED_TALLIES}, "cursors": cursors}


def _living(ledger: Ledger) -> tuple[Ints, Floats, int]:
    """Their places, times that keep their order, and how many are settled and have no row."""
    places, starts, are_events, rowless = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0, bool)], 0
    for first, part in ledger.parts():
        is_live = ledger.are_live(part)
        places.append(first + is_live.nonzero()[0])
        are_events.append(part["state"][is_live] != EARLY_LABEL)
        starts.append(np.nan_to_num(part["since"][is_live][are_events[-1]], nan=-np.inf))
        rowless += int(np.count_nonzero(is_live & (part["state"] == SETTLED) & ~ledger.have_rows(part)))
    # Sorted, since one time far ahead must not send all that follow it to the end. A label goes with the last event.
    times = np.append(-np.inf, np.sort(np.concatenate(starts)))
    return np.concatenate(places), times[np.concatenate(are_events).cumsum()], rowless
