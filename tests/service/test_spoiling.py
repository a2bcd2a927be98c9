"""A few bad records must not spoil a model: accuracy stays within a point of a clean run's.

The predicted rate stays within a fifth. With `-s` each comparison prints its figures.
"""

import functools

import numpy as np
import pytest
from msgspec.structs import replace

from driftchain.streams.event import LABEL, Event
from tests.service.drifting import START, engine, label

pytestmark = pytest.mark.slow

COUNT, MATURE = 24_000, 12_000
DAY, EVENTS_A_DAY = 86_400, 600
CHARGEBACKS = {"label_wait": "7d", "unlabelled_as": 0, "step": "1d"}
RULES = {
    "shops": lambda x, streams, random: (random.random(300) < 0.5)[streams],
    "curve": lambda x, streams, random: x[0] * x[1] + np.sin(2 * x[2]) + 0.3 * random.normal(size=COUNT) > 0,
    "rare": lambda x, streams, random: random.random(COUNT) < 1 / (1 + np.exp(5 - 1.5 * x[0] - x[1])),
}


@functools.cache
def labelled(rule, streams=300, busiest=0.0):
    random = np.random.default_rng(0)
    x = random.normal(size=(5, COUNT))
    stream = np.where(random.random(COUNT) < busiest, 0, random.integers(streams, size=COUNT))
    labels = RULES[rule](x, stream, random).astype(int).tolist()
    rows = (dict(zip("abcde", row, strict=True)) for row in x.T.tolist())
    return [
        Event(n, f"s{stream[n]}", START + n * DAY / EVENTS_A_DAY, row | {"shop": f"shop {stream[n]}"}, labels[n])
        for n, row in enumerate(rows)
    ]


def with_chargebacks(events):
    """Unlabelled, and each fraud's label one to five days later."""
    placed = [(n, replace(event, label=None)) for n, event in enumerate(events)]
    placed += [(n + EVENTS_A_DAY * (1 + n % 5), label(e.id, 1)) for n, e in enumerate(events) if e.label]
    return [record for _, record in sorted(placed, key=lambda pair: pair[0])]


class Served:
    def __init__(self, records, **settings):
        self.model = engine(**settings)
        output = self.model.process(records)
        self.refusals, answers = output.refusals, output.predictions
        self.answered = [records[position].id for position in answers.positions]
        assert self.answered == [record.id for record in records if record.kind != LABEL]
        best = map(answers.classes.__getitem__, answers.probabilities.argmax(axis=1))
        self.best = dict(zip(self.answered, best, strict=True))
        self.chance = dict(zip(self.answered, answers.probabilities[:, answers.classes.index(1)], strict=True))
        assert not output.faults

    def figures(self, events):
        return np.mean([self.best[e.id] == e.label for e in events]), np.mean([self.chance[e.id] for e in events])


@functools.cache
def clean(*problem):
    return Served(labelled(*problem))


@functools.cache
def clean_payments():
    return Served(with_chargebacks(labelled("rare", 5)), **CHARGEBACKS)


def assert_unharmed(spoiled, sound, events):
    (accuracy, rate), (clean_accuracy, clean_rate) = spoiled.figures(events), sound.figures(events)
    print(f"\naccuracy {100 * (accuracy - clean_accuracy):+.2f} points, predicted rate x{rate / clean_rate:.3f}")
    assert accuracy >= clean_accuracy - 0.01
    assert rate == pytest.approx(clean_rate, rel=0.2)


def mistyped(events, labels):
    labels = {MATURE + 5 * n: text for n, text in enumerate(labels)}
    return [replace(event, label=labels.get(event.id, event.label)) for event in events]


@pytest.mark.parametrize("rule", ["shops", "rare"])
@pytest.mark.parametrize(
    "labels", [["typo"], ["typo"] * 8, [f"junk {n}" for n in range(62)]], ids=["one", "one, often", "62"]
)
def test_mistyped_labels(rule, labels):
    events = labelled(rule)
    spoiled = Served(mistyped(events, labels))
    assert_unharmed(spoiled, clean(rule), events[MATURE : MATURE + 2000])
    assert_unharmed(spoiled, clean(rule), events[MATURE + 2000 :])
    assert (len(spoiled.model.classes), spoiled.model.counts["classes_retired"]) == (
        (3, 0) if labels.count("typo") > 1 else (2, len(labels))
    )


def test_a_class_that_was_modelled_retires_and_costs_nothing():
    events = labelled("curve")
    spoiled = Served([replace(event, label="typo") if event.id == 100 else event for event in events])
    assert spoiled.model.classes == clean("curve").model.classes
    assert_unharmed(spoiled, clean("curve"), events[8192:10_000])


