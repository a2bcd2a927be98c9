"""The join's side of offers, claims and announcements, which `streams/state/letters.py` describes."""

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.service.engine.waiting import chains, limits
from driftchain.service.engine.waiting.entry import ANY_STREAM, EARLY_LABEL
from driftchain.service.engine.waiting.join import Join
from driftchain.streams.batch import Batch, Cells, Coded
from driftchain.streams.event import LABEL, NO_ID
from driftchain.streams.state.letters import Keys, Offers

_EVENT, _EARLY_LABEL = range(2)


def with_events_here(join: Join, offers: Offers) -> Offers:
    return offers[np.flatnonzero(_find(join, offers.keys)[:, _EVENT] >= 0)]


def still_wanted(join: Join, offers: Offers) -> Offers:
    if not offers.is_again:
        return offers
    places = _find(join, offers.keys)[:, _EVENT]
    firsts = np.sort(np.unique(places, return_index=True)[1])
    return offers[firsts[(places[firsts] >= 0) & (join.ledger.entries["label"][places[firsts]] < 0)]]


def with_labels_here(join: Join, keys: Keys) -> Keys:
    """The keys of the early labels that are for these events, or that have these keys themselves."""
    if not join.waiting_labels:
        return keys[:0]
    named = keys.streams != ANY_STREAM
    both = Keys(np.append(keys.ids, keys.ids[named]), np.append(keys.streams, np.full(named.sum(), ANY_STREAM)))
    return both[np.flatnonzero(_find(join, both)[:, _EARLY_LABEL] >= 0)]


def let_go(join: Join, claims: Keys) -> None:
    # Where two shards have become one, two labels can have the same key.
    while len(places := _early_labels(join, claims)):
        limits.drop(join.ledger, places)


def offered_again(join: Join, keys: Keys) -> Offers:
    return _offers(join, _early_labels(join, keys), is_again=True)


def all_offers(join: Join) -> list[Offers]:
    parts = (first + np.flatnonzero(part["state"] == EARLY_LABEL) for first, part in join.ledger.parts())
    return [_offers(join, places, is_again=False) for places in parts if len(places)]


def as_batch(offers: Offers) -> Batch:
    """Label messages, which must go to the join with their keys."""
    count, no_cells = len(offers.keys), (np.zeros(0, np.int32), np.zeros(0), np.zeros(0, bool))
    zeros, kinds = np.zeros(count, np.int64), np.full(count, LABEL)
    cells, names_stream = Cells(zeros, zeros, *no_cells, [], []), offers.keys.streams != ANY_STREAM
    return Batch(
        [NO_ID] * count, Coded(zeros, [""]), offers.times, cells, offers.labels, kinds, names_stream, offers.states_time
    )


def _find(join: Join, keys: Keys) -> Ints:
    join.ledger.read_ahead(keys.ids)
    chains.find_all(*join.ledger.index, keys.ids, keys.streams, places := np.empty((len(keys), 2), np.int64))
    return places


def _early_labels(join: Join, keys: Keys) -> Ints:
    places = _find(join, keys)[:, _EARLY_LABEL]
    return np.unique(places[places >= 0])


def _offers(join: Join, places: Ints, is_again: bool) -> Offers:
    entries = join.ledger.entries[places]
    spelled = Coded(entries["label"].astype(np.int64), join.spellings.labels).pruned()
    keys, times = Keys(entries["id"].copy(), entries["stream"].copy()), entries["since"] + entries["delay"]
    return Offers(keys, spelled.recoded(spelled.values), times, entries["is_dated"].copy(), is_again)
