"""Sequential tests on the cells of the watched columns, for each stream and for the model.

A cell can be *odd* in three ways. It is missing. It repeats the one before, of its stream or of any. Or it is foreign:
a number whose size has jumped far from the usual, or text that has only lately been seen. Each stream learns the share
r of its cells that are odd. The alternative is that a share s of the others turn odd too, and Page's CUSUM adds

    log(1 + s (1 − r) / r)  for an odd cell,        log(1 − s)  for any other.

A repeated value is not foreign again, so a date or a weekday gathers no evidence. Independent cells seldom take a sum
past 10. Where sums have gone higher, as with the weather, the threshold grows by the square of that record.
"""

import math
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import compiled, jitable, whole

MODEL = 0  # its row in the table, which also judges the streams that are new or have no row
MOST_STREAMS, MOST_COLUMNS = 1024, 24
MISSING, STUCK, FOREIGN, SYMPTOMS = range(4)
THRESHOLD = (80.0, 40.0)  # for the model and for a stream
USUAL_RECORD = 12.0
CHECK_EVERY, REMIND_EVERY = 16, 256  # events
KNOWN_VALUES = 1024  # of each column
_SHARES = (0.5, 0.9999, 0.5)
_LOG_RATIOS_IF_USUAL = tuple(math.log(1 - share) for share in _SHARES)
# A fault is tested against this part of its own share, so that one which touches only some events does not come and go.
_WHILE_FAULTY, _LEAST_SHARE = 0.7, 0.15
_LEAST_RATE = 0.01
_MATURE, _RATE_MEMORY, _SIZE_MEMORY = 50, 1000, 200  # cells
_CLIMBING, _LONGEST_CLIMB = 10.0, 1000  # from this sum on nothing is learned, but for at most so many cells
# A size is the logarithm of a number's magnitude. A usual one is within so many mean deviations, and then this factor.
_SPREADS, _TIMES = 2.0, math.log2(1.8)
_FAR, _RARER_IF_FAR = 4.0, 4.0
_NEW_FOR = 2048  # events
_MOSTLY = 0.75
_LARGEST_RECORD = 5 * USUAL_RECORD
_RECORD_KEPT = 0.5 ** (REMIND_EVERY / 500_000)

_PER_SYMPTOM = (
    *("cells", "rate", "cusum", "peak", "is_faulty"),
    *("onset_time", "onset_serial", "run", "run_odd", "seen_time", "seen_serial"),  # of the sum's climb
)
_SCALARS = (
    *("born", "last", "is_retyped"),
    *("size", "spread", "last_size", "has_jumped"),
    "lately",  # how far the sizes of a climb were from the usual
)
TRACK: np.dtype[Any] = np.dtype(
    (np.record, [(name, "f8") for name in _SCALARS] + [(name, "f8", SYMPTOMS) for name in _PER_SYMPTOM])
)
# Of the counts.
STREAMS, FAULTS, HAS_CHANGED, COUNTS = range(4)


