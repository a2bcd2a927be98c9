"""A logistic regression on the casebook. With few positives it ranks the doubtful events better than trees do."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Ints, Mask, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.features.scaling import LIMIT, squash
from driftchain.models.online.class_change import ClassChange
from driftchain.models.solvers.logistic import fit_logistic

RIDGE = 30.0
MOST_OUTPUTS = 4  # each costs a fit of its own, so with more classes there is none
MOST_ROWS = 8192
SCALING_ROWS = 512
_LEAST_SPREAD = 1e-30


class Regression(NamedTuple):
    """A term is a source's squashed standard score or, where the gain is 0, whether the source equals the centre."""

    sources: Ints
    centres: Singles
    gains: Singles
    coefficients: Singles  # outputs by the intercept and the terms

    def only(self, terms: Mask) -> Regression:
        return Regression(
            self.sources[terms],
            self.centres[terms],
            self.gains[terms],
            self.coefficients.compress(np.append(True, terms), 1),
        )

    def after(self, change: ClassChange) -> Regression:
        if not len(self.coefficients):
            return self
        coefficients = change.means(self.coefficients, 0)
        coefficients[change.is_new, 0] = change.log_odds
        return self._replace(coefficients=coefficients)


def no_regression() -> Regression:
    return Regression(
        np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros((0, 1), np.float32)
    )


def fit_regression(
    values: Singles, is_positive: Mask, weights: Singles, sources: Ints, categories: Singles, old: Regression
) -> Regression:
    """`categories` has one for each of `sources`, and NaN for a number."""
    if is_positive.shape[1] > MOST_OUTPUTS:
        return no_regression()
    values, is_positive, weights = values[-MOST_ROWS:], is_positive[-MOST_ROWS:], weights[-MOST_ROWS:]
    # Scores are standard among all events, and the casebook has too many of the odd ones.
    totals = weights.cumsum(dtype=np.float64)
    sample = values[totals.searchsorted(np.linspace(0, totals[-1], SCALING_ROWS))][:, sources].astype(np.float64)
    is_there = np.isfinite(sample)
    counts = is_there.sum(axis=0).clip(1)
    means = sample.sum(axis=0, where=is_there) / counts
    spreads = np.sqrt(((sample - means) ** 2).sum(axis=0, where=is_there) / counts)
    kept = ~(is_number := np.isnan(categories)) | (spreads > _LEAST_SPREAD)
    centres = np.where(is_number, means, categories)[kept].astype(np.float32)
    sources, gains = sources[kept], (is_number / spreads.clip(_LEAST_SPREAD))[kept].astype(np.float32)

    terms = np.empty((len(values), 1 + len(sources)), np.float32)
    _describe(values, sources, centres, gains, terms)
    starts = _carried(old, sources, np.where(gains, np.nan, centres)) if len(old.coefficients) else None
    fits = [
        fit_logistic(terms, own, weights, RIDGE, None if starts is None else starts[output])
        for output, own in enumerate(is_positive.T)
    ]
    return Regression(sources, centres, gains, np.array(fits))


def _carried(old: Regression, sources: Ints, categories: Singles) -> Singles:
    is_same = (sources[:, None] == old.sources) & ((categories[:, None] == old.centres) | (old.gains != 0))
    return np.hstack((old.coefficients[:, :1], old.coefficients[:, 1:] @ is_same.T))


@jitable
def describe_case(case: Singles, sources: Ints, centres: Singles, gains: Singles, terms: Singles) -> None:
    terms[0] = 1
    for j in range(len(sources)):
        terms[np.uint64(1 + j)] = case[np.uint64(sources[j])]
    for j in range(len(sources)):  # apart from the gathering, so that it vectorizes
        value = terms[np.uint64(1 + j)]
        score = (value - centres[j]) * gains[j]
        score = np.float32(LIMIT) if score > LIMIT else np.float32(-LIMIT) if score < -LIMIT else score
        is_match = np.float32((value == centres[j]) & (gains[j] == 0))
        terms[np.uint64(1 + j)] = squash(score if score == score else np.float32(0)) + is_match


@compiled
def _describe(values: Singles, sources: Ints, centres: Singles, gains: Singles, terms: Singles) -> None:
    for row in range(len(values)):
        describe_case(values[row], sources, centres, gains, terms[row])
