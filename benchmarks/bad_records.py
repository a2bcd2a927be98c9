"""What a few bad records cost on real data, against a clean run of the same set.

python -m benchmarks.bad_records DATA_FOLDER

Each harm starts half way through a set, and the events after that are scored.
"""

import argparse
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from benchmarks.suite import DataSet, print_row
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.replay.batches import replay
from driftchain.streams.batch import batch_of
from driftchain.streams.event import LABEL, Event

SETS = ("weather_aus", "beijing_air", "flights", "rotating")
DAY = 86_400
CHARGEBACKS = {"step": "1d", "label_wait": "7d", "unlabelled_as": 0}
BUSY_STREAM = "busy"


def figures(records, scored, **settings):
    """Accuracy, and the mean probability of the class 1, on the first answers to the scored events."""
    answers = {}
    for batch, output in replay(Engine(EngineConfig(**settings)), [batch_of(list(records))]):
        classes = output.predictions.classes
        for position, row in zip(output.predictions.positions, output.predictions.probabilities, strict=True):
            if 1 in classes:
                answers.setdefault(batch.ids[position], (classes[row.argmax()], row[classes.index(1)]))
    return np.mean([(answers[e.id][0] == e.label, answers[e.id][1]) for e in scored], axis=0)


def mistyped(count, label):
    return lambda event, since: replace(event, label=label(since)) if since < count else event


def emptied(event, since):
    return replace(event, features={}) if since % 1000 == 0 else event


def with_junk_key(event, since):
    return replace(event, features=event.features | {f"id {since}": 1.0})


def in_another_unit(event, since):
    scaled = {name: cell * 1000 if isinstance(cell, float) else cell for name, cell in event.features.items()}
    return replace(event, features=scaled) if event.stream == BUSY_STREAM else event


HARMS = {
    "an empty row in every 1,000": emptied,
    "one mistyped label": mistyped(1, lambda _: "typo"),
    "the same mistyped label ten times": mistyped(10, lambda _: "typo"),
    "62 junk labels": mistyped(62, lambda since: f"junk {since}"),
    "an id as a field name in every event": with_junk_key,
    "70% of the traffic 1,000 times larger: the other streams": in_another_unit,
}


def harm_to(data, harm):
    events, half = data.events, len(data.events) // 2
    if harm is in_another_unit:
        draws = np.random.default_rng(0).random(len(events))
        events = [replace(e, stream=BUSY_STREAM) if draw < 0.7 else e for e, draw in zip(events, draws, strict=True)]
    harmed = events[:half] + [harm(event, since) for since, event in enumerate(events[half:])]
    scored = [event for event in events[half:] if event.stream != BUSY_STREAM]
    return [figures(data.records(run), scored, step=data.step) for run in (events, harmed)]


def as_payments(events, repeated=False):
    """Each fraud's label comes one to five days later, and good payments get none."""
    timed = [(event.time, replace(event, label=None)) for event in events]
    for event in (event for event in events if event.label):
        due = event.time + DAY * (1 + event.id % 5)
        timed.append((due, Event(event.id, event.stream, None, {}, 1, LABEL)))
        timed += [(due, replace(event, label=None))] * repeated
    return [record for _, record in sorted(timed, key=lambda pair: pair[0])]


def harms_to_payments(events):
    half, records = len(events) // 2, as_payments(events)
    clean = figures(records, events[half:], **CHARGEBACKS)
    for count in 3, 3000:
        dated = [replace(r, time=r.time + 365 * DAY) if r.time and 0 <= r.id - half < count else r for r in records]
        yield f"{count:,} events in a row dated next year", clean, figures(dated, events[half:], **CHARGEBACKS)
    repeated = as_payments(events, repeated=True)
    yield "every fraud sent again after its chargeback", clean, figures(repeated, events[half:], **CHARGEBACKS)


def report(name, where, pairs):
    points = min(100 * (harmed[0] - clean[0]) for clean, harmed in pairs)
    ratio = max((harmed[1] / clean[1] for clean, harmed in pairs), key=lambda ratio: abs(ratio - 1))
    print_row(name, where, f"{points:+.2f}", f"{ratio:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    print_row("bad records", "on", "accuracy, points", "predicted rate, ratio", head=True)
    with threadpool_limits(1):
        sets = [DataSet.load(folder, name) for name in SETS]
        for name, harm in HARMS.items():
            report(name, f"the worst of {len(sets)} sets", [harm_to(data, harm) for data in sets])
        for name, *pair in harms_to_payments(DataSet.load(folder, "fraud_handbook").events):
            report(name, "fraud_handbook", [pair])


if __name__ == "__main__":
    main()
