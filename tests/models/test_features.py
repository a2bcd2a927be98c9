import numpy as np
import pytest

from driftchain.models.features import cache
from driftchain.models.features.feature_map import describe
from driftchain.models.features.map_fitting import fit_feature_map
from driftchain.models.features.scaling import LIMIT, PRESENCE, fit_scaling

NORMAL = np.random.default_rng(0).normal(size=2000)


def scores(column, unseen=None):
    scaling = fit_scaling(column[:, None].copy(), np.array([0]))
    values = column if unseen is None else np.array(unseen)
    return scaling.scores(values[:, None].copy(), np.arange(len(values)))[:, 0]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-30, 0), (1e60, 0), (1, 1e12)])
def test_a_normal_column_gets_standard_scores_in_any_unit(scale, shift):
    np.testing.assert_allclose(scores(NORMAL * scale + shift), (NORMAL - NORMAL.mean()) / NORMAL.std(), atol=1e-3)


def test_a_skewed_column_is_bent_towards_normal():
    assert np.corrcoef(scores(np.exp(1.5 * NORMAL)), NORMAL)[0, 1] > 0.99


def test_a_wild_value_is_cut_off_and_leaves_the_others_their_scale():
    wild = scores(np.append(NORMAL, 1e90))
    assert wild[-1] == LIMIT and wild[:-1].std() > 0.7


def test_missing_values_stay_missing_and_change_nothing():
    gappy = scores(np.column_stack((NORMAL, np.full(2000, np.nan))).ravel())
    assert np.isnan(gappy[1::2]).all()
    np.testing.assert_allclose(gappy[::2], scores(NORMAL), atol=1e-6)


@pytest.mark.parametrize("value", [0.0, -7.0])
def test_a_column_with_one_value_scores_for_being_there(value):
    assert scores(np.array([value, np.nan, value]), [value]) == pytest.approx([PRESENCE])


def test_the_cache_gives_what_describing_again_would():
    random = np.random.default_rng(0)
    cells = random.normal(size=(6000, 3))
    scaling, expansion, _ = fit_feature_map(cells[:500], np.zeros(3, bool), True, 1)
    held, stamps, described, asked = cache.FeatureCache(expansion), np.zeros(len(cells), np.int64), 0, 0
    for newest in range(100, len(cells), 37):
        # Mostly recent events, and now and then one that has long left the ring.
        rows = (newest - random.geometric(0.02, random.integers(1, 400)) ** random.choice([1, 1, 1, 2])).clip(0)
        places, _, missing, out = held.find(rows, ~rows, stamps)
        if out:
            described += len(describe(scaling, expansion, cells, missing, out).wide)
        np.testing.assert_array_equal(held.features.wide[places], describe(scaling, expansion, cells, rows).wide)
        asked += len(rows)
    assert cache.LEAST_ROWS * 2 < described < asked / 3
