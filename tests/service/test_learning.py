"""What the learner can do with default settings, each on a generated problem whose best answer is known."""

import numpy as np
import pytest

from driftchain.streams.event import Event
from tests.service.drifting import chances, engine


def records(columns, labels, streams=None):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    streams = np.zeros(len(labels), int) if streams is None else streams
    return [
        Event(i, f"s{stream}", None, dict(zip(columns, row, strict=True)), label)
        for i, (row, label, stream) in enumerate(zip(rows, np.asarray(labels).tolist(), streams, strict=True))
    ]


def hits(columns, labels, streams=None, **settings):
    predictions = engine(step=200, **settings).process(records(columns, labels, streams)).predictions
    assert np.isfinite(predictions.probabilities).all()
    return np.array(predictions.classes)[predictions.probabilities.argmax(axis=1)] == labels


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=(4, 12_000))


def test_a_cold_start_is_quick(x):
    assert hits({"a": x[0, :60], "b": x[1, :60]}, x[0, :60] > 0)[16:].mean() > 0.85


@pytest.mark.parametrize(
    "rule", [lambda x: x[0] * x[1] > 0, lambda x: np.hypot(x[0], x[1]) > 1.2, lambda x: np.sin(5 * x[0]) > 0]
)
def test_curved_and_sharp_boundaries(x, rule):
    assert hits({"a": x[0], "b": x[1], "noise": x[2]}, rule(x))[3000:].mean() > 0.93


def test_a_class_that_appears_late(x):
    labels = np.where((np.arange(12_000) > 6000) & (x[1] > 0.8), 2, x[0] > 0)
    right = hits({"a": x[0], "b": x[1]}, labels)
    assert right[6000:6500][labels[6000:6500] < 2].mean() > 0.9
    assert right[6500:][labels[6500:] == 2].mean() > 0.9


def test_a_rare_class_gets_its_true_rate():
    random = np.random.default_rng(1)
    x = random.normal(size=40_000)
    truth = 1 / (1 + np.exp(5.7 - 1.6 * x))
    labels = random.random(len(x)) < truth
    served = chances(engine(), records({"x": x, "noise": random.normal(size=len(x))}, labels), of=True)[10_000:]
    assert served.mean() == pytest.approx(labels[10_000:].mean(), rel=0.15)
    assert np.corrcoef(served, truth[10_000:])[0, 1] > 0.85


def test_a_missing_value_can_be_the_signal(x):
    assert hits({"a": np.where(x[1] > 0, x[0], np.nan), "b": x[2]}, x[1] > 0)[200:].mean() > 0.98


def test_a_category_with_a_thousand_values():
    random = np.random.default_rng(2)
    shops, risky = random.integers(1000, size=20_000), random.random(1000) < 0.5
    assert hits({"shop": shops.astype(str), "noise": random.normal(size=20_000)}, risky[shops])[10_000:].mean() > 0.95


def test_a_column_that_appears_is_used_and_causes_no_dip(x):
    late = np.where(np.arange(12_000) >= 9000, x[1], np.nan)
    right = hits({"a": x[0], "late": late}, x[0] + x[1] > 0)
    assert min(part.mean() for part in np.split(right[9000:], 15)) > right[5000:9000].mean() - 0.06
    assert right[11_000:].mean() > 0.9


def test_a_column_that_vanishes_leaves_the_others_working(x):
    gone = np.where(np.arange(12_000) < 9000, x[1], np.nan)
    assert hits({"a": x[0], "gone": gone}, x[0] + x[1] > 0)[9000:].mean() > 0.72


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (0.001, 0), (1, 500)])
def test_a_column_that_changes_its_unit(x, factor, shift):
    moved = np.where(np.arange(12_000) < 9000, x[1], x[1] * factor + shift)
    right = hits({"a": x[0], "moved": moved}, x[0] + x[1] > 0)
    assert right[9000:9600].mean() > 0.7
    assert right[9600:].mean() > 0.92


def test_a_stream_that_parts_from_the_others(x):
    streams = np.arange(12_000) % 8
    flipped = (streams == 0) & (np.arange(12_000) >= 6000)
    right = hits({"a": x[0], "b": x[1]}, (x[0] + x[1] > 0) ^ flipped, streams)
    assert right[8500:][streams[8500:] == 0].mean() > 0.85
    assert right[6000:][streams[6000:] != 0].mean() > 0.95


def test_concepts_that_alternate(x):
    labels = np.where(np.arange(12_000) // 2000 % 2, x[0], x[1]) > 0
    assert hits({"a": x[0], "b": x[1]}, labels).reshape(6, 2000)[:, 300:].mean() > 0.93


def test_a_new_stream_is_served_by_the_shared_chain(x):
    streams = np.where(np.arange(12_000) < 11_950, np.arange(12_000) % 4, 9)
    assert hits({"a": x[0], "b": x[1]}, x[0] > x[1], streams)[-50:].mean() > 0.93


def test_a_lone_class_is_never_certain(x):
    served = chances(engine(), records({"a": x[0, :500]}, ["only"] * 500), of="only")
    np.testing.assert_allclose(served[1:], (np.arange(1, 500) + 1) / (np.arange(1, 500) + 2))


@pytest.mark.parametrize("counted", [False, True])
def test_words_that_are_sent_only_when_present(counted):
    random = np.random.default_rng(3)
    present, weights = random.random((6000, 200)) < 0.05, random.normal(size=200)
    values = np.where(present, 1 + counted * random.poisson(0.5, present.shape), np.nan)
    assert hits({f"w{j}": column for j, column in enumerate(values.T)}, present @ weights > 0)[3000:].mean() > 0.85


def test_a_flag_that_is_sent_only_when_true(x):
    assert hits({"flag": np.where(x[0] > 1, 1.0, np.nan), "noise": x[1]}, x[0] > 1)[300:].mean() > 0.99


def test_three_hundred_columns_that_all_matter():
    random = np.random.default_rng(4)
    columns = random.normal(size=(300, 6000))
    named = {f"c{j}": column for j, column in enumerate(columns)}
    assert hits(named, random.normal(size=300) @ columns > 0)[4200:].mean() > 0.9


def test_a_sensor_that_is_stuck_for_a_while_is_trusted_again_at_once(x):
    stuck = np.where(np.arange(12_000) // 400 == 25, -9999.0, x[1])
    assert hits({"a": x[0], "stuck": stuck}, x[0] + x[1] > 0)[10_600:11_000].mean() > 0.9
