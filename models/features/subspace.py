"""Linear algebra on tables of features."""

import numpy as np

from driftchain.models.arrays import Floats, Singles
from driftchain.models.solvers.landmarks import nystrom_basis


def leading_subspace(rows: Singles, size: int) -> Floats:
    """Orthonormal columns that nearly span the rows' `size` strongest directions, by subspace iteration."""
    if size >= rows.shape[1]:
        return np.eye(rows.shape[1])
    basis = _orthonormal(rows[np.linspace(0, len(rows) - 1, min(size, len(rows)), dtype=int)].T)
    if len(rows) <= size:
        return basis
    loadings = rows @ basis.astype(np.float32)
    # A little noise, so that directions which the starting rows lack are found too.
    loadings += (np.random.default_rng(0).random(loadings.shape, np.float32) - 0.5) / 16
    return _orthonormal(rows.T @ loadings)


def _orthonormal(columns: Singles) -> Floats:
    """Columns that depend on earlier ones come out near 0."""
    scaled = columns / np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=np.float64) + 1e-30)
    basis: Floats = scaled @ nystrom_basis(scaled.T @ scaled, 1e-10)
    return basis


def with_label_directions(basis: Singles, rows: Singles, signs: Singles) -> Singles:
    """`basis`, and for each column of `signs` what the basis lacks of a ridge regression on `rows`.

    The strongest directions of many columns need not be those that tell the classes apart. `rows` holds the first of
    the basis's features. A few steps of conjugate gradients are enough.
    """
    weights, residual = np.zeros((rows.shape[1], signs.shape[1]), np.float32), rows.T @ signs
    direction, size = residual.copy(), (residual**2).sum(axis=0) + 1e-20
    for _ in range(8):
        image = rows.T @ (rows @ direction) + direction
        length = size / ((direction * image).sum(axis=0) + 1e-20)
        weights, residual = weights + length * direction, residual - length * image
        size, last_size = (residual**2).sum(axis=0) + 1e-20, size
        direction = residual + size / last_size * direction
    known = basis[: rows.shape[1]]
    lacking = weights - known @ (known.T @ weights)
    # Where the basis lacks next to nothing, the new column stays short instead of blowing up rounding errors.
    lacking /= np.linalg.norm(lacking, axis=0) + 1e-3 * np.linalg.norm(weights, axis=0) + 1e-20
    return np.column_stack((basis, np.pad(lacking, ((0, len(basis) - len(known)), (0, 0))))).astype(np.float32)


def regression(sources: Singles, targets: Singles) -> Floats:
    """The matrix with targets ≈ [sources, 1] @ matrix."""
    design: Floats = np.column_stack((sources, np.ones(len(sources))))
    gram = design.T @ design + 0.1 * np.eye(design.shape[1])
    return np.asarray(np.linalg.solve(gram, design.T @ targets), np.float64)