@compiled
def advance(
    start: int,
    first: int,
    times: Floats,
    streams: Ints,
    cells: Floats,
    columns: Ints,
    twins: Ints,
    is_text: Mask,
    table: Any,
    records: Floats,
    known: Floats,
    events: Ints,
    counts: Ints,
) -> int:
    """Take events from `start`, up to one after which the faults need a look. Returns its position.

    `twins` are the columns with the same names and the other kind, `records` the highest sums that were no fault, and
    `events` those of each row.
    """
    for at in range(start, len(streams)):
        serial, row = first + at, streams[at] + 1 if streams[at] < MOST_STREAMS else MODEL
        counts[STREAMS] += events[row] == 0
        events[row] += 1
        for place in range(len(columns)):
            value = cells[at, columns[place]] if columns[place] < cells.shape[1] else math.nan
            own, model = table[row, place], table[MODEL, place]
            if model.cells[MISSING] == 0:
                if value != value:  # when a column first shows depends on the batches
                    continue
                model.born = serial
            is_fresh = value == value and value != own.last and value != model.last
            # Its bits are a number's logarithm, near enough.
            size = np.float64(abs(value)).view(np.int64) / 2.0**52 - 1023
            if value != value:
                twin = twins[place]
                own.is_retyped = model.is_retyped = 0 <= twin < cells.shape[1] and cells[at, twin] == cells[at, twin]
            for symptom in range(1 if value != value else SYMPTOMS if is_fresh and value != 0 else FOREIGN):
                is_young, is_sized = own.cells[symptom] < _MATURE, symptom == FOREIGN and not is_text[place]
                judge = model if is_young else own
                if is_sized:
                    is_odd = _has_jumped(own, judge, size)
                elif symptom == FOREIGN:
                    is_odd = _is_new(known[place], value, serial, own, model)
                else:
                    is_odd = not is_fresh if symptom == STUCK else value != value
                if judge.cells[symptom] >= _MATURE and (is_odd or own.cusum[symptom] + model.cusum[symptom] > 0):
                    off, rate = size - judge.size if is_sized else 0.0, judge.rate[symptom] + 2 / judge.cells[symptom]
                    rate /= _RARER_IF_FAR if abs(off) > _SPREADS * judge.spread + _FAR else 1.0
                    cell = is_odd, min(max(rate, _LEAST_RATE), 1.0), off, times[at], serial
                    _weigh(table, records, counts, row, place, symptom, is_young, is_sized, *cell)
                is_calm = max(own.cusum[symptom], model.cusum[symptom]) < _CLIMBING
                if is_young and row != MODEL and (is_calm or model.cells[symptom] < _MATURE):
                    _learn(model, symptom, is_odd, size, is_sized)
                if is_calm or (is_young and not model.is_faulty[symptom]):
                    _learn(own, symptom, is_odd, size, is_sized)
            if value == value:
                own.last = model.last = value
        if serial % REMIND_EVERY == 0:
            counts[HAS_CHANGED] |= counts[FAULTS] > 0
            for scope in range(2):
                for place in range(len(columns)):
                    for symptom in range(SYMPTOMS):
                        records[scope, place, symptom] *= _RECORD_KEPT
        if counts[HAS_CHANGED] and serial % CHECK_EVERY == 0:
            counts[HAS_CHANGED] = 0
            return at
    return len(streams)


