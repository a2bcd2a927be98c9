"""The exact kernels, and products with their matrices that hold one tile at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import compiled

KERNELS = ("linear", "rbf", "poly")
TILE = 256  # a square of this side stays in the processor's cache

_TAYLOR = tuple(1 / math.factorial(power) for power in range(11))


def tiles(count: int, side: int = TILE) -> Iterator[slice]:
    return (slice(start, min(start + side, count)) for start in range(0, count, side))


@dataclass(frozen=True)
class Kernel:
    """x·x', exp(−gamma |x − x'|²) or (gamma x·x' + coef0)^degree, between rows that have been through `lift`."""

    name: str
    gamma: float
    degree: int
    coef0: float
    centre: Floats  # subtracted where that changes nothing but rounding

    def lift(self, samples: Floats) -> Floats:
        """Do the work that depends on one row alone, so that a matrix costs one product and one pass."""
        rows = samples - self.centre
        if self.name == "linear":
            return np.ascontiguousarray(rows)
        if self.name == "poly":
            rows = np.column_stack((math.sqrt(self.gamma) * rows, np.full(len(rows), math.sqrt(self.coef0))))
        else:
            rows *= math.sqrt(2 * self.gamma)
            rows = np.column_stack((rows, np.einsum("ij,ij->i", rows, rows) / 2))
        return np.ascontiguousarray(rows)

    def __call__(self, rows: Floats, columns: Floats) -> Floats:
        if self.name == "rbf":
            matrix = rows[:, :-1] @ columns[:, :-1].T
            _gaussian(matrix, rows[:, -1].copy(), columns[:, -1].copy())
            return matrix
        matrix = rows @ columns.T
        if self.name == "poly":
            _power(matrix, self.degree)
        return matrix

    def diagonal(self, rows: Floats) -> Floats:
        if self.name == "rbf":
            return np.ones(len(rows))
        squares: Floats = np.einsum("ij,ij->i", rows, rows)
        return squares**self.degree if self.name == "poly" else squares

    def apply(self, rows: Floats, columns: Floats, weights: Floats) -> Floats:
        """K @ weights."""
        return self.apply_both_ways(rows, columns, weights, np.zeros((len(rows), 0)))[0]

    def apply_both_ways(
        self, rows: Floats, columns: Floats, column_weights: Floats, row_weights: Floats
    ) -> tuple[Floats, Floats]:
        """K @ column_weights and K' @ row_weights, for one evaluation of K."""
        if self.name == "linear":
            return rows @ (columns.T @ column_weights), columns @ (rows.T @ row_weights)
        forward = np.zeros((len(rows), *column_weights.shape[1:]))
        backward = np.zeros((len(columns), *row_weights.shape[1:]))
        for down in tiles(len(rows)):
            for across in tiles(len(columns), TILE**2 // (down.stop - down.start)):
                tile = self(rows[down], columns[across])
                forward[down] += tile @ column_weights[across]
                backward[across] += tile.T @ row_weights[down]
        return forward, backward

    def apply_within(self, rows: Floats, weights: Floats) -> Floats:
        """K @ weights for the rows' own matrix, of which only half is evaluated."""
        if self.name == "linear":
            return self.apply(rows, rows, weights)
        sums = np.zeros(weights.shape)
        for part in tiles(len(rows)):
            earlier = slice(part.start)
            forward, backward = self.apply_both_ways(rows[part], rows[earlier], weights[earlier], weights[part])
            sums[part] += forward + self(rows[part], rows[part]) @ weights[part]
            sums[earlier] += backward
        return sums


@compiled
def _gaussian(products: Floats, row_halves: Floats, column_halves: Floats) -> None:
    """exp(x) as exp(x/256)^256, which is right to 1e-13 and, unlike NumPy's exp without AVX-512, is vectorised."""
    for i in range(products.shape[0]):
        row, half = products[i], row_halves[i]
        # Two short loops overlap better in the processor than one long one.
        for j in range(len(row)):
            exponent = row[j] - half - column_halves[j]
            small = (exponent if exponent < 0 else 0.0) / 256
            square, even, odd = small * small, _TAYLOR[10], _TAYLOR[9]
            for power in range(8, 0, -2):
                even, odd = even * square + _TAYLOR[power], odd * square + _TAYLOR[power - 1]
            row[j] = even * square + (odd * small + 1) if exponent > -40 else 0.0
        for j in range(len(row)):
            value = row[j]
            for _ in range(8):
                value *= value
            row[j] = value


@compiled
def _power(products: Floats, degree: int) -> None:
    base = np.empty(products.shape[1])
    for row in products:
        for j in range(len(row)):
            base[j] = row[j]
        for _ in range(degree - 1):
            for j in range(len(row)):
                row[j] *= base[j]
