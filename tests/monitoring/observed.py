"""A stand-in for the engine whose probabilities are exactly right until a test spoils the labels."""

from dataclasses import replace

import numpy as np

from driftchain.service.engine.observations import Answered, ClosedStep, Dates, Names, Positive, Scored
from driftchain.service.monitoring.monitor import Monitor

POSITIVE = Positive(1, "1", True)


def names(streams=24, columns=4, classes=2):
    return Names(
        [f"s{k}" for k in range(streams)], [f"x{j}" for j in range(columns)], [False] * columns, [*range(classes)]
    )


def prompt(count):
    """A label a second, each straight after its event."""
    serials = np.arange(count)
    return Dates(serials, serials.astype(float), serials + 1, serials.astype(float), serials)


def late(scored, by):
    """Each label comes so many events after its own."""
    dates = scored.dates
    return replace(scored, dates=dates._replace(times=dates.times + by, events=dates.events + by))


def answered(cells, first=0):
    count = len(cells)
    serials, streams = first + np.arange(count), np.zeros(count, np.int64)
    labels_before = np.tile([1, 0], (count, 1))
    return Answered(serials, first, 1.0 * serials, streams, cells, np.full((count, 2), 0.5), None, None, labels_before)


def told(monitor, scored):
    monitor.see_labels(scored)
    return monitor.take_alarms()


def close(monitor, step):
    return monitor.close_step(step, 0, {})


def honest(count, streams=24, seed=0, sharpness=3.0):
    """Binary labels drawn from the very probabilities that were served."""
    rng = np.random.default_rng(seed)
    logits = sharpness * rng.normal(size=count)
    positive = 1 / (1 + np.exp(-logits))
    labels = (rng.random(count) < positive).astype(np.int64)
    return Scored(
        streams=rng.integers(streams, size=count),
        dates=prompt(count),
        labels=labels,
        replaced=np.full(count, -1),
        probabilities=np.column_stack([1 - positive, positive]),
        margins=np.column_stack([-logits, logits]),
        majority=np.zeros(count, np.int64),
        repeat_last=np.roll(labels, 1),
        shares=np.full((count, 2), 0.5, np.float32),
        compared=np.full(count, np.nan, np.float32),
        flagged=positive > 0.9,
        positive=POSITIVE,
        stream_names=names(streams).streams,
    )


def flip(scored, start, stop, streams=None):
    rows = np.arange(start, stop)
    scored.labels[rows if streams is None else rows[np.isin(scored.streams[rows], streams)]] ^= 1
    return scored


def part(scored, start, stop):
    return scored.only(slice(start, stop))


def closed(scored, number=0, cells=None, before=None, after=None, own=None):
    return ClosedStep(
        number=number,
        time=float(scored.dates.times[-1]),
        streams=scored.streams,
        labels=scored.labels,
        cells=np.zeros((len(scored.labels), 0)) if cells is None else cells,
        margins_before=scored.margins if before is None else before,
        margins_after=scored.margins if after is None else after,
        stream_margins=scored.margins if own is None else own,
        core_set_size=7,
        twin_admissions=3,
        solve_seconds=None,
        importance=[],
    )


def episodes(scored):
    return told(Monitor(names(int(scored.streams.max()) + 1)), scored)


def joined(*parts):
    arrays = [name for name, each in vars(parts[0]).items() if isinstance(each, np.ndarray)]
    whole = {name: np.concatenate([getattr(each, name) for each in parts]) for name in arrays}
    return replace(parts[0], dates=prompt(len(whole["labels"])), **whole)
