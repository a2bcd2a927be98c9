"""SVC-CVM without end: the stationary chain w_t = a w_(t−1) + noise of variance q, with a² = 1 − q.

Once a link is solved it is folded, its core set frozen, into a Gaussian prior on the link after it. So neither cost
nor state grows with the age of the stream. With that prior's mean m and precision Λ, the next link solves

    min  ½ (w − m)'Λ(w − m) + γ/2 Σ_k |v_k|² + C/2 Σ max(0, 1 − y_i (w + v_k)·z_i)²
"""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Reals
from driftchain.models.solvers.block_solve import Elimination, loosened
from driftchain.models.solvers.core_set import core_set_loop, solve_positive


class Step(NamedTuple):
    """One step's samples, sorted by stream."""

    features: Reals
    signs: Floats
    bounds: Ints  # of its sub-datasets


class Link(NamedTuple):
    """The Gaussian that a folded link leaves, in the width of float that the features have."""

    mean: Reals
    precision: Reals


class Solved(NamedTuple):
    link: Link
    core_set_size: int
    converged: bool


def drifted(link: Link, noise: float) -> Link:
    """The prior on the next link. `noise` is q."""
    return Link((1 - noise) ** 0.5 * link.mean, loosened(link.precision / (1 - noise), noise))


def solve_link(prior: Link, step: Step, penalty: float, relatedness: float, tol: float = 1e-9) -> Solved:
    """`penalty` is C and `relatedness` is γ."""
    features, signs, bounds = step
    prior_margins = (features @ prior.mean).astype(np.float64)
    # Solving for the move from m, and not for w, keeps single precision exact enough.
    targets, link = signs - prior_margins, prior

    def solve(core: Mask) -> tuple[Floats, Floats]:
        nonlocal link
        terms = Elimination(features, targets, bounds, core, penalty, relatedness)
        precision, pull = terms.totals()
        precision += prior.precision
        move = solve_positive(precision, pull)
        link = Link(prior.mean + move, precision)
        moved = terms.margins(features, move)
        return penalty * core * (targets - moved), prior_margins + moved

    _, _, core, converged = core_set_loop(solve, signs, prior_margins, penalty, tol=tol)
    return Solved(link, int(np.count_nonzero(core)), converged)
