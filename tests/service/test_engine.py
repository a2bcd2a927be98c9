"""The engine's outputs depend on the order of its input alone."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest

from driftchain.service.engine import classes
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.migrations import STATE_FORMAT
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from driftchain.streams.state.snapshots import seal, unseal
from tests.service.drifting import EventEngine, Transcript, engine, eventful_records, served_inputs

SETTINGS = [
    {"reasons": 2, "flag_rate": 0.1, "entities": ["colour", "stream"]},
    {"features": "linear", "step": 100, "threshold": 0.6, "positive": "yes"},
    {"label_wait": "50m", "unlabelled_as": "no", "max_waiting": 100},
    {"max_waiting": 40, "max_streams": 4, "max_columns": 4, "max_classes": 2, "step": "1d", "max_step_labels": 700},
]


def cut(records, seed, pieces):
    ends = np.random.default_rng(seed).integers(len(records), size=pieces)
    return [records[start:end] for start, end in pairwise(sorted([*range(20), *ends, len(records)]))]


def restored(model, config=None):
    return EventEngine(config or model.config, unseal(seal(model.state()), dict))


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS)))
def test_any_cutting_into_batches_gives_the_same_output(seed, settings):
    records, model, pieces = eventful_records(seed), engine(**settings), Transcript()
    for batch in cut(records, seed, 600):
        pieces.feed(model, batch)
    whole_model = engine(**settings)
    pieces.assert_same_as(Transcript().feed(whole_model, records))
    assert model.counts == whole_model.counts
    assert len(pieces.answers) + len(pieces.refusals) >= 5000
    assert model.step > 1


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS, 10)))
def test_saving_and_restoring_at_any_point_changes_no_output(seed, settings):
    records, model, pieces = eventful_records(seed), engine(**settings), Transcript()
    for batch in cut(records, seed, 25):
        pieces.feed(model, batch)
        model = restored(model)
    pieces.assert_same_as(Transcript().feed(engine(**settings), records))


def troubled_records(seed):
    """On top of the eventful ones: mistyped labels, repeats, wrong clocks, junk keys and a stream in another unit."""
    random, records = np.random.default_rng(seed), []
    for number, record in enumerate(eventful_records(seed, 9000)):
        if record.label and (number == 50 or number in range(1500, 1520)):
            record.label = f"typo {number % 3 if number > 1505 else number}"
        if record.time:
            record.time += 1e6 * (number % 3000 < 20)
            record.features[f"id {random.integers(2000)}"] = 1.0
            record.features["a"] *= 1000 if record.stream == "s0" and number > 4000 else 1
        records += [record, records[-random.integers(1, 9)]] if number % 50 == 49 else [record]
    return records


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"max_columns": 64}, {"label_wait": "5h", "unlabelled_as": "no", "max_columns": 24}]
)
def test_bad_records_change_neither_of_those(settings, monkeypatch):
    monkeypatch.setattr(classes, "IDLE_PER_LABEL", 200)
    records, model, pieces = troubled_records(0), engine(**settings), Transcript()
    for number, batch in enumerate(cut(records, 0, 200)):
        pieces.feed(model, batch)
        model = restored(model) if number % 8 == 0 else model
    whole_model = engine(**settings)
    pieces.assert_same_as(Transcript().feed(whole_model, records))
    assert model.counts == whole_model.counts
    assert model.counts["classes_retired"] > 2 and model.counts["events_repeated"] > 100
    assert model.state()["model"]["ensemble"]["units"]["slots"].size and not model.counts["learner_faults"]


def test_a_new_stream_inherits_nothing_from_the_one_whose_slot_it_takes():
    def events(numbers, streams):
        return [Event(n, streams[n % len(streams)], None, {"x": float(n % 7)}, n % len(streams) == 0) for n in numbers]

    model = engine(max_streams=3)
    model.process(events(range(3000), ["always true", "a", "b"]))
    model.process([e for e in events(range(3000, 25_000), ["gone", "a", "b"]) if not e.label])
    assert model.counts["streams_retired"] == 1
    # The second newcomer gets no slot, so it has nothing to inherit.
    model.process([Event(name, name, None, {"x": 1.0}) for name in ("heir", "outsider")])
    heir, outsider = served_inputs(model, "tiles", 2)
    assert heir == pytest.approx(outsider, abs=0.05)


@pytest.mark.parametrize("change_from", [60, 700, 4000])
def test_no_prediction_depends_on_a_label_not_yet_known(change_from):
    records = eventful_records(0, 3000)
    first = next(i for i in range(change_from, len(records)) if records[i].label is not None)
    altered = records[:first] + [
        msgspec.structs.replace(record, label=record.label and "other") for record in records[first:]
    ]
    true, false = (engine().process(run).predictions for run in (records, altered))
    before = true.positions <= first
    np.testing.assert_array_equal(true.probabilities[before, :2], false.probabilities[before, :2])
    assert np.abs(true.probabilities[~before, :2] - false.probabilities[~before, :2]).max() > 0.1


def test_a_changed_config_carries_on():
    records, model = eventful_records(1), engine()
    model.process(records[:6000])
    changed = restored(model, EngineConfig(features="linear", step=50, max_waiting=10, max_streams=2, max_classes=2))
    scored = changed.process(records[6000:]).scored
    right = np.concatenate([part.probabilities.argmax(axis=1) == part.labels for part in scored])
    assert right.mean() > 0.7
    assert changed.gauges()["waiting_events"] <= 10


def test_a_newer_state_is_refused():
    with pytest.raises(UserError, match="newer driftchain"):
        Engine(EngineConfig(), engine().state() | {"format": STATE_FORMAT + 1})


def test_idle_streams_and_columns_make_way_for_new_ones():
    random, model = np.random.default_rng(0), engine(max_streams=8, max_columns=4, step=200, features="linear")
    for era in range(3):
        values = random.normal(size=(30_000, 4))
        names = [f"{era}.{column}" for column in range(4)]
        records = [
            Event(i, f"{era}.{i % 8}", None, dict(zip(names, row, strict=True)), row[0] > 0)
            for i, row in enumerate(values.tolist())
        ]
        last = model.process(records).scored[-1]
        assert (last.probabilities.argmax(axis=1) == last.labels).mean() > 0.9
        assert model.gauges()["streams"] <= 8
        assert model.gauges()["columns"] <= 4
    assert model.counts["streams_retired"] >= 14
    assert model.counts["cells_ignored"] > 0


def degenerate_records(seed):
    """Columns that are constant, copied, huge, tiny, mixed or empty, under labels that come in long runs."""
    random = np.random.default_rng(seed)
    makers = [
        lambda i: 7.0,
        lambda i: None,
        lambda i: float(i),
        lambda i: float(i % 2),
        lambda i: 1e308 if i % 50 == 0 else 0.0,
        lambda i: float(random.choice([-1, 1]) * 10.0 ** random.integers(-320, 308)),
        lambda i: 1e15 + i % 3,
        lambda i: 5e-324 * (i % 4),
        lambda i: float("nan") if i % 7 else float("inf"),
        lambda i: f"id-{i}",
        lambda i: "text" if i % 3 else 1.5,
        lambda i: 1.0 if i == 40 else None,
        lambda i: 1.05 ** min(i, 4000),
    ]
    chosen = random.choice(makers, random.choice([0, 1, 2, 5, 60]))
    classes, run, streams = random.choice([1, 2, 3, 9]), random.choice([1, 30, 400]), random.choice([1, 3, 900])
    return [
        Event(i, f"s{i % streams}", None, {f"c{j}": make(i) for j, make in enumerate(chosen)}, int(i // run % classes))
        for i in range(random.choice([300, 1100]))
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(25))
def test_degenerate_input_gives_sound_probabilities(seed):
    model = engine(step=[1, 33, 500][seed % 3], features="linear" if seed % 5 == 0 else "kernel")
    predictions = model.process(degenerate_records(seed)).predictions
    assert not model.counts["learner_faults"]
    assert ((predictions.probabilities >= 0) & (predictions.probabilities < 1)).all()
    np.testing.assert_allclose(
        predictions.probabilities[(predictions.probabilities > 0).sum(axis=1) > 1].sum(axis=1), 1
    )
