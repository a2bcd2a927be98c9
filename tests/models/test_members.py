"""What each member is there for."""

import numpy as np
import pytest

from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members import (
    FastChain,
    Neighbours,
    Regression,
    RunningMeans,
    StreamOffsets,
    Tiles,
    Trees,
    fast_chain,
    neighbours,
    running_means,
)
from driftchain.models.solvers import boosting
from driftchain.models.solvers.chain import Link, Step, drifted, solve_link
from tests.models.members import Bench, sample

EVENTS = np.arange(4000)
PAST, NEXT = EVENTS[:3500], EVENTS[3500:]


def accuracy(bench):
    return ((bench.predict(NEXT)[:, 0, 0] > 0) == bench.labels[NEXT]).mean()


def test_the_fast_chain_is_the_chain_with_one_sample_to_a_link():
    bench = Bench(FastChain, *sample(300)).learn(EVENTS[:200])
    size = bench.features.compact.shape[1]
    link = Link(np.zeros(size + 2), np.eye(size + 2))
    for row, label in zip(bench.features.compact[:200].astype(float), bench.labels, strict=False):
        step = Step(np.array([[*row / size**0.5, 1, 0]]), np.array([2.0 * label - 1]), np.array([0, 1]))
        link = drifted(solve_link(link, step, fast_chain.PENALTY, np.inf).link, fast_chain.NOISE)
    np.testing.assert_allclose(bench.member.state()["means"][0], link.mean, atol=1e-9)


def test_an_offset_lets_one_stream_follow_the_opposite_rule():
    cells, streams, _ = sample(len(EVENTS))
    assert accuracy(Bench(StreamOffsets, cells, streams, (cells[:, 2] > 0) ^ (streams == 1) * 1).learn(PAST)) > 0.95


def test_tiles_remember_hundreds_of_categories():
    cells, streams, _ = sample(len(EVENTS))
    random = np.random.default_rng(1)
    cells[:, -1] = merchants = random.integers(200, size=len(cells))
    assert (
        accuracy(Bench(Tiles, cells, streams, random.integers(2, size=200)[merchants]).rebuild(PAST).learn(PAST)) > 0.9
    )


def test_tiles_hold_nothing_against_a_class_that_came_before_they_had_sources():
    bench = Bench(Tiles, *sample(len(EVENTS), classes=3))
    bench.member.change_classes(ClassChange(2, np.array([0, 1, -1]), history=2))
    bench.classes = 3
    assert bench.rebuild(PAST).predict(NEXT).min() >= -np.log(3)


def test_trees_find_sharp_thresholds_that_act_together():
    cells, streams, _ = sample(len(EVENTS))
    labels = ((cells[:, 0] > 0.5) & (np.abs(cells[:, 2]) < 1) | (cells[:, -1] == 2)) * 1
    assert accuracy(Bench(Trees, cells, streams, labels).rebuild(PAST)) > 0.98


def test_a_trees_first_split_has_the_largest_gain_and_its_leaves_a_newton_step():
    random = np.random.default_rng(0)
    rows = random.integers(boosting.BINS, size=(500, 3))
    is_positive = rows[:, 1] + 20 * random.normal(size=500) > 40
    columns, cuts, values, _ = boosting.boost(rows.T.astype(np.uint8, order="C"), is_positive[:, None], 24, 0.35)
    start = (is_positive.sum() + 1) / 502
    errors, bend = is_positive - start, start * (1 - start)

    def gain(goes_right):
        return sum(errors[side].sum() ** 2 / (bend * side.sum() + boosting.RIDGE) for side in (goes_right, ~goes_right))

    best = max(gain(rows[:, column] > cut) for column in range(3) for cut in range(boosting.BINS))
    assert gain(rows[:, columns[0, 1]] > cuts[0, 1]) == pytest.approx(best, rel=1e-3)
    nodes = np.ones(500, int)
    for _ in range(boosting.DEPTH):
        nodes = 2 * nodes + (rows[np.arange(500), columns[0, nodes]] > cuts[0, nodes])
    for node in np.unique(nodes):
        step = 0.35 * errors[nodes == node].sum() / (bend * (nodes == node).sum() + boosting.RIDGE)
        prior = np.log(start / (1 - start)) / 24
        assert values[0, node - boosting.LEAVES, 0] == pytest.approx(prior + step, abs=1e-4)


def test_the_regression_finds_a_straight_boundary_through_noise_and_estimates_that_noise():
    random = np.random.default_rng(0)
    cells, streams, _ = sample(42_000)
    cells[:, :3] = random.uniform(0, 10, (len(cells), 3))
    truth = cells[:, 0] + cells[:, 1] > 8
    bench = Bench(Regression, cells, streams, (truth ^ (random.random(len(cells)) < 0.1)) * 1).learn(np.arange(40_000))
    assert ((bench.predict(np.arange(40_000, 42_000))[:, 0, 0] > 0) == truth[40_000:]).mean() > 0.99
    assert bench.member.state()["noise"] == pytest.approx(0.2, abs=0.04)  # half of the random labels are wrong


def test_neighbours_vote_by_their_distance_and_forget_the_oldest():
    bench = Bench(Neighbours, *sample(len(EVENTS))).learn(PAST)
    points, remembered = bench.features.compact * bench.member.state()["scales"], PAST[-neighbours.MEMORY :]
    distances = ((points[NEXT, None] - points[remembered]) ** 2).sum(axis=2) + neighbours.LEAST_DISTANCE
    weights = (distances.min(axis=1, keepdims=True) / distances + neighbours.LEAST_RATIO) ** 8
    votes = [weights[:, bench.labels[remembered] == label].sum(axis=1) + neighbours.DOUBT / 2 for label in (0, 1)]
    np.testing.assert_allclose(bench.predict(NEXT)[:, 0, 0], np.log(votes[1] / votes[0]) / 2, atol=1e-3)


def test_a_running_mean_is_half_way_after_its_half_life():
    cells, _, _ = sample(300)
    for place, mean in enumerate(running_means.MEANS):
        bench = Bench(RunningMeans, cells, (EVENTS[:300] == 299) * 1, np.ones(300, int)).learn(EVENTS[: mean.half_life])
        own, other = bench.predict(EVENTS[298:300])[:, 0, place]
        assert (own, other) == pytest.approx((0.5, 0 if mean.by_stream else 0.5))
