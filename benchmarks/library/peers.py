"""The methods that the papers compare with."""

import numpy as np
from scipy.linalg import blas
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from driftchain.models.estimators.chain_kernel import ChainKernel, Points
from driftchain.models.estimators.kernels import Kernel, tiles


class OnChainKernel:
    def __init__(self, data, steps, gamma, C, smoothness, relatedness):
        self.C, self.gamma = C, gamma
        self.chain = ChainKernel(Kernel("rbf", gamma, 1, 0, np.zeros(data.X.shape[1])), steps, smoothness, relatedness)
        self.data = data.take(np.lexsort((data.stream, data.step)))
        self.points = self.points_of(self.data)

    def points_of(self, data):
        return Points(self.chain.kernel.lift(data.X), data.step, 1000 * data.step + data.stream)

    def accuracy(self, test):
        margins = self.chain.apply(self.points_of(test), self.points.take(self.core), self.duals) + self.bias
        return np.mean(np.sign(margins) == test.y)


class SVCSVM(OnChainKernel):
    """LIBSVM on the chain kernel."""

    def gram(self):
        """By the library's own kernel code, which is the fastest way that we know."""
        gram = np.empty((self.points.size, self.points.size))
        for part in tiles(self.points.size, 16):
            gram[part] = self.chain(self.points.take(part), self.points)
        return gram

    def plain_gram(self):
        """By scikit-learn and NumPy, in place and with no second matrix."""
        _, first, groups = np.unique(self.points.sub_datasets, return_index=True, return_inverse=True)
        origins = self.points.take(first)._replace(rows=np.zeros((len(first), self.points.rows.shape[1])))
        coupling = self.chain(origins, origins) / 2
        gram = rbf_kernel(self.data.X, gamma=self.gamma)
        gram += 1
        for group, (start, end) in enumerate(zip(first, [*first[1:], None], strict=True)):
            gram[start:end] *= coupling[group, groups]
        return gram

    def fit(self, gram):
        svm = SVC(kernel="precomputed", C=self.C, cache_size=2000).fit(gram, self.data.y)
        self.core, self.duals, self.bias = svm.support_, svm.dual_coef_[0], svm.intercept_[0]
        return self


class ClassicCVM(OnChainKernel):
    """Adds the farthest of 59 random samples each round, and stops once that lies within (1 + ε) R.

    Each round's small problem is solved exactly, by updating the inverse of the core set's matrix.
    """

    bias = 0.0

    def fit(self, epsilon=1e-6, seed=0):
        random, signs, points = np.random.default_rng(seed), self.data.y, self.points
        eta = self.chain.largest(points) + 1 / self.C
        core, inverse = np.zeros(0, np.int64), Inverse()
        entering, column = 0, np.zeros(0)
        while True:
            one = points.take([entering])
            inverse.append(column, self.chain(one, one)[0, 0] + 1 / self.C)
            core = np.append(core, entering)
            while (weights := inverse.sums).min() < 0:
                core = core[inverse.remove(weights.argmin())]
            rho, duals = 1 / weights.sum(), signs[core] * weights / weights.sum()

            sample = random.choice(np.delete(np.arange(points.size), core), 59)
            block = self.chain(points.take(sample), points.take(core))
            heights = signs[sample] * (block @ duals)
            farthest = heights.argmin()
            if eta + rho - 2 * heights[farthest] <= (1 + epsilon) ** 2 * (eta - rho):
                self.core, self.duals = core, duals
                return self
            entering = sample[farthest]
            column = signs[entering] * signs[core] * block[farthest]


class Inverse:
    """Of a symmetric matrix that gains and loses rows. Its upper triangle is packed, so that it grows in place."""

    def __init__(self):
        self.size, self.packed, self.sums = 0, np.zeros(10_000 * 10_001 // 2), np.zeros(0)

    def append(self, column, corner):
        size = self.size
        solved = blas.dspmv(size, 1.0, self.packed, column) if size else column
        edge = np.append(-solved, 1)
        self.packed[size * (size + 1) // 2 :][: size + 1] = 0
        self.size, self.sums = size + 1, np.append(self.sums, 0)
        self.add_outer(edge, 1 / (corner - column @ solved))

    def remove(self, index):
        """The last row takes the place. Returns the rows that stay, in their new order."""
        last = self.size - 1
        edge = self.packed[self.places(index)]
        self.add_outer(edge, -1 / edge[index])
        order = np.arange(self.size)
        order[index] = last
        self.packed[self.places(index)] = self.packed[self.places(last)][order]
        self.size, self.sums = last, self.sums[order[:last]]
        return order[:last]

    def add_outer(self, vector, scale):
        blas.dspr(self.size, scale, vector, self.packed, overwrite_ap=True)
        self.sums += scale * vector.sum() * vector

    def places(self, index):
        others = np.arange(self.size)
        high = np.maximum(others, index)
        return high * (high + 1) // 2 + np.minimum(others, index)


class StrictKKTSVM:
    """An incremental SVM that adds a batch's KKT violators to its training set and fits again."""

    def __init__(self, **parameters):
        self.svm, self.X, self.y = SVC(**parameters), None, None

    def partial_fit(self, X, y):
        """`y` is ±1."""
        if self.X is not None:
            violates = y * self.svm.decision_function(X) < 1
            if not violates.any():
                return self
            X, y = np.vstack((self.X, X[violates])), np.r_[self.y, y[violates]]
        self.X, self.y = X, y
        self.svm.fit(X, y)
        return self

    def score(self, X, y):
        return self.svm.score(X, y)
