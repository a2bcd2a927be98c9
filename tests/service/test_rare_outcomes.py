"""Frauds that show only in what an account or a terminal did lately, through the whole engine."""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics import average_precision_score

from driftchain.models.memory.table import ROW
from driftchain.service import DriftChainClassifier
from driftchain.service.engine.config import EngineConfig
from driftchain.service.replay.label_delay import delay_labels
from driftchain.streams.batch import Coded, batch_of, concatenated
from driftchain.streams.event import LABEL, Event
from driftchain.streams.state.snapshots import seal, unseal
from tests.harness import frauds
from tests.harness.frauds import DAY, START, Answers
from tests.service.drifting import EventEngine, Transcript, engine, event

ALL = "+".join(frauds.KINDS)
DECIDING = {"flag_rate": 0.02, "reasons": 2}


@cache
def records():
    """Enough for the common class to be thinned and the forest to be regrown."""
    made = frauds.generate(ALL, 1, days=8, a_day=2000)
    return concatenated(list(delay_labels([made.batch], "6h", EngineConfig())))


def transcript(model, batch):
    return Transcript().note(list(batch), model.process(batch))


@pytest.mark.slow
@pytest.mark.parametrize("kind", frauds.KINDS)
def test_it_comes_near_trees_that_are_given_the_true_features(kind):
    made = frauds.generate(kind, 7, days=30, a_day=3000)
    rows, labels, chances = made.times >= START + 13 * DAY, made.labels, Answers(made.batch, made.label_delay).chances
    ours, theirs = (average_precision_score(labels[rows], each[rows]) for each in (chances, made.oracle(13, 6)))
    assert ours > 0.8 * theirs > 0.25
    assert chances[rows].mean() == pytest.approx(labels[rows].mean(), rel=0.15)


@pytest.mark.slow
def test_the_first_reason_for_a_flagged_fraud_is_its_cause():
    made = frauds.generate(ALL, 7, days=25, a_day=3000)
    answers = Answers(made.batch, made.label_delay, flag_rate=0.01, reasons=1)
    right, causes = answers.first_reasons_right(made.causes, made.times >= START + 13 * DAY)
    assert len(right) > 150 and right.mean() > 0.9 and len(set(causes)) == 4
    leaders = {each["feature"] for each in answers.drift[-1]["importance"][:5]}
    assert len(leaders & set(frauds.TRUE_REASONS.values())) >= 3


