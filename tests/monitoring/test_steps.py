from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from driftchain.service.monitoring.monitor import Monitor
from tests.monitoring.observed import answered, close, closed, flip, honest, joined, names, told

ROWS = 500


def step_message(scored, monitor=None, **step):
    monitor = monitor or Monitor(names(classes=scored.probabilities.shape[1]))
    told(monitor, scored)
    return close(monitor, closed(scored, **step))[-1]


def ordinary_cells(rng):
    """A number on a large offset, a skewed one with gaps, category hashes, and a rare flag."""
    skewed = np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(0, 3, ROWS))
    return np.column_stack(
        [1e9 + rng.normal(size=ROWS), skewed, rng.choice([7e8, 2e9, 4e9], ROWS), rng.random(ROWS) < 0.05]
    )


def settled_monitor(rng, cells=ordinary_cells):
    tables = names()
    tables.is_text[2] = True
    monitor = Monitor(tables)
    for _ in range(12):
        shifts(monitor, cells(rng))
    return monitor


def shifts(monitor, cells):
    monitor.see_events(answered(cells))
    return step_message(honest(32), monitor)["feature_shift"]


def test_quality_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([3, 2, 2], ROWS)
    labels, majority, last = rng.choice(3, (3, ROWS), p=[0.6, 0.3, 0.1])
    answered = {"probabilities": probabilities, "majority": majority, "repeat_last": last}
    scored = replace(honest(ROWS), labels=labels, shares=np.full((ROWS, 3), 1 / 3, np.float32), **answered)
    message = step_message(scored)
    answers = {"served": probabilities.argmax(axis=1), "majority": majority, "repeat_last": last}
    for name, scores in {"served": message["quality"], **message["baselines"]}.items():
        assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, answers[name]), abs=1e-4)
        balanced = metrics.balanced_accuracy_score(labels, answers[name])
        assert scores["balanced_accuracy"] == pytest.approx(balanced, abs=1e-4)
    assert message["quality"]["log_loss"] == pytest.approx(metrics.log_loss(labels, probabilities), abs=1e-4)
    assert message["class_balance"] == {str(label): np.mean(labels == label) for label in range(3)}


def test_calibration_error_tells_honest_from_overconfident():
    scored = honest(20_000)
    certain = replace(scored, probabilities=scored.probabilities.round())
    assert step_message(scored)["quality"]["calibration_error"] < 0.01
    quality = step_message(certain)["quality"]
    assert quality["calibration_error"] == pytest.approx(1 - quality["accuracy"], abs=2e-4)


def test_events_with_no_answer_are_counted_apart_for_the_baselines_too():
    scored, silent = honest(400), replace(honest(40, seed=1), probabilities=np.zeros((40, 2)))
    message, alone = step_message(joined(silent, scored)), step_message(scored)
    assert (message["labels"], message["unanswered"]) == (440, 40)
    assert all(message[part] == alone[part] for part in ("quality", "baselines", "ranked"))
    assert set(step_message(silent)["quality"].values()) == {None}


def test_ranking_figures_are_the_steps_own_if_it_has_enough_positives():
    monitor, scored = Monitor(names()), honest(4000, seed=1)
    step_message(flip(honest(4000), 0, 4000), monitor)
    quality, scores = step_message(scored, monitor)["quality"], scored.probabilities[:, 1]
    assert quality["auc"] == pytest.approx(metrics.roc_auc_score(scored.labels, scores), abs=1e-3)
    assert quality["average_precision"] == pytest.approx(
        metrics.average_precision_score(scored.labels, scores), abs=2e-3
    )
    assert quality["precision"] == pytest.approx(metrics.precision_score(scored.labels, scored.flagged), abs=1e-4)
    assert quality["recall"] == pytest.approx(metrics.recall_score(scored.labels, scored.flagged), abs=1e-4)


