"""SVC-CVM with an exact kernel, as a centre-constrained enclosing ball.

    min ½ α'Hα,   α ≥ 0,   Σα = 1;      H_ij = y_i y_j K_ij + [i = j]/C;      ρ = α'Hα

Sample l lies outside the ball when (Hα)_l < ρ. Each round solves on a working set, lets go of the samples that ended
well inside, and looks for outside ones: in a random sample first, and among all when that finds none. The solvers work
with β = yα/ρ, for which the margins Kβ are f/ρ.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.estimators.chain_kernel import ChainKernel, KernelCache, Points
from driftchain.models.estimators.explicit_chain import ExplicitFeatures, ExplicitProblem
from driftchain.models.solvers.core_set import GramSolver, core_set_loop

FIRST_SAMPLE = 256
# A sample this little inside the ball stays in the working set, since it would often have to be fetched again.
NEAR = 0.1
# Beyond this size a factorization costs more than conjugate gradients do.
LARGEST_FACTORED = 2500
PRECONDITIONER_LANDMARKS = 192


class Ball(NamedTuple):
    duals: Floats  # β
    rho: float
    gap: float  # 1 − min (Hα)_l / ρ, over all samples
    rounds: int


def certify(signs: Floats, duals: Floats, margins: Floats, penalty: float, rounds: int) -> Ball:
    """ρ and the gap for duals that have their samples' signs, given the margins of every sample."""
    weights = signs * duals
    heights = signs * margins + weights / penalty
    level = float(weights @ heights / weights.sum())  # 1 at the optimum
    return Ball(duals / level, float(level / weights.sum()), max(float(1 - heights.min() / level), 0.0), rounds)


def allowed_slack(chain: ChainKernel, points: Points, penalty: float, tol: float) -> float:
    """A core vector that is s beyond 1 has the dual −Cs, which can move margins by CsK."""
    return max(tol / (10 + penalty * chain.largest(points)), 1e-14)


def enclose(
    chain: ChainKernel,
    points: Points,
    signs: Floats,
    penalty: float,
    start: Ints,
    tol: float,
    max_rounds: int,
    room: float,
    random: np.random.RandomState,
) -> Ball:
    """`start` is a guess at the core set, and `room` the bytes that kernel values may take."""
    duals, heights = np.zeros(len(signs)), np.full(len(signs), np.inf)
    heights[start if len(start) else random.permutation(len(signs))[:FIRST_SAMPLE]] = 0
    precision = 1e-2
    for rounds in range(1, max_rounds + 1):
        working = np.flatnonzero((heights < 1 + NEAR) | (duals != 0))
        chosen, targets = points.take(working), signs[working]
        factored = len(working) <= min(LARGEST_FACTORED, math.sqrt(room / 16))
        solve: Callable[[Mask], tuple[Floats, Floats]] = (
            GramSolver(chain(chosen, chosen), targets, np.zeros(len(working)), penalty)
            if factored
            else _ConjugateGradients(chain, chosen, targets, duals[working], penalty, precision, room, random)
        )
        slack = allowed_slack(chain, chosen, penalty, tol) if factored else precision
        solution = core_set_loop(solve, targets, np.zeros(len(working)), penalty, heights[working] < 1, slack)
        del solve  # or two rounds' kernel values would be held at once
        duals[working] = np.where(targets * solution.duals > 0, solution.duals, 0)
        heights[:] = np.inf
        heights[working] = targets * solution.margins

        core = np.flatnonzero(duals)
        others = random.permutation(np.flatnonzero(np.isinf(heights)))
        wanted, found = max(len(core), FIRST_SAMPLE), 0
        while len(others) and found < wanted:
            sample, others = np.sort(others[:wanted]), others[wanted:]
            heights[sample] = signs[sample] * chain.apply(points.take(sample), points.take(core), duals[core])
            found += int(np.count_nonzero(heights[sample] < 1 - tol))
        if found and rounds < max_rounds:
            continue
        if not factored and precision > tol and rounds < max_rounds:
            precision = tol / 10
            continue

        # The certificate trusts nothing that the solvers tracked.
        margins = chain.apply(points, points.take(core), duals[core])
        ball, heights = certify(signs, duals, margins, penalty, rounds), signs * margins
        if ball.gap <= tol or factored or precision < tol / 1e4:
            break
        precision /= 30
    return ball


class _ConjugateGradients:
    """Solves (K_SS + I/C) β = y to within `precision`, from the last solution, with K only ever multiplied.

    The same problem on landmark features is the preconditioner: near enough, and solved in linear time.
    """

    def __init__(
        self,
        chain: ChainKernel,
        points: Points,
        signs: Floats,
        duals: Floats,
        penalty: float,
        precision: float,
        room: float,
        random: np.random.RandomState,
    ) -> None:
        self._signs, self._duals, self._penalty, self._precision = signs, duals, penalty, precision
        self._multiply = KernelCache(chain, points, 0.75 * room)
        count = max(1, min(PRECONDITIONER_LANDMARKS, int(math.sqrt(room / 32 / chain.steps))))
        features = ExplicitFeatures(chain.kernel, 0, points.rows[random.permutation(points.size)[:count]])
        self._approximation = ExplicitProblem(chain, features, points, penalty, 0.25 * room)

    def __call__(self, core: Mask) -> tuple[Floats, Floats]:
        duals = self._duals = self._duals * core
        margins = self._multiply(duals)
        direction, last_fit = np.zeros_like(duals), 1.0
        for _ in range(1000):
            residual = core * (self._signs - margins - duals / self._penalty)
            if np.abs(residual).max() <= self._precision:
                break
            correction = self._approximation.solver(residual)(core)[0]
            fit = float(residual @ correction)
            if not fit > 0:  # rounding has taken over
                break
            direction, last_fit = correction + fit / last_fit * direction, fit
            change = self._multiply(direction)
            length = fit / (direction @ (change + direction / self._penalty))
            duals += length * direction
            margins += length * change
        return duals, margins
