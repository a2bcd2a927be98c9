"""SVC-CVM on a core set with explicit features, in time linear in the samples and in the links.

For the core rows Z of one sub-dataset let N = I/C + Z Z'/γ. Eliminating its offset v gives its link the data terms
Z'N⁻¹Z and Z'N⁻¹y. The links then solve one block-tridiagonal system, and β = N⁻¹(y − Z w), v = Z'β/γ.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.compiled import compiled
from driftchain.models.solvers.core_set import cholesky

FEW_ROWS = 64  # up to here, a sub-dataset costs less in a plain loop than in calls to BLAS


class LinkPrior(NamedTuple):
    """The penalty ½ Σ ridge_t |w_t|² + ½ coupling Σ |w_t − w_(t−1)|², and a Gaussian on the first link if any."""

    ridges: Floats
    coupling: float
    precision: Floats | None = None
    information: Floats | None = None  # the precision times the mean


class Block(NamedTuple):
    """Neighbouring rows of one link, holding whole sub-datasets. Features are asked for a block at a time."""

    link: int
    bounds: Ints  # the first row of each sub-dataset, and the end of the last

    @property
    def rows(self) -> slice:
        return slice(int(self.bounds[0]), int(self.bounds[-1]))


def stream_bounds(streams: Ints) -> Ints:
    """Where each run of one stream starts, and where the last one ends."""
    return np.concatenate(([0], np.flatnonzero(streams[1:] != streams[:-1]) + 1, [len(streams)]))


class BlockSolver:
    """A solver for `core_set_loop`. After a call it holds the links, the offsets and the first link's precision."""

    def __init__(
        self,
        features: Callable[[slice], Floats],
        size: int,
        signs: Floats,
        blocks: Sequence[Block],
        prior: LinkPrior,
        penalty: float,
        relatedness: float,
    ) -> None:
        self._features, self._signs, self._blocks, self._prior = features, signs, blocks, prior
        self._penalty, self._relatedness = penalty, relatedness
        self.links = np.zeros((len(prior.ridges), size))
        self.offsets: list[Floats] = []  # for each block, a row for each sub-dataset

    def __call__(self, core: Mask) -> tuple[Floats, Floats]:
        count, size = self.links.shape
        matrices, vectors = np.zeros((count, size, size)), np.zeros((count, size))
        eliminated = []
        for block in self._blocks:
            chosen = core[block.rows]
            bounds = np.concatenate(([0], np.cumsum(chosen)))[block.bounds - block.bounds[0]]
            terms = _Elimination(
                self._features(block.rows)[chosen],
                self._signs[block.rows][chosen],
                bounds,
                self._penalty,
                self._relatedness,
            )
            terms.add_to(matrices[block.link], vectors[block.link])
            eliminated.append(terms)
        self._first_terms = matrices[0].copy(), vectors[0].copy()
        self.links = solve_links(matrices, vectors, self._prior)

        margins = np.empty(len(core))
        self.offsets = []
        for block, terms in zip(self._blocks, eliminated, strict=True):
            offsets = terms.offsets(self.links[block.link])
            self.offsets.append(offsets)
            weights = offsets + self.links[block.link]
            _block_margins(self._features(block.rows), block.bounds - block.bounds[0], weights, margins[block.rows])
        return self._penalty * core * (self._signs - margins), margins

    def first_link_terms(self) -> tuple[Floats, Floats]:
        """What the first link's core set adds to its precision and information."""
        return self._first_terms