@pytest.mark.parametrize("offset", [365 * DAY, 5 * DAY, -START], ids=["next year", "five days ahead", "1970"])
@pytest.mark.parametrize(
    "is_wrong",
    [lambda n: 0 <= n - MATURE < 3, lambda n: 0 <= n - MATURE < 500, lambda n: n > MATURE and n * 7 % 30 < 9],
    ids=["three in a row", "500 in a row", "30% for good"],
)
def test_a_wrong_clock(offset, is_wrong):
    events = labelled("rare", 5)
    dated = [replace(event, time=event.time + offset) if is_wrong(event.id) else event for event in events]
    spoiled = Served(with_chargebacks(dated), **CHARGEBACKS)
    assert_unharmed(spoiled, clean_payments(), events[MATURE:])
    assert spoiled.model.counts["labels_learned"] > 0.8 * clean_payments().model.counts["labels_learned"]


def test_a_clock_that_runs_fast():
    events = labelled("rare", 5)
    dated = [replace(e, time=e.time + 3600 * (e.id - MATURE)) if 0 < e.id - MATURE < 300 else e for e in events]
    assert_unharmed(Served(with_chargebacks(dated), **CHARGEBACKS), clean_payments(), events[MATURE:])


def test_a_real_gap_is_followed():
    events = labelled("rare", 5)
    dated = [replace(event, time=event.time + 60 * DAY * (event.id >= MATURE)) for event in events]
    records = with_chargebacks(dated)
    after_the_gap = next(at for at, record in enumerate(records) if record.id == MATURE + 2100)
    model = engine(**CHARGEBACKS)
    assert sum(len(part.labels) for part in model.process(records[:after_the_gap]).scored) == MATURE


def test_payments_that_are_sent_again_after_their_chargeback():
    events, records = labelled("rare", 5), []
    for record in with_chargebacks(events):
        records += [record, replace(events[record.id], label=None)] if record.kind == LABEL else [record]
    spoiled, sound = Served(records, **CHARGEBACKS), clean_payments()
    assert_unharmed(spoiled, sound, [event for event in events[MATURE:] if not event.label])
    assert spoiled.model.counts["labels_assumed"] == pytest.approx(sound.model.counts["labels_assumed"], abs=20)


@pytest.mark.parametrize(
    ("streams", "factor", "span"),
    [(2, 1000, range(COUNT)), (50, 1 / 700, range(COUNT)), (6, 1000, range(MATURE, COUNT)), (6, 1000, range(MATURE))],
    ids=["always", "smaller", "from half way", "until half way"],
)
def test_a_busy_stream_in_another_unit(streams, factor, span):
    def scaled(event):
        return replace(event, features=event.features | {name: factor * event.features[name] for name in "abcde"})

    events = labelled("curve", streams, 0.7)
    spoiled = Served([scaled(e) if e.stream == "s0" and e.id in span else e for e in events])
    assert_unharmed(spoiled, clean("curve", streams, 0.7), [e for e in events[MATURE:] if e.stream != "s0"])
    assert_unharmed(spoiled, clean("curve", streams, 0.7), events[MATURE + 1000 :])


def test_a_quiet_stream_that_was_once_busy_in_another_unit_is_followed_back():
    def in_burst(event):
        return replace(event, stream="s0", features=event.features | {n: 1000 * event.features[n] for n in "abcde"})

    events = labelled("curve", 20)
    spoiled = Served([in_burst(event) if 17_000 < event.id < 17_200 else event for event in events])
    right = [spoiled.best[event.id] == event.label for event in events[18_500:] if event.stream == "s0"]
    assert np.mean(right) > 0.85


def test_a_jump_in_size_that_is_the_signal_stays_the_signal():
    def failing(event):
        return replace(event, features=event.features | {"e": 1000 * event.features["e"]}, label=1)

    events = [failing(e) if e.stream == "s0" and 8000 < e.id < 9000 else e for e in labelled("rare", 3)[:9000]]
    assert not Served(events).model.state()["model"]["ensemble"]["units"]["slots"].size


@pytest.mark.parametrize("ids", [10**9, 3000, 100])
def test_an_id_as_a_field_name_in_every_event(ids):
    # The column `a` is new half way, and must still get in.
    events = [e if e.id >= MATURE else replace(e, features=e.features | {"a": None}) for e in labelled("curve", 5)]
    keys = np.random.default_rng(1).integers(ids, size=COUNT)
    spoiled = Served([replace(e, features=e.features | {f"id {keys[e.id]}": 1.0}) for e in events])
    sound = Served(events)
    assert_unharmed(spoiled, sound, events[1000:MATURE])
    assert_unharmed(spoiled, sound, events[MATURE:])


def test_empty_rows_in_a_wide_table():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 60))
    events = [
        Event(n, "s", None, {f"c{j}": v for j, v in enumerate(row)}, int(row[0] > row[1])) for n, row in enumerate(x)
    ]
    spoiled = Served([replace(e, features={}) if e.id in (0, 5, 31, 700) else e for e in events])
    assert_unharmed(spoiled, Served(events), events[1000:])
