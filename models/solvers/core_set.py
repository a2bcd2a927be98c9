"""The core-set loop that every form of SVC-CVM runs.

With ρ fixed at 1, K the chain kernel over the samples and f = f₀ + Kβ, the problem is

    min  ½ β'Kβ + C/2 Σ max(0, 1 − y_i f_i)²

On a fixed core set S it is linear: β_S = (K_SS + I/C)⁻¹ (y − f₀)_S, and β = 0 elsewhere. A sample lies outside the
enclosing ball exactly when y f < 1, so those samples are the next core set. The paper's α is yβ scaled to sum to 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy.linalg import blas, lapack

from driftchain.models.arrays import Floats, Mask, Reals
from driftchain.models.compiled import compiled


class Solution(NamedTuple):
    duals: Floats  # β
    margins: Floats  # f
    core: Mask
    converged: bool


def core_set_loop(
    solve: Callable[[Mask], tuple[Floats, Floats]],
    signs: Floats,
    prior_margins: Floats,
    penalty: float,
    start: Mask | None = None,
    tol: float = 1e-9,
    max_rounds: int = 100,
) -> Solution:
    """Run `solve`, which gives (β, f) for a core set, until no sample is on the wrong side of 1 by more than `tol`.

    The solution is always that of the last call, so a solver may keep its factorization for later use.
    """
    duals, margins = np.zeros(len(signs)), prior_margins.copy()
    core = signs * margins < 1 if start is None else start
    for _ in range(max_rounds):
        solution = Solution(*solve(core), core, True)
        if _advance(signs, prior_margins, penalty, tol, core, duals, margins, solution.duals, solution.margins):
            return solution
        core = signs * margins < 1
    return solution._replace(converged=False)


@compiled
def _advance(
    signs: Floats,
    prior: Floats,
    penalty: float,
    tol: float,
    core: Mask,
    duals: Floats,
    margins: Floats,
    new_duals: Floats,
    new_margins: Floats,
) -> bool:
    """Say whether the new point is optimal. If not, move towards it as far as the objective falls, lest we cycle."""
    optimal, slope_at_start, curvature = True, 0.0, 0.0
    for i in range(len(signs)):
        slack = 1 - signs[i] * new_margins[i]
        optimal &= slack >= -tol if core[i] else slack <= tol
        slope_at_start += (new_duals[i] - duals[i]) * (margins[i] - prior[i])
        curvature += (new_duals[i] - duals[i]) * (new_margins[i] - margins[i])
    if optimal:
        return True

    # The slope along the line is piecewise linear and rising: Newton's method, kept inside a bracket.
    length, low, high = 1.0, 0.0, np.inf
    for _ in range(50):
        slope, bend = slope_at_start + length * curvature, curvature
        for i in range(len(signs)):
            change = signs[i] * (new_margins[i] - margins[i])
            slack = 1 - signs[i] * margins[i] - length * change
            if slack > 0:
                slope -= penalty * slack * change
                bend += penalty * change * change
        if bend <= 0 or abs(slope) <= 1e-9 * bend:
            break
        low, high = (length, high) if slope < 0 else (low, length)
        length -= slope / bend
        if not low < length < high:
            length = (low + high) / 2
    for i in range(len(signs)):
        duals[i] += length * (new_duals[i] - duals[i])
        margins[i] += length * (new_margins[i] - margins[i])
    return False


def cholesky(matrix: Reals) -> Reals:
    """The lower factor, written over the symmetric `matrix`. LAPACK is called directly, as most blocks are small."""
    factor: Reals
    potrf = lapack.spotrf if matrix.itemsize == 4 else lapack.dpotrf
    factor, failure = potrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    if failure:
        raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
    return factor


def solve_positive(matrix: Reals, targets: Reals) -> Reals:
    factor = cholesky(matrix.copy())
    if targets.ndim == 1:  # for one column, two triangular solves take a third of the time of LAPACK's
        trsv = blas.strsv if matrix.itemsize == 4 else blas.dtrsv
        solved: Reals = trsv(factor, trsv(factor, targets, lower=True), lower=True, trans=1, overwrite_x=True)
        return solved
    potrs = lapack.spotrs if matrix.itemsize == 4 else lapack.dpotrs
    return np.ascontiguousarray(potrs(factor, targets, lower=True)[0])


class GramSolver:
    """Solves on a core set from the chain kernel itself: the cheaper way while samples are few."""

    def __init__(self, gram: Floats, signs: Floats, prior_margins: Floats, penalty: float) -> None:
        self._gram, self._prior_margins, self._penalty = gram, prior_margins, penalty
        self._targets = signs - prior_margins
        self.factor = np.zeros((0, 0))  # of K_SS + I/C, for the last core set

    def __call__(self, core: Mask) -> tuple[Floats, Floats]:
        duals = np.zeros(len(core))
        rows = np.flatnonzero(core).astype(np.uint64)
        _core_block(self._gram, rows, 1 / self._penalty, block := np.zeros((len(rows), len(rows))))
        self.factor = cholesky(block)
        if len(self.factor):
            duals[core] = lapack.dpotrs(self.factor, self._targets[core], lower=True)[0]
        return duals, self._prior_margins + self._gram @ duals


@compiled
def _core_block(gram: Floats, rows: npt.NDArray[np.uint64], ridge: float, block: Floats) -> None:
    """Write the upper triangle of K_SS + ridge I."""
    for i in range(len(rows)):
        source, target = gram[rows[i]], block[i]
        for j in range(np.uint64(i), np.uint64(len(rows))):
            target[j] = source[rows[j]]
        target[i] += ridge
