"""Chooses the few traits that say most about the labels beyond what the cells say, by forward selection.

Each column enters a least-squares fit as its score and that score's size, so a departure either way counts.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.features.map_fitting import varying_columns
from driftchain.models.features.scaling import fit_scaling, squash

MOST_TRAITS = 4
MOST_ROWS, FEWEST_ROWS, SCALING_ROWS = 4096, 600, 256
MOST_CELLS = 48
# A trait must remove this share of the squared error that is left, and so many times what one of mere noise would.
LEAST_GAIN, LEAST_OVER_CHANCE = 0.005, 14.0
# With more than two classes the chain has room for half as many features, so a trait pushes others out.
LEAST_GAIN_OF_MANY = 0.02
LEAST_NEW = 0.12  # of a trait's variance, that the cells must leave unexplained
_RIDGE = 1e-3


def chosen_traits(cells: Floats, is_text: Mask, traits: Singles, signs: Floats, worth: float) -> Ints:
    """`signs` is rows by outputs, and `worth` that of a label beside an independent one."""
    cells, traits, signs = cells[-MOST_ROWS:], traits[-MOST_ROWS:], signs[-MOST_ROWS:]
    if len(signs) < FEWEST_ROWS or not traits.size:
        return np.zeros(0, np.int64)
    both: Floats = np.hstack((cells[:, (~is_text).nonzero()[0][:MOST_CELLS]], traits))
    sample, own = both[:: -(-len(both) // SCALING_ROWS)], both.shape[1] - traits.shape[1]
    columns = varying_columns(sample).nonzero()[0]
    scores = squash(np.nan_to_num(fit_scaling(sample, columns).scores(both, np.arange(len(both))), copy=False))
    terms = np.hstack((scores, np.abs(scores), signs.astype(np.float32)))
    terms -= terms.mean(axis=0)
    products, size = (terms.T @ terms).astype(np.float64) / len(terms), 2 * len(columns)
    products[range(size), range(size)] += _RIDGE

    is_cell = np.tile(columns < own, 2)
    left, chosen = _given(products, is_cell.nonzero()[0]), list[int]()
    # Where a stream never moves, a value's distance from its usual is the value over again.
    is_new = np.tile((left.diagonal()[:size] > LEAST_NEW * products.diagonal()[:size])[: len(columns)], 2) & ~is_cell
    least_gain, discount = (LEAST_GAIN, worth**0.25) if signs.shape[1] == 1 else (LEAST_GAIN_OF_MANY, worth)
    least = max(least_gain, LEAST_OVER_CHANCE / (discount * len(terms)))
    while len(chosen) < MOST_TRAITS and size:
        gains = (left[:size, size:] ** 2).sum(axis=1) / (left.diagonal()[:size] + _RIDGE) * is_new
        if not gains[best := int(gains.argmax())] > least * left.diagonal()[size:].sum():
            break
        chosen.append(best := best % len(columns))
        left = _given(left, np.array([best, best + len(columns)]))
    places: Ints = np.sort(columns[chosen] - own)
    return places


def _given(products: Floats, known: Ints) -> Floats:
    """The covariances that are left once these terms are known."""
    rest: Floats = products - products[:, known] @ np.linalg.solve(products[np.ix_(known, known)], products[known])
    return rest