class _Elimination:
    """One block's data terms A and b, kept so that its offsets v = (b − A w)/γ follow once the link is known."""

    def __init__(self, rows: Floats, signs: Floats, bounds: Ints, penalty: float, relatedness: float) -> None:
        size = rows.shape[1]
        self._relatedness = relatedness
        self._tall: dict[int, tuple[Floats, Floats]] = {}
        short = np.ones(len(rows), bool)
        counts = np.diff(bounds)
        for index in np.flatnonzero(counts > size + size // 4).tolist():
            # Woodbury: A = γI − γ²(γI + C Z'Z)⁻¹, written as a product so that a large γ does not cancel.
            part = slice(bounds[index], bounds[index + 1])
            gram = penalty * (rows[part].T @ rows[part])
            factor = cholesky(np.eye(size) + gram / relatedness)
            solved = lapack.dpotrs(factor, np.column_stack((gram, penalty * signs[part] @ rows[part])), lower=True)[0]
            self._tall[index] = solved[:, :size], solved[:, size]
            short[part], counts[index] = False, 0
        self._bounds = np.concatenate(([0], np.cumsum(counts)))
        self._rows, self._signs = (rows[short], signs[short]) if self._tall else (rows, signs)
        _whiten(self._rows, self._signs, self._bounds, penalty, relatedness)
        for index in np.flatnonzero(counts > FEW_ROWS).tolist():
            part = slice(self._bounds[index], self._bounds[index + 1])
            _whiten_by_blas(self._rows[part], self._signs[part], penalty, relatedness)

    def add_to(self, matrix: Floats, vector: Floats) -> None:
        for term, target in (*self._tall.values(), (self._rows.T @ self._rows, self._signs @ self._rows)):
            matrix += term
            vector += target

    def offsets(self, link: Floats) -> Floats:
        sums = sum_by_sub_dataset(self._rows, self._signs - self._rows @ link, self._bounds)
        for index, (term, target) in self._tall.items():
            sums[index] = target - term @ link
        return sums / self._relatedness


def solve_links(matrices: Floats, vectors: Floats, prior: LinkPrior) -> Floats:
    """Eliminate the links from first to last and substitute back. The arguments are overwritten."""
    count, size = vectors.shape
    neighbours = np.minimum(np.arange(count), 1) + np.minimum(np.arange(count)[::-1], 1)
    matrices.reshape(count, -1)[:, :: size + 1] += (prior.ridges + prior.coupling * neighbours)[:, None]
    if prior.precision is not None:
        matrices[0] += prior.precision
        vectors[0] += prior.information
    for earlier, later in pairwise(range(count)):
        matrices[earlier] = inverse(matrices[earlier])
        matrices[later] -= prior.coupling**2 * matrices[earlier]
        vectors[later] += prior.coupling * (matrices[earlier] @ vectors[earlier])
    vectors[-1] = lapack.dpotrs(cholesky(matrices[-1]), vectors[-1], lower=True)[0]
    for link in reversed(range(count - 1)):
        vectors[link] = matrices[link] @ (vectors[link] + prior.coupling * vectors[link + 1])
    return vectors


def inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix, which is overwritten."""
    result: Floats = lapack.dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0].T
    _mirror_upper(result)
    return result


@compiled
def _mirror_upper(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


def _whiten_by_blas(rows: Floats, signs: Floats, penalty: float, relatedness: float) -> None:
    noise = rows @ rows.T
    noise /= relatedness
    noise.flat[:: len(rows) + 1] += 1 / penalty
    factor = cholesky(noise)
    rows[:] = blas.dtrsm(1.0, factor, rows.T, side=1, lower=True, trans_a=1, overwrite_b=True).T
    signs[:] = blas.dtrsv(factor, signs, lower=True)


@compiled
def _whiten(rows: Floats, signs: Floats, bounds: Ints, penalty: float, relatedness: float) -> None:
    """Multiply each small sub-dataset's rows and signs by L⁻¹, where L L' = N."""
    for index in range(len(bounds) - 1):
        part, targets = rows[bounds[index] : bounds[index + 1]], signs[bounds[index] : bounds[index + 1]]
        for i in range(len(part) if len(part) <= FEW_ROWS else 0):
            # L[i, j] = z_i · (whitened z_j) / γ for j < i, so the factor is never stored.
            row = part[i]
            original, pivot = row.copy(), 0.0
            for k in range(len(row)):
                pivot += row[k] * row[k] / relatedness
            for j in range(i):
                earlier, entry = part[j], 0.0
                for k in range(len(row)):
                    entry += original[k] * earlier[k]
                entry /= relatedness
                for k in range(len(row)):
                    row[k] -= entry * earlier[k]
                targets[i] -= entry * targets[j]
                pivot -= entry * entry
            scale = 1 / np.sqrt(max(pivot, 0.0) + 1 / penalty)
            for k in range(len(row)):
                row[k] *= scale
            targets[i] *= scale


@compiled
def sum_by_sub_dataset(rows: Floats, weights: Floats, bounds: Ints) -> Floats:
    sums = np.zeros((len(bounds) - 1, rows.shape[1]))
    for index in range(len(sums)):
        for i in range(bounds[index], bounds[index + 1]):
            for k in range(rows.shape[1]):
                sums[index, k] += weights[i] * rows[i, k]
    return sums


@compiled
def _block_margins(rows: Floats, bounds: Ints, weights: Floats, margins: Floats) -> None:
    for index in range(len(weights)):
        for i in range(bounds[index], bounds[index + 1]):
            total = 0.0
            for k in range(rows.shape[1]):
                total += weights[index, k] * rows[i, k]
            margins[i] = total
