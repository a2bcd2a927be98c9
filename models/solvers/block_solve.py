"""SVC-CVM on a core set with explicit features, in time linear in the samples and in the links.

For the core rows Z of one sub-dataset let N = I/C + Z Z'/γ. Eliminating its offset v gives its link the data terms
Z'N⁻¹Z and Z'N⁻¹y. The links then solve one block-tridiagonal system, and β = N⁻¹(y − Z w), v = Z'β/γ.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from driftchain.models.arrays import Floats, Ints, Mask, Reals
from driftchain.models.compiled import compiled
from driftchain.models.solvers.core_set import cholesky, solve_positive

FEW_ROWS = 64  # up to here, a sub-dataset costs less in a plain loop than in calls to BLAS


class LinkPrior(NamedTuple):
    """The penalty ½ Σ ridge_t |w_t|² + ½ coupling Σ |w_t − w_(t−1)|²."""

    ridges: Floats
    coupling: float


class Block(NamedTuple):
    """Neighbouring rows of one link, holding whole sub-datasets. Features are asked for a block at a time."""

    link: int
    bounds: Ints  # the first row of each sub-dataset, and the end of the last

    @property
    def rows(self) -> slice:
        return slice(int(self.bounds[0]), int(self.bounds[-1]))


def stream_bounds(streams: Ints) -> Ints:
    """Where each run of one stream starts, and where the last one ends."""
    is_bound = np.ones(len(streams) + 1, bool)
    np.not_equal(streams[1:], streams[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]


class BlockSolver:
    """A solver for `core_set_loop`. After a call it holds the links and the offsets."""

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
            rows, bounds = block.rows, block.bounds - block.bounds[0]
            terms = Elimination(
                self._features(rows), self._signs[rows], bounds, core[rows], self._penalty, self._relatedness
            )
            matrix, vector = terms.totals()
            matrices[block.link] += matrix
            vectors[block.link] += vector
            eliminated.append(terms)
        self.links = solve_links(matrices, vectors, self._prior)

        margins = np.empty(len(core))
        for block, terms in zip(self._blocks, eliminated, strict=True):
            margins[block.rows] = terms.margins(self._features(block.rows), self.links[block.link])
        self.offsets = [terms.offsets for terms in eliminated]
        return self._penalty * core * (self._signs - margins), margins


class Elimination:
    """One block's data terms A and b, kept so that its offsets v = (b − A w)/γ follow once the link is known."""

    def __init__(
        self, features: Reals, targets: Floats, bounds: Ints, core: Mask, penalty: float, relatedness: float
    ) -> None:
        size, count = features.shape[1], int(np.count_nonzero(core))
        self._bounds, self._relatedness = bounds, relatedness
        # The core rows and their targets, each sub-dataset's multiplied by L⁻¹, where L L' = N.
        self._rows, self._targets = np.empty((count, size), features.dtype), np.empty(count, features.dtype)
        self._ends = np.zeros(len(bounds), np.int64)
        self._tall: dict[int, tuple[Reals, Reals]] = {}
        if _gather(features, targets, bounds, core, penalty, relatedness, self._rows, self._targets, self._ends):
            counts, is_short = np.diff(self._ends), np.ones(count, bool)
            for index in np.flatnonzero(counts > FEW_ROWS).tolist():
                part = slice(self._ends[index], self._ends[index + 1])
                rows, own = self._rows[part], self._targets[part]
                if len(rows) <= size:
                    _whiten_by_blas(rows, own, penalty, relatedness)
                    continue
                solved = loosened(np.column_stack((rows.T @ rows, own @ rows)) * penalty, 1 / relatedness)
                self._tall[index] = solved[:, :size], solved[:, size]
                is_short[part], counts[index] = False, 0
            if self._tall:
                self._rows, self._targets = self._rows[is_short], self._targets[is_short]
                self._ends[1:] = np.cumsum(counts)

    def totals(self) -> tuple[Reals, Reals]:
        matrix, vector = self._rows.T @ self._rows, self._targets @ self._rows
        for term, target in self._tall.values():
            matrix += term
            vector += target
        return matrix, vector

    def margins(self, features: Reals, link: Reals) -> Floats:
        """Of all the block's rows. This also sets `offsets`, with a row for each sub-dataset."""
        self.offsets = np.zeros((len(self._bounds) - 1, len(link)), features.dtype)
        for index, (term, target) in self._tall.items():
            self.offsets[index] = (target - term @ link) / self._relatedness
        margins, errors = np.empty(len(features)), (self._targets - self._rows @ link) / self._relatedness
        _margins(features, self._bounds, link, self._rows, errors, self._ends, self.offsets, margins)
        return margins


