"""The paper's chain on explicit features, by the block solve that the service uses: time linear in the samples."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from sklearn.cluster import KMeans

from driftchain.models.arrays import Floats, Mask
from driftchain.models.estimators.chain_kernel import NO_SUB_DATASET, ChainKernel, Points
from driftchain.models.estimators.kernels import Kernel, tiles
from driftchain.models.solvers.block_solve import Block, BlockSolver, stream_bounds
from driftchain.models.solvers.core_set import core_set_loop
from driftchain.models.solvers.landmarks import nystrom_basis

BLOCK_ROWS = 2048
POOL_PER_LANDMARK = 30
THINNING = 8


def choose_landmarks(samples: Floats, count: int, random: np.random.RandomState) -> Floats:
    """Centres of clusters, which span a kernel better than as many samples do."""
    pool = np.unique(samples[random.permutation(len(samples))[: POOL_PER_LANDMARK * count]], axis=0)
    if len(pool) <= count:
        return pool
    centres: Floats = KMeans(count, init="random", n_init=1, max_iter=8, random_state=random).fit(pool).cluster_centers_
    return centres


class ExplicitFeatures:
    """z = (1, φ(x)), where φ is x itself or, given landmarks, the kernel's Nyström features."""

    def __init__(self, kernel: Kernel, width: int, landmarks: Floats | None = None) -> None:
        self._kernel, self.size = kernel, 1 + width
        self._landmarks = landmarks
        if landmarks is not None:
            # The first landmark is given twice, which makes room for the 1 with no copy of the whole matrix.
            self._landmarks, self.size = np.vstack((landmarks[:1], landmarks)), 1 + len(landmarks)
            self._basis = np.eye(self.size, order="F")
            self._basis[1:, 1:] = nystrom_basis(kernel(landmarks, landmarks)).T

    def __call__(self, rows: Floats) -> Floats:
        if self._landmarks is None:
            return np.column_stack((np.ones(len(rows)), rows))
        values = self._kernel(rows, self._landmarks)
        values[:, 0] = 1
        features: Floats = blas.dtrmm(1.0, self._basis, values.T, lower=True, overwrite_b=True).T
        return features


class CountingSolver(BlockSolver):
    rounds = 0

    def __call__(self, core: Mask) -> tuple[Floats, Floats]:
        self.rounds += 1
        return super().__call__(core)


class ExplicitProblem:
    """Points sorted by sub-dataset, cut into blocks. A block's features are kept if there is room, or else rebuilt."""

    def __init__(
        self, chain: ChainKernel, features: ExplicitFeatures, points: Points, penalty: float, room: float
    ) -> None:
        self._chain, self._features, self._rows, self._penalty = chain, features, points.rows, penalty
        self._room = room
        self._kept: dict[int, Floats] = {}
        bounds = stream_bounds(points.sub_datasets)
        links = points.links[bounds[:-1]]
        cuts = np.union1d(stream_bounds(links), stream_bounds(bounds[:-1] // BLOCK_ROWS))
        self._blocks = [Block(int(links[first]), bounds[first : last + 1]) for first, last in pairwise(cuts)]

    def solver(self, targets: Floats) -> CountingSolver:
        size, chain = self._features.size, self._chain
        return CountingSolver(self._block, size, targets, self._blocks, chain.prior, self._penalty, chain.relatedness)

    def _block(self, rows: slice) -> Floats:
        if (features := self._kept.get(rows.start)) is None:
            features = self._features(self._rows[rows])
            if features.nbytes <= self._room:
                self._kept[rows.start], self._room = features, self._room - features.nbytes
        return features


class ExplicitModel(NamedTuple):
    features: ExplicitFeatures
    links: Floats  # steps by features by problems
    offsets: Floats  # sub-datasets by features by problems

    def margins(self, points: Points) -> Floats:
        margins = np.empty((points.size, self.links.shape[2]))
        for part in tiles(points.size):
            rows, links, sub_datasets = points.take(part)
            if not (np.ptp(links) or np.ptp(sub_datasets)):  # one set of weights serves every row
                links, sub_datasets = links[:1], sub_datasets[:1]
            weights = self.links[links] + self.offsets[sub_datasets] * (sub_datasets != NO_SUB_DATASET)[:, None, None]
            margins[part] = np.einsum("ij,ijk->ik", self.features(rows), weights)
        return margins


def guess_core_set(
    chain: ChainKernel, features: ExplicitFeatures, points: Points, signs: Floats, penalty: float, room: float
) -> Mask:
    """From a thinned problem with the same total penalty. It saves rounds that would each rebuild every feature."""
    sample = np.arange(0, points.size, THINNING)
    few = points.take(sample)
    solver = ExplicitProblem(chain, features, few, THINNING * penalty, room).solver(signs[sample])
    core_set_loop(solver, signs[sample], np.zeros(few.size), THINNING * penalty, tol=0.1)
    offsets = np.zeros((points.sub_datasets[-1] + 1, features.size))
    offsets[np.unique(few.sub_datasets)] = np.concatenate(solver.offsets)
    margins = ExplicitModel(features, solver.links[..., None], offsets[..., None]).margins(points)
    return signs * margins[:, 0] < 1
