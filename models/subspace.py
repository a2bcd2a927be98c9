"""Linear algebra on tables of features."""

import numpy as np

from driftchain.models.arrays import Floats, Singles, compiled
from driftchain.models.landmarks import nystrom_basis


def leading_subspace(rows: Singles, size: int) -> Floats:
    """Orthonormal columns that nearly span the rows' `size` strongest directions, by subspace iteration."""
    if size >= rows.shape[1]:
        return np.eye(rows.shape[1])
    gram = (rows.T @ rows).astype(np.float64)
    gram.flat[:: len(gram) + 1] += 1e-6 * np.trace(gram) / len(gram) + 1e-12
    basis = np.random.default_rng(0).random((len(gram), size)) - 0.5
    for _ in range(2):
        basis = gram @ basis
        basis /= np.sqrt(np.einsum("ij,ij->j", basis, basis))
        basis = basis @ nystrom_basis(basis.T @ basis, 1e-13)
    return basis


def regression(sources: Singles, targets: Singles) -> Floats:
    """The matrix with targets ≈ [sources, 1] @ matrix."""
    design = np.column_stack((sources, np.ones(len(sources))))
    return np.linalg.solve(design.T @ design + 0.1 * np.eye(design.shape[1]), design.T @ targets)


@compiled
def row_products(rows: Singles, weights: Singles) -> Singles:
    """rows @ weights.T. Unlike BLAS it rounds a row the same way in a batch of any size."""
    products = np.empty((len(rows), len(weights)), np.float32)
    for i in range(len(rows)):
        for j in range(len(weights)):
            total = np.float32(0)
            for k in range(rows.shape[1]):
                total += rows[i, k] * weights[j, k]
            products[i, j] = total
    return products
