import functools
import json
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.waiting import join
from driftchain.streams.batch import batch_of
from driftchain.streams.messages import prediction_messages
from driftchain.streams.state.snapshots import seal, unseal
from tests.harness.late_labels import (
    CHARGEBACKS,
    DAY,
    NEVER,
    Payments,
    about,
    after,
    changing,
    in_files,
    only,
    run_live,
    run_loaded,
    within,
)
from tests.service.drifting import START, EventEngine, Transcript, engine, event, label
from tests.service.test_engine import cut

SMALL = {"days": 30, "per_day": 1500, "bias": -5.0}  # about 3% fraud
CASES = {
    "good news is slow": (Payments(after(12), after(1), **SMALL), {}, 2),
    "and spread out": (Payments(about(12), about(1), **SMALL), {}, 5),
    "good news stops for days": (Payments(changing(after(1), 12, after(10)), after(1), **SMALL), {}, 3),
    "bad news is slow": (Payments(after(0.1), within(6), **SMALL), {}, 9),
    "most events get no label": (
        Payments(only(0.4, about(4)), only(0.4, about(1)), **SMALL | {"per_day": 3000}),
        {},
        9,
    ),
    "even classes": (Payments(after(12), after(1), **SMALL | {"bias": 0.0}), {}, 2),
    "corrections": (Payments(NEVER, within(4), first_called_good=True, **SMALL), {"label_wait": "20d"}, 6),
    "chargebacks": (Payments(NEVER, within(7), **SMALL), CHARGEBACKS, 9),
    "in weekly files": (Payments(NEVER, in_files(7, within(3)), **SMALL), CHARGEBACKS, 12),
}


@pytest.mark.parametrize("case", CASES)
def test_the_predicted_rate_is_within_a_fifth_of_the_true_one(case):
    payments, settings, first_day = CASES[case]
    model, served = run_live(payments, **settings)
    days = np.linspace(first_day, 30, 4)
    assert [payments.rate_ratio(served, *span) for span in pairwise(days)] == pytest.approx([1] * 3, abs=0.2)
    assert payments.auc(served, 22, 30) > payments.auc(payments.chances, 22, 30) - 0.015
    assert not model.counts["learner_faults"]


def test_a_new_pattern_is_learned_long_before_the_wait_ends():
    payments = Payments(NEVER, within(7), **SMALL | {"days": 46, "new_pattern": 35})
    assert payments.auc(run_live(payments, **CHARGEBACKS)[1], 45, 46) > 0.8


def test_while_only_frauds_are_known_the_answer_is_their_share_and_names_no_class():
    payments = Payments(after(12), after(1), **SMALL | {"days": 6})
    model, _ = run_live(payments)
    batch = payments.events(np.arange(3))
    answer = json.loads(prediction_messages(batch, model.predict(batch))[0])
    assert answer["prediction"] is None
    assert answer["probabilities"] == {"fraud": pytest.approx(payments.chances.mean(), rel=0.2)}


def test_the_delays_are_published_without_the_bias_of_a_short_run():
    model, _ = run_live(Payments(about(8), about(1), **SMALL))
    days = {name: delays["median"] / DAY for name, delays in model.monitor.latest_step["label_delays"].items()}
    assert days == pytest.approx({"good": 8 * np.log(2), "fraud": np.log(2)}, rel=0.15)


def test_an_entity_remembers_a_label_that_is_held_back():
    def cards(numbers):
        return [event(n, time=START + 60 * n, card=f"c{n % 200}") for n in numbers]

    model, records = engine(entities=["card"], label_wait="30d", unlabelled_as="good"), []
    for n, each in enumerate(cards(range(3000))):
        records += [each, *[label(n - 1000, "fraud")] * (n >= 1000 and n % 3 == 0 and n % 200 < 150)]
    model.process([*records, *cards([3190])])
    before = model.model.predict((probe := batch_of(cards([3390]))).cells, probe.streams, probe.times)[0].traits.copy()
    lessons = model.model.ensemble.labels
    model.process([label(3190, "fraud")])
    since = model.model.predict(probe.cells, probe.streams, probe.times)[0].traits
    assert model.model.ensemble.labels == lessons and np.nanmax(np.abs(since - before)) > 0.1