def loosened(precision: Reals, variance: float) -> Reals:
    """(Λ⁻¹ + variance I)⁻¹, as (I + variance Λ)⁻¹ Λ, which needs no inverse of Λ. Extra columns are carried along."""
    matrix = precision[:, : len(precision)] * variance
    matrix.flat[:: len(matrix) + 1] += 1
    return solve_positive(matrix, precision)


def solve_links(matrices: Floats, vectors: Floats, prior: LinkPrior) -> Floats:
    """Eliminate the links from first to last and substitute back. The arguments are overwritten."""
    count, size = vectors.shape
    neighbours = np.minimum(np.arange(count), 1) + np.minimum(np.arange(count)[::-1], 1)
    matrices.reshape(count, -1)[:, :: size + 1] += (prior.ridges + prior.coupling * neighbours)[:, None]
    for earlier, later in pairwise(range(count)):
        matrices[earlier] = inverse(matrices[earlier])
        matrices[later] -= prior.coupling**2 * matrices[earlier]
        vectors[later] += prior.coupling * (matrices[earlier] @ vectors[earlier])
    vectors[-1] = solve_positive(matrices[-1], vectors[-1])
    for link in reversed(range(count - 1)):
        vectors[link] = matrices[link] @ (vectors[link] + prior.coupling * vectors[link + 1])
    return vectors


def inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix, which is overwritten."""
    result: Floats = lapack.dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0].T
    _mirror_upper_half(result)
    return result


@compiled
def _mirror_upper_half(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


def _whiten_by_blas(rows: Reals, targets: Reals, penalty: float, relatedness: float) -> None:
    noise = rows @ rows.T
    noise /= relatedness
    noise.flat[:: len(rows) + 1] += 1 / penalty
    factor = cholesky(noise)
    trsm, trsv = blas.get_blas_funcs(("trsm", "trsv"), dtype=rows.dtype)
    rows[:] = trsm(1.0, factor, rows.T, side=1, lower=True, trans_a=1, overwrite_b=True).T
    targets[:] = trsv(factor, targets, lower=True)


@compiled
def _gather(
    features: Reals,
    all_targets: Floats,
    bounds: Ints,
    core: Mask,
    penalty: float,
    relatedness: float,
    rows: Reals,
    targets: Reals,
    ends: Ints,
) -> bool:
    """Copy the core rows, and whiten those of the small sub-datasets. Says whether there are larger ones."""
    size, at, has_large, real = features.shape[1], 0, False, features.dtype.type
    for index in range(len(bounds) - 1):
        start, count = at, 0
        for i in range(bounds[index], bounds[index + 1]):
            count += core[i]
        is_large = count > FEW_ROWS and relatedness < math.inf
        has_large |= is_large
        for i in range(bounds[index], bounds[index + 1]):
            if not core[i]:
                continue
            target, length = all_targets[i], real(0)
            for k in range(size):
                rows[at, k] = features[i, k]
                length += features[i, k] * features[i, k]
            if not is_large:
                pivot = length / relatedness
                for j in range(start, at if relatedness < math.inf else start):
                    # L[i, j] = z_i · (whitened z_j) / γ for j < i, so the factor is never stored.
                    product = real(0)
                    for k in range(size):
                        product += features[i, k] * rows[j, k]
                    entry = real(product / relatedness)
                    for k in range(size):
                        rows[at, k] -= entry * rows[j, k]
                    target -= entry * targets[j]
                    pivot -= entry * entry
                scale = real(1 / math.sqrt(max(pivot, 0.0) + 1 / penalty))
                for k in range(size):
                    rows[at, k] *= scale
                target *= scale
            targets[at] = target
            at += 1
        ends[index + 1] = at
    return has_large


@compiled
def _margins(
    features: Reals, bounds: Ints, link: Reals, rows: Reals, errors: Reals, ends: Ints, offsets: Reals, margins: Floats
) -> None:
    for index in range(len(offsets)):
        for i in range(ends[index], ends[index + 1]):
            error = errors[i]
            for k in range(len(link)):
                offsets[index, k] += error * rows[i, k]
        for i in range(bounds[index], bounds[index + 1]):
            total = features.dtype.type(0)
            for k in range(len(link)):
                total += (link[k] + offsets[index, k]) * features[i, k]
            margins[i] = total