@jitable
def _is_new(known: Floats, value: float, serial: int, own: Any, model: Any) -> Real:
    """`known` holds values by their hash, each with the serial from which it counts as known."""
    place, due = whole(value) % KNOWN_VALUES, serial + min(_NEW_FOR, serial // 4)
    is_new = known[place, 0] != value or serial < known[place, 1]
    if known[place, 0] != value or (is_new and max(own.cusum[FOREIGN], model.cusum[FOREIGN]) >= _CLIMBING):
        known[place, 0], known[place, 1] = value, due
    return is_new


@jitable
def _has_jumped(own: Any, judge: Any, size: float) -> Real:
    """A new unit comes at a stroke. What gets there little by little is the season, or the weather."""
    bound, off = _SPREADS * judge.spread + _TIMES, abs(size - judge.size)
    is_sudden = own.cells[FOREIGN] == 0 or abs(size - own.last_size) > _MOSTLY * bound
    own.has_jumped, own.last_size = off > bound / 2 if own.has_jumped else off > bound and is_sudden, size
    return judge.cells[FOREIGN] > 0 and own.has_jumped > 0 and off > bound


@jitable
def _weigh(
    table: Any,
    records: Floats,
    counts: Ints,
    row: int,
    place: int,
    symptom: int,
    is_young: bool,
    is_sized: bool,
    is_odd: bool,
    rate: float,
    off: float,
    time: float,
    serial: int,
) -> None:
    """Add a cell to its stream's sum, and then to the model's."""
    own, model = table[row, place], table[MODEL, place]
    for scope in range(1, -1, -1):
        # A faulty stream is accounted for, and so are all streams under a fault of the model.
        if scope and (row == MODEL or counts[STREAMS] < 2 or model.is_faulty[symptom] > own.is_faulty[symptom]):
            continue
        if not scope and row != MODEL and own.is_faulty[symptom]:
            continue
        track, record = own if scope else model, records[scope, place, symptom]
        limit = THRESHOLD[scope] * max(record / USUAL_RECORD, 1.0) ** 2
        if track.cusum[symptom] == 0:
            track.onset_time[symptom], track.onset_serial[symptom] = time, serial
            track.run[symptom] = track.run_odd[symptom] = 0
        track.run[symptom] += 1
        track.run_odd[symptom] += is_odd
        if is_odd and track.cusum[symptom] >= _MOSTLY * min(track.peak[symptom], THRESHOLD[1]):
            track.seen_time[symptom], track.seen_serial[symptom] = time, serial
        if is_sized:
            track.lately += (off - track.lately) / track.run[symptom]
        _accumulate(track, symptom, is_odd, rate, limit, records[scope, place], counts)
        if track.cusum[symptom] >= limit and not track.is_faulty[symptom]:
            if is_sized and abs(track.lately) < _TIMES:  # they spread, and did not move
                track.cusum[symptom] = 0
            else:
                _blame(table, row, place, symptom, scope, is_young, counts)


@jitable
def _learn(track: Any, symptom: int, is_odd: bool, size: float, is_sized: bool) -> None:
    count = track.cells[symptom] = min(track.cells[symptom] + 1, _RATE_MEMORY)
    track.rate[symptom] += (is_odd - track.rate[symptom]) / count
    if is_sized:
        weight = 1 / min(count, _SIZE_MEMORY)
        track.spread += weight * (abs(size - track.size) * (count > 1) - track.spread)
        track.size += weight * (size - track.size)


@jitable
def _accumulate(
    track: Any, symptom: int, is_odd: bool, rate: float, limit: float, records: Floats, counts: Ints
) -> None:
    is_faulty = track.is_faulty[symptom] > 0
    share, log_ratio = _SHARES[symptom], _LOG_RATIOS_IF_USUAL[symptom]
    if is_faulty:
        share = max(_WHILE_FAULTY * (track.run_odd[symptom] / track.run[symptom] - rate) / (1.001 - rate), _LEAST_SHARE)
        log_ratio = math.log(1 - share)
    if is_odd:
        log_ratio = math.log(1 + share * (1 - rate) / rate)
    track.cusum[symptom] = min(max(track.cusum[symptom] + log_ratio, 0.0), THRESHOLD[1] if is_faulty else 2 * limit)
    track.peak[symptom] = max(track.peak[symptom], track.cusum[symptom])
    track.cusum[symptom] *= is_faulty or track.run[symptom] < _LONGEST_CLIMB
    if track.cusum[symptom] == 0:
        records[symptom] = max(records[symptom], 0.0 if is_faulty else min(track.peak[symptom], _LARGEST_RECORD))
        track.peak[symptom] = track.is_faulty[symptom] = 0
        counts[FAULTS] -= is_faulty
        counts[HAS_CHANGED] |= is_faulty


@jitable
def _blame(table: Any, row: int, place: int, symptom: int, scope: int, is_young: bool, counts: Ints) -> None:
    """A sum has reached its limit. It is a fault, unless the other scope's is the better account of it."""
    own, model = table[row, place], table[MODEL, place]
    if scope:
        if model.cusum[symptom] - own.cusum[symptom] > _CLIMBING:
            return
        model.cusum[symptom] = model.peak[symptom] = 0
        if is_young:  # a newcomer that differs from the others has not changed
            own.cusum[symptom] = own.peak[symptom] = 0
            return
    else:
        for other in range(1, len(table)):
            track = table[other, place]
            if not track.is_faulty[symptom] and track.cusum[symptom] > _MOSTLY * model.cusum[symptom]:
                return
        for other in range(1, len(table)):
            track = table[other, place]
            if not track.is_faulty[symptom]:
                track.cusum[symptom] = track.peak[symptom] = 0
    (own if scope else model).is_faulty[symptom] = 1
    counts[FAULTS] += 1
    counts[HAS_CHANGED] = 1
