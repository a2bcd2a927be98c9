"""SVC-CVM without end: the stationary chain w_t = a w_(t−1) + noise of variance q, with a² = 1 − q.

The newest `window` links are solved together. An older link is folded, its core set frozen, into a Gaussian prior on
the link after it, so neither cost nor state grows with the age of the stream.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from driftchain.models.arrays import Floats, Ints
from driftchain.models.compiled import compiled
from driftchain.models.solvers.block_solve import Block, BlockSolver, LinkPrior, inverse, sum_by_sub_dataset
from driftchain.models.solvers.core_set import GramSolver, core_set_loop

# Up to this many rows, the Gram matrix is the cheaper way to solve a link.
GRAM_ROWS = 256


class Step(NamedTuple):
    """One step's samples, sorted by stream."""

    features: Floats
    signs: Floats
    bounds: Ints  # of its sub-datasets


class Retrained(NamedTuple):
    link: Floats  # the newest one
    offsets: Floats  # a row for each sub-dataset of the newest step
    core_set_size: int
    converged: bool


class Chain:
    """One class against the rest. `mean` and `covariance` describe the last link folded, which at first is unknown."""

    def __init__(
        self, mean: Floats, covariance: Floats, relatedness: float, window: int = 1, tol: float = 1e-9
    ) -> None:
        self.mean, self.covariance = mean, covariance
        self._relatedness, self._window, self._tol = relatedness, window, tol
        self._open: list[Step] = []

    def add_step(self, step: Step, noise: float, penalty: float) -> Retrained:
        """Solve the window with `step` as its newest link. `noise` is q and `penalty` is C."""
        decay = np.sqrt(1 - noise)
        mean, covariance = decay * self.mean, (1 - noise) * self.covariance
        covariance.flat[:: len(mean) + 1] += noise
        if self._window == 1 and len(step.signs) <= GRAM_ROWS:
            return self._solve_from_gram(step, mean, covariance, penalty)
        self._open.append(step)
        return self._solve_by_blocks(mean, covariance, decay, noise, penalty)

    def _solve_from_gram(self, step: Step, mean: Floats, covariance: Floats, penalty: float) -> Retrained:
        features, signs, bounds = step
        spread = features @ covariance
        gram = spread @ features.T
        _add_offset_terms(gram, features, bounds, 1 / self._relatedness)
        prior_margins = features @ mean
        solver = GramSolver(gram, signs, prior_margins, penalty)
        duals, _, core, converged = core_set_loop(solver, signs, prior_margins, penalty, tol=self._tol)
        self.mean, self.covariance = mean + duals @ spread, covariance
        if len(solver.factor):
            gain = blas.dtrsm(1.0, solver.factor, spread[core].T, side=1, lower=True, trans_a=1, overwrite_b=True)
            self.covariance -= gain @ gain.T
        offsets = sum_by_sub_dataset(features, duals / self._relatedness, bounds)
        return Retrained(self.mean, offsets, len(solver.factor), converged)

    def _solve_by_blocks(
        self, mean: Floats, covariance: Floats, decay: float, noise: float, penalty: float
    ) -> Retrained:
        steps, count = self._open, len(self._open)
        starts = np.cumsum([0, *(len(step.signs) for step in steps)])
        features = np.concatenate([step.features for step in steps]) if count > 1 else steps[0].features
        signs = np.concatenate([step.signs for step in steps])
        blocks = [Block(link, step.bounds + starts[link]) for link, step in enumerate(steps)]

        # |w' − a w|²/q = a/q |w' − w|² + (1 − a)/q |w'|² − a(1 − a)/q |w|²
        ridges = np.zeros(count)
        ridges[1:] += (1 - decay) / noise
        ridges[:-1] -= decay * (1 - decay) / noise
        precision = inverse(covariance)
        prior = LinkPrior(ridges, decay / noise, precision, precision @ mean)
        solver = BlockSolver(features.__getitem__, len(mean), signs, blocks, prior, penalty, self._relatedness)
        prior_margins = (features @ mean) * np.repeat(decay ** np.arange(count), np.diff(starts))
        _, _, core, converged = core_set_loop(solver, signs, prior_margins, penalty, tol=self._tol)

        if count == self._window:
            matrix, vector = solver.first_link_terms()
            self.covariance = inverse(precision + matrix)
            self.mean = self.covariance @ (precision @ mean + vector)
            del steps[0]
        return Retrained(solver.links[-1], solver.offsets[-1], int(core[starts[-2] :].sum()), converged)


@compiled
def _add_offset_terms(gram: Floats, features: Floats, bounds: Ints, variance: float) -> None:
    for index in range(len(bounds) - 1):
        start, end = bounds[index], bounds[index + 1]
        products = features[start:end] @ features[start:end].T
        for i in range(end - start):
            for j in range(end - start):
                gram[start + i, start + j] += variance * products[i, j]
