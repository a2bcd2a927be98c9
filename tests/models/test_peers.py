"""The benchmarks' peers solve the problems that they are named for."""

import numpy as np

from benchmarks.library.peers import SVCSVM, ClassicCVM, Inverse
from driftchain.models import SVCCVM
from tests.harness.drifting_samples import STEPS, drifting

DATA, PARAMETERS = drifting(200, 0.05, seed=0), {"gamma": 0.1, "C": 1, "smoothness": 10, "relatedness": 3}


def test_both_gram_matrices_are_the_same():
    peer = SVCSVM(DATA, STEPS, **PARAMETERS)
    np.testing.assert_allclose(peer.gram(), peer.plain_gram(), atol=1e-10)


def test_the_inverse_follows_its_matrix():
    gram, inverse = SVCSVM(DATA, STEPS, **PARAMETERS).gram()[:8, :8], Inverse()
    for row in range(8):
        inverse.append(gram[row, :row], gram[row, row])
    rows = inverse.remove(2)
    rows = rows[inverse.remove(6)]
    inverse.append(gram[2, rows], gram[2, 2])
    np.testing.assert_allclose(inverse.sums, np.linalg.inv(gram[np.ix_([*rows, 2], [*rows, 2])]).sum(axis=1))


def test_the_classic_cvm_ends_near_the_optimum():
    peer = ClassicCVM(DATA, STEPS, **PARAMETERS).fit()
    margins = peer.chain.apply(peer.points_of(DATA), peer.points.take(peer.core), peer.duals)
    exact = SVCCVM(**PARAMETERS).fit(DATA.X, DATA.y, **DATA.place)
    assert np.abs(margins / exact.rho_ - exact.decision_function(DATA.X, **DATA.place)).mean() < 0.01
