"""The parts that learn a rare class: thinning, the casebook, its regression and the search for a change."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from driftchain.models.features.trait_choice import chosen_traits
from driftchain.models.online.members.casebook import Casebook
from driftchain.models.online.members.change_point import fall_in
from driftchain.models.online.members.forest import Forest
from driftchain.models.online.thinning import Thinning
from driftchain.models.solvers.logistic import fit_logistic
from tests.models.members import Bench, sample


def test_thinning_keeps_every_rare_label_and_its_share_of_the_common():
    thinning = Thinning()
    assert [thinning.review(np.array([50, 9000])).tolist() for _ in range(3)] == [[False, True]] * 3
    labels = np.tile([1] * 7 + [-1, 0], 10_000)  # a period that a count of eight could fall in with
    kept = thinning.kept_items(labels).reshape(-1, 9).mean(axis=0)
    assert kept[:7] == pytest.approx(1 / 8, abs=0.015) and kept[7:].tolist() == [1, 1]
    assert thinning.log_odds(2) == pytest.approx(np.log(8)) and thinning.log_odds(3) == pytest.approx([0, np.log(8), 0])
    assert thinning.review(np.array([5000, 4000])).tolist() == [True, False] and thinning.share == 1 / 4


def test_the_casebook_holds_every_positive_and_weighs_as_much_as_all_the_labels():
    cells, streams, _ = sample(100_000)
    labels = (np.random.default_rng(1).random(len(cells)) < 0.002 * np.exp(cells[:, 2])) * 1
    bench = Bench(Forest, cells, streams, labels).rebuild(np.arange(1000))
    bench.prequential(np.arange(1000, len(cells)))
    values, kept, weights = Casebook(2, bench.member.state()["cases"]).cases()
    assert len(kept) < len(labels) / 10 and weights[kept == 1].tolist() == [1] * labels.sum()
    assert weights.sum() == pytest.approx(len(labels), rel=0.05)
    column = bench.member.columns.tolist().index(2)
    assert np.average(values[:, column], weights=weights) == pytest.approx(cells[:, 2].mean(), abs=0.06)


@pytest.mark.parametrize("start", [None, np.full(4, 30, np.float32)])
def test_the_regression_agrees_with_scikit_learn(start):
    random = np.random.default_rng(0)
    terms, weights = random.normal(size=(4000, 4)).astype(np.float32), random.uniform(1, 9, 4000).astype(np.float32)
    terms[:, 0], is_positive = 1, random.logistic(size=4000) + 2 * terms[:, 1] > 6
    peer = LogisticRegression(alpha=30, tol=1e-8).fit(terms[:, 1:], is_positive, weights)
    np.testing.assert_allclose(
        fit_logistic(terms, is_positive, weights, 30.0, start), [*peer.intercept_, *peer.coef_[0]], atol=0.02
    )


def test_a_fall_in_scores_is_placed_and_neither_noise_nor_runs_nor_a_rise_is_one():
    noise = np.random.default_rng(0).normal(size=(200, 400))
    step = np.arange(400) >= 370
    assert [fall_in(scores - 2 * step) for scores in noise[:20]] == pytest.approx([370] * 20, abs=8)
    for calm in noise, noise[:, :40].repeat(10, axis=1), noise + 2 * step:
        assert sum(fall_in(scores) is not None for scores in calm) <= 2


def test_a_trait_is_chosen_for_what_it_adds_to_the_cells():
    random = np.random.default_rng(0)
    cells, traits = random.normal(size=(4000, 2)), random.normal(size=(4000, 6)).astype(np.float32)
    traits[:, 0], traits[:, 4] = cells[:, 0], traits[:, 1]
    signs = np.sign(cells[:, 0] + traits[:, 1] + 2 * np.abs(traits[:, 3]) - 1.6 + random.normal(size=4000))[:, None]
    assert chosen_traits(cells, np.zeros(2, bool), traits, signs, 1.0).tolist() in ([1, 3], [3, 4])
    assert not len(chosen_traits(cells, np.zeros(2, bool), traits, random.permutation(signs), 1.0))