@pytest.mark.slow
def test_the_flag_rate_holds_each_day_across_a_drift():
    made = frauds.generate(ALL, 7, days=20, a_day=3000).drift(10)
    answers = Answers(made.batch, made.label_delay, flag_rate=0.01)
    before, after = (answers.chances[(made.times - START) // DAY == day].mean() for day in (9, 10))
    assert after > 3 * before
    assert answers.daily_flag_rates(made.times) == pytest.approx(0.01, rel=0.2)


@pytest.mark.slow
def test_a_rare_class_is_learned_again_soon_after_its_rule_changes():
    random = np.random.default_rng(0)
    cells, is_late = random.normal(size=(90_000, 4)), np.arange(90_000) >= 60_000
    truth = 2.3 * np.where(is_late, cells[:, 1], cells[:, 0]) - 7
    labels = (random.logistic(size=len(truth)) < truth) * 1
    events = [
        Event(n, "a", None, dict(zip("abcd", row, strict=True)), int(labels[n])) for n, row in enumerate(cells.tolist())
    ]
    ours, best = (
        average_precision_score(labels[70_000:], each[70_000:])
        for each in (Answers(batch_of(events), "100").chances, truth)
    )
    assert ours > 0.7 * best


@pytest.mark.slow
def test_no_answer_depends_on_a_later_event_or_label():
    whole, cut = records(), 25_000
    later = whole[cut:]
    later = replace(
        later,
        cells=later.cells[np.random.default_rng(0).permutation(len(later))],
        labels=Coded(later.labels.codes, later.labels.values[::-1]),
    )
    later.cells.ends[later.kinds == LABEL] = later.cells.starts[later.kinds == LABEL]
    true, other = (engine(**DECIDING).process(each).predictions for each in (whole, concatenated([whole[:cut], later])))
    count = np.count_nonzero(true.positions < cut)
    np.testing.assert_array_equal(true.probabilities[:count], other.probabilities[:count])
    assert (true.flagged[:count].tolist(), true.reasons[:count]) == (
        other.flagged[:count].tolist(),
        other.reasons[:count],
    )
    assert (true.probabilities[count : count + 100] != other.probabilities[count : count + 100]).any(
        axis=1
    ).mean() > 0.9


def test_an_events_own_label_does_not_reach_its_answer():
    (model := engine()).process(records()[:25_000])
    payment = next(record for record in records()[25_000:] if record.kind != LABEL)
    answers = [
        EventEngine(model.config, unseal(seal(model.state()), dict)).process([replace(payment, label=label)])
        for label in (0, 1)
    ]
    np.testing.assert_array_equal(*(each.predictions.probabilities for each in answers))


@pytest.mark.slow
def test_neither_batches_nor_restores_nor_reasons_change_an_answer():
    model, pieces, ends = (
        engine(**DECIDING),
        Transcript(),
        np.sort(np.random.default_rng(0).integers(len(records()), size=150)),
    )
    for number, (start, end) in enumerate(zip([0, *ends], [*ends, len(records())], strict=True)):
        pieces.note(list(batch := records()[start:end]), model.process(batch))
        if number % 10 == 0:
            model = EventEngine(model.config, unseal(seal(model.state(frozen=True)), dict))
    pieces.assert_same_as(transcript(engine(**DECIDING), records()))
    assert pieces.probabilities == transcript(engine(), records()).probabilities
    ensemble = model.state()["model"]["ensemble"]
    assert ensemble["thinning"]["halvings"] and ensemble["members"]["forest"]["grown"] > 4


@pytest.mark.slow
def test_asking_gives_the_answer_that_the_event_would_get_and_changes_nothing():
    (model := engine(**DECIDING)).process(records()[:25_000])
    for record in (record for record in records()[25_000:25_040]):
        before, step = seal(model.state()), model.step
        asked = model.predict(batch_of([record]))
        assert seal(model.state()) == before
        given = model.process([record]).predictions
        if record.kind != LABEL and model.step == step:
            np.testing.assert_array_equal(asked.probabilities, given.probabilities)
            assert (asked.flagged, asked.reasons) == (given.flagged, given.reasons)


def test_the_state_holds_no_id():
    (model := engine()).process([event(n, n % 2, card=f"4111-secret-{n % 300}", x=n % 7) for n in range(3000)])
    assert model.entities == {"card": 300}
    assert "secret" not in repr(unseal(seal(model.state()), dict))
    assert b"secret" not in model.state()["model"]["memory"]["table"]["rows"].tobytes()


def test_a_rare_first_label_does_not_make_the_good_ones_an_entitys_positives():
    (model := engine()).process([event(n, "good" if n else "fraud", card=f"c{n % 50}") for n in range(1000)])
    rows = model.state()["model"]["memory"]["table"]["rows"].view(ROW)
    assert rows["labels"].sum() > 800 and not rows["positives"].any()


def test_a_repeated_event_is_not_taken_for_a_burst():
    (once := engine()).process(records()[:25_000])
    often, payment = (
        EventEngine(once.config, unseal(seal(once.state()), dict)),
        next(each for each in records()[25_000:] if each.kind != LABEL),
    )
    once.process([payment])
    often.process([payment] * 8)
    following = batch_of([replace(payment, id="next")])
    np.testing.assert_array_equal(once.predict(following).probabilities, often.predict(following).probabilities)


@pytest.mark.parametrize(
    ("entities", "found"),
    [(None, {"shop": 40}), ([], {}), (["Card"], {"card": 10}), (["card", "stream"], {"card": 10, "stream": 3})],
)
def test_the_user_can_name_the_id_fields_even_if_they_are_numbers(entities, found):
    events = [event(n, n % 2, f"s{n % 3}", card=float(n % 10), shop=f"shop {n % 40}", x=n % 7) for n in range(2000)]
    (model := engine(entities=entities)).process(events)
    assert model.entities == found


def test_the_memory_can_be_turned_off_and_on_in_a_running_model():
    (model := engine()).process(records()[:20_000])
    for entities, part, fields in (
        ([], slice(20_000, 25_000), set()),
        (None, slice(25_000, None), {"account", "terminal"}),
    ):
        model = EventEngine(EngineConfig(entities=entities), model.state())
        more = [replace(each, id=f"again {each.id}") for each in records()[:28_000]] if fields else []
        output = model.process([*records()[part], *more])
        assert (
            set(model.entities) == fields and not output.faults and np.isfinite(output.predictions.probabilities).all()
        )


def test_the_river_classifier_remembers_entities_too():
    random, model, right = np.random.default_rng(0), DriftChainClassifier(), []
    usual = random.normal(0, 5, 200)
    for card, gap in zip(random.integers(200, size=6000).tolist(), random.normal(size=6000).tolist(), strict=True):
        x = {"card": f"c{card}", "amount": float(usual[card] + gap)}
        right.append(model.predict_one(x) == (gap > 0))
        model.learn_one(x, gap > 0)
    assert np.mean(right[-1000:]) > 0.85


@pytest.mark.parametrize("classes", [2, 3])
def test_rare_classes_are_calibrated_before_the_blend_has_had_a_lesson(classes):
    random = np.random.default_rng(0)
    x, draws = random.normal(size=(2, 40_000))
    labels = np.where(draws + x > 3.1, 1, np.where((draws - x > 3.1) & (classes > 2), 2, 0))
    chances = Answers(batch_of([event(n, int(labels[n]), x=float(x[n])) for n in range(len(x))]), "20000").chances
    assert chances[22_000:].mean() == pytest.approx(np.mean(labels == 1), rel=0.2)
