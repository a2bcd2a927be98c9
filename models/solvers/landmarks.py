"""Nyström features: a kernel made explicit through its values at a few landmarks."""

import numpy as np
from scipy.linalg import lapack

from driftchain.models.arrays import Floats
from driftchain.models.solvers.core_set import cholesky


def nystrom_basis(landmark_gram: Floats, jitter: float = 1e-8) -> Floats:
    """B such that kernel(x, landmarks) @ B has the kernel as its inner product. `jitter` allows repeated landmarks."""
    ridge = jitter * max(np.trace(landmark_gram) / len(landmark_gram), 1e-12)
    factor = cholesky(landmark_gram + ridge * np.eye(len(landmark_gram)))
    basis: Floats = np.triu(lapack.dtrtri(factor, lower=True)[0].T)
    return basis
