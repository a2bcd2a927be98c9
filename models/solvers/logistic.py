"""Weighted logistic regression with a ridge on all but the intercept, by Newton steps that halve until they gain.

min  Σ_i w_i log(1 + exp(−y_i β·z_i)) + λ/2 |β without the first|²
"""

import numpy as np
from scipy.special import expit, log_expit

from driftchain.models.arrays import Floats, Mask, Singles

MOST_STEPS, MOST_HALVINGS = 20, 10
LEAST_GAIN = 0.5  # in the objective, that another step must promise


def fit_logistic(terms: Singles, is_positive: Mask, weights: Singles, ridge: float, start: Singles | None) -> Singles:
    """The first of the `terms` is 1. `start` is a guess at the solution."""
    ridges, signs = np.append(1e-3, np.full(terms.shape[1] - 1, ridge)), np.where(is_positive, 1, -1).astype(np.float32)

    def tried(solution: Floats) -> tuple[float, Floats, Singles]:
        margins = signs * (terms @ solution.astype(np.float32))
        return float(ridges @ solution**2 / 2 - weights @ log_expit(margins)), solution, margins

    plain = np.zeros(len(ridges))
    plain[0] = np.log((weights @ is_positive + 1) / (weights @ ~is_positive + 1))
    starts = [plain] if start is None else [plain, start.astype(np.float64)]
    loss, solution, margins = min(map(tried, starts), key=lambda each: each[0])
    for _ in range(MOST_STEPS):
        errors = expit(-margins)
        gradient = ridges * solution - (weights * signs * errors) @ terms
        scaled = terms * np.sqrt(weights * errors * (1 - errors))[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(ridges), gradient)
        for _ in range(MOST_HALVINGS):
            if (trial := tried(solution - step))[0] <= loss:
                loss, solution, margins = trial
                break
            step /= 2
        if gradient @ step < 2 * LEAST_GAIN:
            break
    return solution.astype(np.float32)