@pytest.mark.parametrize(
    "case",
    ["good news is slow", *(pytest.param(case, marks=pytest.mark.slow) for case in ("corrections", "in weekly files"))],
)
def test_pacing_and_relearning_depend_on_neither_batches_nor_restores(case):
    payments, settings, _ = CASES[case]
    records, config = payments.live(0, 15), EngineConfig(step="1d", reasons=1 * (case == "corrections"), **settings)
    records, model, pieces = list(records), EventEngine(config), Transcript()
    for number, batch in enumerate(cut(records, 0, 150)):
        pieces.feed(model, batch)
        model = EventEngine(config, unseal(seal(model.state()), dict)) if number % 10 == 0 else model
    pieces.assert_same_as(Transcript().feed(whole := EventEngine(config), records))
    assert model.counts == whole.counts and model.counts["relearnings"]


@functools.cache
def seen_live(case):
    return run_live(CASES[case][0], **CASES[case][1])[1]


@pytest.mark.parametrize("order", ["events first", "labels first"])
@pytest.mark.parametrize("case", ["good news is slow", "chargebacks"])
def test_history_in_either_order_gives_a_model_as_good_as_a_live_one(case, order):
    payments, settings, _ = CASES[case]
    served = run_loaded(payments, 25, order, **settings | {"label_wait": "14d"} if settings else {})
    assert payments.auc(served, 25, 26) > payments.auc(seen_live(case), 25, 26) - 0.01
    assert payments.rate_ratio(served, 25, 30) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("stride", [7919, 6151, 12289])
def test_labels_that_are_loaded_at_once_make_no_class_slow_by_chance(stride):
    def events(numbers):
        return [event(n, time=START + 60 * n, x=n * stride % 20_000) for n in numbers]

    model = engine()
    model.process(events(range(1, 1001)))
    model.process([label(n, n * stride % 20_000 > 15_000) for n in range(1, 1001)])
    answers = model.process(events(later := range(1001, 1401))).predictions
    said = answers.probabilities[:, answers.classes.index(True)] > 0.5
    assert np.mean(said == [n * stride % 20_000 > 15_000 for n in later]) > 0.97


def test_a_mass_of_corrections_is_unlearned():
    def events(numbers):
        return [event(n, time=START + 60 * n, x=n % 10) for n in numbers]

    model = engine(label_wait="30d")
    model.process([record for each in events(range(3000)) for record in (each, label(each.id, each.id % 10 < 5))])
    model.process([label(n, n % 10 >= 5) for n in range(3000)])
    answers = model.process(events(range(3000, 3010))).predictions
    assert answers.probabilities[:, answers.classes.index(True)] == pytest.approx([0] * 5 + [1] * 5, abs=0.1)


@pytest.mark.parametrize(("settings", "corrected"), [({}, [2900]), ({"label_wait": "30h"}, [1500, 2900])])
def test_a_correction_counts_within_its_window_and_is_too_late_after_it(settings, corrected, monkeypatch):
    monkeypatch.setattr(join, "CORRECTABLE", 200)
    model = engine(**settings)
    model.process([event(n, n % 2, time=START + 60 * n, x=n % 2) for n in range(3000)])
    for n in 100, 1500, 2900:
        assert bool(model.process([label(n, 1)]).scored) == (n in corrected)
    assert (model.counts["labels_corrected"], model.counts["labels_too_late"]) == (len(corrected), 3 - len(corrected))


def test_a_step_is_scored_on_the_corrected_labels():
    records = []
    for n in range(1200):
        records += [event(n, time=START + 60 * n, x=n % 2), label(n, 0), *[label(n, 1)] * (n % 2)]
    step = [message for message in engine().process(records).drift if message["kind"] == "step"][-1]
    assert (step["labels"], step["class_balance"], step["quality"]["accuracy"]) == (60, {"0": 0.5, "1": 0.5}, 1.0)


def test_late_corrections_leave_the_ranking_figures_near_the_truth():
    payments = Payments(NEVER, within(2), first_called_good=True, **SMALL | {"bias": -1.0, "days": 12})
    drift = engine(step="1d").process(payments.live()).drift
    figures = [message["quality"]["average_precision"] for message in drift if message["kind"] == "step"][-4:]
    assert figures == pytest.approx([average_precision_score(payments.is_fraud, payments.chances)] * 4, abs=0.1)
