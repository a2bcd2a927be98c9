import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from cvxopt import matrix, solvers
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from driftchain.models import SVCCVM
from tests.harness.drifting_samples import STEPS, drifting

TRAIN, TEST = drifting(1200, 0.05, seed=0), drifting(300, 0, seed=1)


def fitted(data=TRAIN, **parameters):
    return SVCCVM(**{"gamma": 0.1} | parameters).fit(data.X, data.y, **data.place)


def decisions(model):
    return model.decision_function(TEST.X, **TEST.place)


def dual_matrix(data):
    """H for the default C, λ and γ."""
    differences = np.diff(np.eye(STEPS), axis=0)
    links = STEPS * np.linalg.inv(np.eye(STEPS) + 10 * differences.T @ differences)
    same = np.equal.outer(data.step, data.step) & np.equal.outer(data.stream, data.stream)
    kernel = (rbf_kernel(data.X, gamma=0.1) + 1) * (links[np.ix_(data.step, data.step)] + same / 10)
    return np.outer(data.y, data.y) * kernel + np.eye(len(data.y))


def test_rho_and_the_core_set_are_those_of_the_dual():
    data = drifting(100, 0.05, seed=0)
    dual, model = dual_matrix(data), fitted(data)
    problem = dual, np.zeros(100), -np.eye(100), np.zeros(100), np.ones((1, 100)), np.ones(1)
    found = solvers.qp(*map(matrix, problem), options={"show_progress": False, "abstol": 1e-13, "reltol": 1e-12})
    alpha = np.array(found["x"])[:, 0]
    assert model.rho_ == pytest.approx(alpha @ dual @ alpha, rel=1e-7)
    assert list(model.core_set_) == list(np.flatnonzero(alpha > 1e-7))
    np.testing.assert_allclose(model.dual_coef_[0] * model.rho_, (data.y * alpha)[model.core_set_], atol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("parameters", [{}, {"tol": 0.3}, {"max_iter": 2}, {"cache_size": 1, "tol": 1e-3}])
def test_the_reported_gap_holds_for_every_sample(parameters):
    model, alpha = fitted(**parameters), np.zeros(len(TRAIN.y))
    alpha[model.core_set_] = np.abs(model.dual_coef_[0]) * model.rho_
    assert alpha.sum() == pytest.approx(1)
    assert model.gap_ == pytest.approx(1 - (dual_matrix(TRAIN) @ alpha).min() / model.rho_, abs=1e-9)
    assert (model.gap_ <= model.tol) == ("max_iter" not in parameters)


@pytest.mark.parametrize("parameters", [{"cache_size": 0.5}, {"random_state": 5}])
def test_the_cache_and_the_seed_do_not_change_the_answer(parameters):
    np.testing.assert_allclose(decisions(fitted(**parameters)), decisions(fitted()), atol=1e-5)


def test_a_wide_linear_kernel_agrees_with_the_polynomial_of_degree_one():
    X = np.random.default_rng(0).normal(size=(40, 60))
    linear, poly = SVCCVM(kernel="linear"), SVCCVM(kernel="poly", gamma=1.0, degree=1, coef0=0)
    np.testing.assert_allclose(
        *(model.fit(X, X[:, 0] > 0).decision_function(-X) for model in (linear, poly)), atol=1e-8
    )


@pytest.mark.parametrize(("count", "landmarks"), [(3000, None), (30_000, 64)])
def test_memory_follows_the_cache_and_not_the_samples(count, landmarks):
    data = drifting(count, 0.05, seed=0)
    fitted(cache_size=1, landmarks=landmarks)  # compiles
    tracemalloc.start()
    fitted(data, cache_size=4, landmarks=landmarks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * count * (landmarks or count / 4)


def test_landmarks_come_close_whether_or_not_their_features_are_kept():
    kept, rebuilt = (decisions(fitted(landmarks=192, cache_size=size)) for size in (100, 0.1))
    np.testing.assert_allclose(rebuilt, kept, atol=1e-9)
    assert np.abs(kept - decisions(fitted())).mean() < 0.03


@pytest.mark.parametrize("landmarks", [None, 64])
def test_a_warm_start_saves_rounds_and_changes_nothing(landmarks):
    model = fitted(warm_start=True, landmarks=landmarks, C=4).set_params(C=5).fit(TRAIN.X, TRAIN.y, **TRAIN.place)
    cold = fitted(landmarks=landmarks, C=5)
    assert model.n_iter_ < cold.n_iter_
    np.testing.assert_allclose(decisions(model), decisions(cold), atol=1e-6)


@pytest.mark.parametrize("landmarks", [None, 64])
def test_steps_off_the_chain_and_unknown_streams_are_answered(landmarks):
    at = fitted(landmarks=landmarks).decision_function
    for step in None, STEPS + 5:
        np.testing.assert_array_equal(at(TEST.X, step, 1), at(TEST.X, STEPS - 1, 1))
    np.testing.assert_array_equal(at(TEST.X, -3, 1), at(TEST.X, 0, 1))
    np.testing.assert_array_equal(at(TEST.X, 4, "new"), at(TEST.X, 4))
    assert np.abs(at(TEST.X, 4, 1) - at(TEST.X, 4)).max() > 0.01


def test_row_order_and_the_names_of_steps_and_streams_do_not_matter():
    data = TRAIN.take(np.random.default_rng(0).permutation(len(TRAIN.y)))
    names = np.array(["d", "a", "c", "b"])
    model = SVCCVM(gamma=0.1).fit(data.X, data.y, step=data.step + 2001.0, stream=pd.Series(names[data.stream]))
    renamed = model.decision_function(TEST.X, step=list(TEST.step + 2001), stream=list(names[TEST.stream]))
    np.testing.assert_allclose(renamed, decisions(fitted()), atol=1e-6)


def test_each_of_several_classes_is_solved_against_the_rest():
    labels = np.digitize(TRAIN.X[:, 0], [-0.5, 0.5])
    together = decisions(fitted(TRAIN._replace(y=labels)))
    np.testing.assert_allclose(together[:, 1], decisions(fitted(TRAIN._replace(y=labels == 1))), atol=1e-6)


def test_a_search_routes_steps_and_streams_to_fit_and_score():
    folds = KFold(2, shuffle=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(make_pipeline(StandardScaler(), SVCCVM()), {"svccvm__smoothness": [10, 1e7]}, cv=folds)
        search.fit(TRAIN.X, TRAIN.y, **TRAIN.place)
        assert (search.best_estimator_.predict(TEST.X, **TEST.place) == TEST.y).mean() > 0.85
    assert search.best_params_ == {"svccvm__smoothness": 10}


def test_scoring_a_chain_without_steps_warns():
    with pytest.warns(UserWarning, match="no step"):
        fitted().score(TEST.X, TEST.y)


@pytest.mark.parametrize(
    ("parameters", "place", "cause"),
    [
        ({"C": 0}, {}, "C must be"),
        ({"smoothness": -1}, {}, "smoothness must be"),
        ({"relatedness": 0}, {}, "relatedness must be"),
        ({"landmarks": 0}, {}, "landmarks must be"),
        ({"landmarks": 300}, {"step": [0, 9999] * 150}, "landmarks fit the limit"),
        ({}, {"step": [0, 1]}, "step must be one value, or one for each of the 300 rows"),
        ({}, {"stream": np.zeros((300, 2))}, "stream must be one value"),
        ({}, {"step": [0.5] * 300}, "whole numbers"),
        ({}, {"step": [0, np.nan] * 150}, "whole numbers"),
        ({}, {"step": "monday"}, "whole numbers"),
        ({}, {"step": 1_700_000_000 + 3600 * TEST.step}, "over the limit of 10,000"),
        ({}, {"stream": ["a", None] * 150}, "missing values"),
        ({}, {"stream": pd.Series([1, None] * 150, dtype="Int64")}, "missing values"),
    ],
)
def test_bad_input_names_its_cause(parameters, place, cause):
    with pytest.raises(ValueError, match=cause):
        SVCCVM(**parameters).fit(TEST.X, TEST.y, **place)
