"""The chain kernel of SVC-CVM, and a cache of bounded size for its matrix.

    K_ij = (κ(x_i, x_j) + 1) (G[t_i, t_j] + [same step and stream]/γ),      G = T (I + λL)⁻¹

L is the Laplacian of the path of T steps.
"""

import math
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.compiled import compiled
from driftchain.models.estimators.kernels import TILE, Kernel, tiles
from driftchain.models.solvers.block_solve import LinkPrior

NO_SUB_DATASET = -1


class Points(NamedTuple):
    rows: Floats  # lifted by the kernel
    links: Ints  # steps, counted from 0
    sub_datasets: Ints

    def take(self, index: slice | Ints | Mask) -> Points:
        return Points(self.rows[index], self.links[index], self.sub_datasets[index])

    @property
    def size(self) -> int:
        return len(self.links)


class ChainKernel:
    def __init__(self, kernel: Kernel, steps: int, smoothness: float, relatedness: float) -> None:
        self.kernel, self.steps, self.relatedness = kernel, steps, relatedness
        self.prior = LinkPrior(np.full(steps, 1 / steps), smoothness / steps)
        # For s ≤ t, G[s, t] ∝ a^(t−s) (1 + a^(2s+1)) (1 + a^(2(T−t)−1)), with λ (1 − a)² = a. So G is never stored.
        root = math.sqrt(1 + 4 * smoothness)
        rate = math.log1p((1 + root) / (2 * smoothness)) if smoothness > 1e-300 else 700.0
        self._decays = np.exp(-rate * np.arange(steps))
        self._decays[self._decays < 1e-100] = 0  # subnormal numbers are slow
        self._ends = 1 + np.exp(-rate * (2 * np.arange(steps) + 1))
        self._decays *= steps / (root * -math.expm1(-2 * steps * rate))

    def __call__(self, down: Points, across: Points) -> Floats:
        matrix = self.kernel(down.rows, across.rows)
        _couple(matrix, *down[1:], *across[1:], self._decays, self._ends, 1 / self.relatedness)
        return matrix

    def largest(self, points: Points) -> float:
        """A bound on K_ij. The end links vary most."""
        link_variance = self._decays[0] * self._ends[0] * self._ends[-1]
        return float((self.kernel.diagonal(points.rows).max() + 1) * (link_variance + 1 / self.relatedness))

    def apply(self, points: Points, core: Points, duals: Floats) -> Floats:
        """K @ duals, a tile at a time."""
        margins = np.zeros((points.size, *duals.shape[1:]))
        for down in tiles(points.size):
            for across in tiles(core.size, TILE**2 // (down.stop - down.start)):
                margins[down] += self(points.take(down), core.take(across)) @ duals[across]
        return margins


class KernelCache:
    """Multiplies by the points' own matrix. Tiles of its upper half are kept while they fit, and the rest recomputed.

    Every product reads every tile in the same order, so evicting the least recently used would never hit.
    """

    def __init__(self, chain: ChainKernel, points: Points, room: float) -> None:
        self._chain, self._room = chain, room
        self._parts = [(part, points.take(part)) for part in tiles(points.size)]
        self._tiles: dict[tuple[int, int], Floats] = {}

    def __call__(self, duals: Floats) -> Floats:
        margins = np.zeros_like(duals)
        for i, (down, down_points) in enumerate(self._parts):
            for j, (across, across_points) in enumerate(self._parts[i:], i):
                if (tile := self._tiles.get((i, j))) is None:
                    tile = self._chain(down_points, across_points)
                    if tile.nbytes <= self._room:
                        self._tiles[i, j], self._room = tile, self._room - tile.nbytes
                margins[down] += tile @ duals[across]
                if j > i:
                    margins[across] += duals[down] @ tile
        return margins


@compiled
def _couple(
    matrix: Floats,
    links: Ints,
    sub_datasets: Ints,
    other_links: Ints,
    other_sub_datasets: Ints,
    decays: Floats,
    ends: Floats,
    offset_variance: float,
) -> None:
    factors = np.empty(len(other_links))
    for i in range(len(links)):
        # Sorted points share their factors with the row before.
        if i == 0 or links[i] != links[i - 1] or sub_datasets[i] != sub_datasets[i - 1]:
            for j in range(len(factors)):
                early, late = min(links[i], other_links[j]), max(links[i], other_links[j])
                factors[j] = decays[late - early] * ends[early] * ends[len(ends) - 1 - late]
                if sub_datasets[i] == other_sub_datasets[j]:
                    factors[j] += offset_variance
        row = matrix[i]
        for j in range(len(factors)):
            row[j] = (row[j] + 1) * factors[j]
