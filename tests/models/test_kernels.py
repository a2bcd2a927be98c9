import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from driftchain.models.estimators.chain_kernel import ChainKernel, KernelCache, Points
from driftchain.models.estimators.kept_gram import KeptGram
from driftchain.models.estimators.kernels import Kernel

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4))


def kernel(name, gamma=0.7):
    return Kernel(name, gamma, 3, 0.5, np.zeros(4))


@pytest.mark.parametrize("name", ["linear", "rbf", "poly"])
def test_products_by_tiles_are_those_of_the_whole_matrix(name):
    whole = pairwise_kernels(X, metric=name, filter_params=True, gamma=0.7, degree=3, coef0=0.5)
    rows, weights = kernel(name).lift(X), X[:, :2]
    forward, backward = kernel(name).apply_both_ways(rows[:290], rows, weights, weights[:290])
    np.testing.assert_allclose(forward, whole[:290] @ weights, atol=1e-9)
    np.testing.assert_allclose(backward, whole[:290].T @ weights[:290], atol=1e-9)
    np.testing.assert_allclose(kernel(name).apply_within(rows, weights), whole @ weights, atol=1e-9)
    np.testing.assert_allclose(kernel(name).diagonal(rows), whole.diagonal())


@pytest.mark.parametrize("gamma", [1e-9, 0.1, 3, 50])
def test_the_gaussian_is_as_exact_as_numpys(gamma):
    rows = kernel("rbf", gamma).lift(X)
    expected = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(kernel("rbf", gamma)(rows, rows), expected, rtol=1e-11, atol=1e-17)


@pytest.mark.parametrize("room", [0, 600_000, 1e9])
@pytest.mark.parametrize(("steps", "smoothness"), [(1, 2.0), (7, 0.0), (7, 3.0), (300, 0.01), (300, 1e5)])
def test_the_cached_chain_kernel_is_the_papers(steps, smoothness, room):
    random = np.random.default_rng(1)
    links = random.integers(steps, size=len(X))
    sub_datasets = 2 * links + random.integers(2, size=len(X))
    differences = np.diff(np.eye(steps), axis=0)
    between_links = steps * np.linalg.inv(np.eye(steps) + smoothness * differences.T @ differences)
    coupling = between_links[np.ix_(links, links)] + np.equal.outer(sub_datasets, sub_datasets) / 4
    whole = (pairwise_kernels(X, metric="rbf", gamma=0.7) + 1) * coupling

    chain, points = ChainKernel(kernel("rbf"), steps, smoothness, 4), Points(kernel("rbf").lift(X), links, sub_datasets)
    multiply = KernelCache(chain, points, room)
    for duals in X.T[:2]:
        np.testing.assert_allclose(multiply(duals.copy()), whole @ duals, atol=1e-7)
    assert whole.max() <= chain.largest(points) * (1 + 1e-9)


def test_a_kept_gram_follows_rows_that_come_and_go():
    random, rows, gram = np.random.default_rng(2), kernel("rbf").lift(X)[:150], KeptGram(kernel("rbf"))
    for count in 5, 60, 61, 140, 20, 100, 1, 150:
        wanted = np.sort(random.permutation(len(rows))[:count])
        members, matrix = gram.hold(wanted, rows)
        assert sorted(members) == list(wanted)
        np.testing.assert_allclose(matrix[:, :count], kernel("rbf")(rows[members], rows[members]), atol=1e-12)
