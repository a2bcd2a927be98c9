"""What all three estimators promise."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from driftchain.models import SVCCVM, TPMSVM, IncrementalTPMSVM

X, Y = make_moons(120, noise=0.15, random_state=0)


@pytest.fixture(params=[SVCCVM(), SVCCVM(landmarks=30), TPMSVM(), IncrementalTPMSVM()], ids=repr)
def model(request):
    return clone(request.param)


@pytest.mark.filterwarnings("ignore:the classes overlap")
def test_scikit_learns_own_checks_pass(model):
    check_estimator(model, on_skip=None)
    check_dataframe_column_names_consistency(type(model).__name__, model)


def test_a_search_over_a_pipeline_finds_the_better_kernel(model):
    name = type(model).__name__.lower()
    search = GridSearchCV(make_pipeline(StandardScaler(), model), {f"{name}__gamma": [1e-4, 1.0]}, cv=3)
    search.fit(pd.DataFrame(X, columns=["a", "b"]), pd.Series(np.array(["in", "out"])[Y]))
    assert search.best_params_ == {f"{name}__gamma": 1.0}
    assert search.best_score_ > 0.93


@pytest.mark.parametrize("names", [["c", "a", "b"], [7, -1, 3], [2.0, 0.0, 1.0]])
def test_several_classes_keep_their_names(model, names):
    blobs, classes = make_blobs(90, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    labels = np.array(names)[classes]
    assert (model.fit(blobs, labels).predict(blobs) == labels).mean() > 0.97
    assert model.decision_function(blobs).shape == (90, 3)


def test_a_large_offset_in_a_column_costs_no_precision(model):
    plain, moved = clone(model).fit(X, Y), model.fit(X + 1e7, Y)
    np.testing.assert_allclose(moved.decision_function(X + 1e7), plain.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "samples", "labels", "cause"),
    [
        ({}, X[:, 0], Y, "Expected 2D array"),
        ({}, X, Y[:-1], "inconsistent numbers of samples"),
        ({}, X[:0], Y[:0], "0 sample"),
        ({}, np.where(X > 1, np.nan, X), Y, "NaN"),
        ({}, X, np.where(Y, np.nan, 1), "NaN"),
        ({}, X, np.ones(120), "only one class"),
        ({}, X, X[:, 0], "continuous"),
        ({}, X, np.array(["a", None] * 60), "missing values"),
        ({"kernel": "poly", "gamma": 1.0}, X * 1e200, Y, "scale the features"),
        ({"kernel": "sigmoid"}, X, Y, "kernel must be one of"),
        ({"gamma": 0}, X, Y, "gamma must be"),
        ({"gamma": "auto"}, X, Y, "gamma must be"),
        ({"degree": 1.5}, X, Y, "degree must be a whole number"),
        ({"coef0": -1}, X, Y, "coef0 must be"),
        ({"tol": np.nan}, X, Y, "tol must be"),
    ],
)
def test_bad_input_names_its_cause(model, parameters, samples, labels, cause):
    with pytest.raises(ValueError, match=cause):
        model.set_params(**parameters).fit(samples, labels)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_fit_that_is_cut_short_warns(model):
    noise = np.random.default_rng(0).normal(size=(600, 2))
    model.set_params(max_iter=1, gamma=5, **({"C": 100} if isinstance(model, SVCCVM) else {"tol": 1e-30}))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.fit(noise, noise[:, 0] > 0)
    assert model.gap_ > model.tol


def test_the_command_line_imports_neither_scikit_learn_nor_river():
    check = (
        "import sys, driftchain.models, driftchain.service.cli.main; assert not {'sklearn', 'river'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
