"""Finds the ledger's entries by two hash chains: by id and stream, and by id alone, since streams may share an id."""

import math
from typing import Any

import numpy as np

from driftchain.models.arrays import Ints, Real
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine.waiting.entry import ANY_STREAM, EARLY_LABEL, NONE, OPEN, Places, Records, is_live

# Kept apart from the entries, so that looking for an id that is not there reads none of them.
LINK = np.dtype([("next", "i4"), ("next_of_id", "i4"), ("tag", "i4")])
_BY_BOTH, _BY_ID = range(2)


@jitable
def _chain(entries: Records, links: Records, heads: Places, at: int) -> None:
    entry, link, last = entries[at], links[at], heads.shape[1] - 1
    # The high bits of a key are the better mixed.
    both, of_id = (entry.id + entry.stream) >> 32 & last, entry.id >> 32 & last
    link.next, link.next_of_id, link.tag = heads[_BY_BOTH, both], heads[_BY_ID, of_id], entry.id
    heads[_BY_BOTH, both] = heads[_BY_ID, of_id] = at


@jitable
def add(entries: Records, links: Records, heads: Places, tally: Any, id: int, stream: int) -> Real:
    """A new entry with no label and no row. Returns its place."""
    at, entry = tally.size, entries[tally.size]
    entry.number, entry.id, entry.stream, entry.delay = tally.numbers, id, stream, math.nan
    entry.page = entry.row = entry.label = entry.taught = NONE
    entry.is_dated = entry.is_scored = entry.is_remembered = entry.is_written = False
    entry.content = entry.settled_at = 0
    tally.size += 1
    tally.numbers += 1
    _chain(entries, links, heads, at)
    return at


@compiled
def find(entries: Records, links: Records, heads: Places, tallies: Records, id: int, stream: int) -> tuple[int, ...]:
    """The places of the newest event with this key, of the one before it, and of its early label; or NONE."""
    newest = older = early = before = whole(NONE)
    bucket, tag = (id + stream) >> 32 & heads.shape[1] - 1, np.int32(id)
    at = whole(heads[_BY_BOTH, bucket])
    while at >= 0:
        is_own, following = (
            links[at].tag == tag and entries[at].id == id and entries[at].stream == stream,
            links[at].next,
        )
        if is_own and not is_live(entries[at], tallies[0]):  # or an id that is used again and again would make it long
            if before < 0:
                heads[_BY_BOTH, bucket] = following
            else:
                links[before].next = following
        else:
            before = at
            if is_own and entries[at].state == EARLY_LABEL:
                early = at
            elif is_own:
                newest, older = at if newest < 0 else newest, at if newest >= 0 else older
        at = whole(following)
    return newest, older, early


@compiled
def find_in_any_stream(
    entries: Records, links: Records, heads: Places, tallies: Records, id: int
) -> tuple[int, int, int]:
    """For a label that names no stream: the event that it is for, one in another stream that fits as well, and an early
    label with the same id. An event that waits comes before one that has a label, and that before one that had none."""
    found = rival = early = before = whole(NONE)
    bucket, best = id >> 32 & heads.shape[1] - 1, 0
    at = whole(heads[_BY_ID, bucket])
    while at >= 0:
        entry, following, is_own = entries[at], links[at].next_of_id, links[at].tag == np.int32(id)
        if is_own and not is_live(entry, tallies[0]):
            if before < 0:
                heads[_BY_ID, bucket] = following
            else:
                links[before].next_of_id = following
        else:
            before = at
            if is_own and entry.id == id and entry.state == EARLY_LABEL:
                early = at if entry.stream == ANY_STREAM else early
            elif is_own and entry.id == id:
                rank = 2 if entry.label >= 0 else 3 if entry.state == OPEN else 1
                if rank > best:
                    found, rival, best = at, whole(NONE), rank
                elif rank == best and entry.stream != entries[found].stream:
                    rival = at
        at = whole(following)
    return found, rival, early


@compiled
def find_all(
    entries: Records, links: Records, heads: Places, tallies: Records, ids: Ints, streams: Ints, places: Ints
) -> None:
    """For each label's key, a row of the places of its event and of its early label."""
    for each in range(len(ids)):
        if streams[each] == ANY_STREAM:
            places[each, 0], _, places[each, 1] = find_in_any_stream(entries, links, heads, tallies, ids[each])
        else:
            places[each, 0], _, places[each, 1] = find(entries, links, heads, tallies, ids[each], streams[each])


@compiled
def find_by_tag(links: Records, heads: Places, ids: Ints, places: Ints) -> None:
    for each in range(len(ids)):
        at = whole(heads[_BY_ID, ids[each] >> 32 & heads.shape[1] - 1])
        while at >= 0 and links[at].tag != np.int32(ids[each]):
            at = whole(links[at].next_of_id)
        places[each] = at


@compiled
def chain_all(entries: Records, links: Records, heads: Places, start: int, end: int) -> None:
    for at in range(start, end):
        _chain(entries, links, heads, at)