def test_ranking_figures_reach_back_over_steps_with_few_positives():
    monitor, scored = Monitor(names()), replace(honest(500), labels=(np.arange(500) < 4) * 1)
    ranked = [step_message(scored, monitor)["ranked"] for _ in range(40)]
    assert [each["positives"] for each in ranked] == [min(4 * step, 100) for step in range(1, 41)]
    assert ranked[-1]["rate"] == 4 / 500


def test_movement_and_divergence_are_shares_of_decisions():
    scored = honest(4000)
    before, own = scored.margins.copy(), scored.margins.copy()
    before[:1000] *= -1
    own[scored.streams == 5] *= -1
    own[scored.streams == 6] = 0
    message = step_message(scored, before=before, own=own)
    assert message["chain_movement"] == 0.25
    assert message["stream_divergence"][0] == {"stream": "s5", "divergence": 1}
    assert [each["divergence"] for each in message["stream_divergence"][1:]] == [0] * 9
    assert "s6" not in [each["stream"] for each in message["stream_divergence"]]


@pytest.mark.parametrize(
    ("column", "change", "how"),
    [
        (0, lambda x: x + 0.6, "higher"),
        (0, lambda x: 1e9 + (x - 1e9) * 2.5, "spread"),
        (1, lambda x: x / 20, "lower"),
        (1, lambda x: np.where(np.arange(ROWS) % 2, np.nan, x), "missing more"),
        (2, lambda x: np.where(x == 2e9, 1e9, x), "categories"),
        (3, lambda x: np.maximum(x, np.arange(ROWS) % 3 == 0), "higher"),
    ],
)
def test_the_feature_that_moved_is_ranked_first(column, change, how):
    rng = np.random.default_rng(0)
    monitor = settled_monitor(rng)
    assert not any(each["stands_out"] for each in shifts(monitor, ordinary_cells(rng)))
    cells = ordinary_cells(rng)
    cells[:, column] = change(cells[:, column])
    first, *rest = shifts(monitor, cells)
    assert (first["feature"], first["how"], first["stands_out"]) == (f"x{column}", how, True)
    assert not any(each["stands_out"] for each in rest)


def test_a_feature_that_always_moves_does_not_hide_one_that_never_did():
    days = iter(range(99))

    def with_weekday(rng):
        cells = ordinary_cells(rng)
        cells[:, 2] = next(days) % 7
        return cells

    rng = np.random.default_rng(0)
    monitor = settled_monitor(rng, with_weekday)
    assert shifts(monitor, with_weekday(rng) + np.array([1, 0, 0, 0]))[0]["feature"] == "x0"


def test_feature_shift_needs_no_labels_and_no_step():
    rng, monitor = np.random.default_rng(0), Monitor(names())
    cells = rng.normal(size=(6 * 8192, 4))
    cells[-8192:, 3] += 0.5
    monitor.see_events(answered(cells))
    assert monitor.feature_shift[0]["feature"] == "x3"
    assert monitor.feature_shift[0]["shift"] == pytest.approx(0.197, abs=0.02)  # 2Φ(0.25) − 1


@pytest.mark.parametrize("classes", [2, 3, 64])
@pytest.mark.parametrize(
    ("column", "effect"), [(0, lambda x: x - 1e9), (0, lambda x: (x - 1e9) ** 2), (2, lambda x: x == 2e9)]
)
def test_the_feature_whose_effect_changed_is_ranked_first(classes, column, effect):
    rng = np.random.default_rng(0)
    monitor, cells = settled_monitor(rng), ordinary_cells(rng)
    before = rng.normal(size=(ROWS, classes))
    after = before + 0.1 * rng.normal(size=before.shape)
    after[:, -2:] += np.outer(effect(cells[:, column]), [1, -1])
    for _ in range(2):  # the first also holds the small steps before it
        message = step_message(honest(ROWS), monitor, cells=cells, before=before, after=after, own=after)
    first, *rest = message["effect_change"]
    assert first["feature"] == f"x{column}"
    assert all(each["change"] < first["change"] / 3 for each in rest)
