"""Finds the columns that are seldom filled and tell nothing, such as those of ids that were sent as field names.

Each costs little, but dozens of them crowd the useful ones out of the feature map.
"""

import numpy as np

from driftchain.models.arrays import Floats, Mask

RARE_SHARE = 0.04
NEWEST_ROWS = 32
FEW = 8  # so many rare columns do no harm
# In standard deviations above chance.
TOGETHER, ALONE = 4.0, 12.0


def useless_rare_columns(cells: Floats, signs: Floats) -> Mask:
    """`signs` is rows by outputs. Rare columns that say something together, as a text's words do, all stay."""
    filled = ~np.isnan(cells)
    # A column that has only just begun is not rare.
    rare: Mask = filled.any(axis=0) & (filled.mean(axis=0) < RARE_SHARE) & (filled[-NEWEST_ROWS:].mean(axis=0) < 0.25)
    if np.count_nonzero(rare) <= FEW:
        return np.zeros_like(rare)
    values, present, residuals = cells[:, rare], filled[:, rare], signs - signs.mean(axis=0)
    above_mean = np.nan_to_num(np.sign(values - np.nanmean(values, axis=0)))
    agreement, variance = np.add(_agreement(present.astype(np.float64), residuals), _agreement(above_mean, residuals))
    if agreement.sum() > TOGETHER * np.sqrt(variance.sum()):
        return np.zeros_like(rare)
    rare[rare] = agreement <= ALONE * np.sqrt(variance)
    return rare


def _agreement(marks: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """For each column, Σ m_i m_j r_i·r_j over its pairs of rows, and that sum's variance if labels are unrelated."""
    sums, squares = marks.T @ residuals, (marks**2).T @ (residuals**2).sum(axis=1)
    rows = np.count_nonzero(marks, axis=0)
    covariance = residuals.T @ residuals / len(residuals)
    return (sums**2).sum(axis=1) - squares, 2 * rows * (rows - 1) * (covariance**2).sum()
