"""A logistic Kalman filter with a diagonal covariance, for features that are lists of places in a table."""

import math

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import Turn, sign_for

Places = NDArray[np.uint32]
# A table is places by outputs by these two. A certainty is 1 − variance/prior, so zeros are a fresh start.
MEAN, CERTAINTY = range(2)
LEAST_CURVATURE = 0.01


def table_after(change: ClassChange, table: Singles, places_per_row: int) -> Singles:
    """A row's places together give a new class its log odds."""
    means = change.means(table[:, :, MEAN], 1, change.log_odds / max(places_per_row, 1))
    return np.stack((means, change.spreads(table[:, :, CERTAINTY], 1)), axis=2)


def run_table(turn: Turn, column: int, places: Places, priors: Singles, noise: float, table: Singles) -> None:
    """`places` has a row for each item, and `priors` the variance of each of its entries."""
    _run(turn.rows, turn.labels, places, priors, noise, table, turn.inputs, column)


@jitable
def logistic_update(sign: float, log_odds: float, variance: float) -> tuple[float, float]:
    """How far the mean moves, and the variance falls, for each unit of covariance with the log odds."""
    probability = 1 / (1 + math.exp(-log_odds / math.sqrt(1 + variance * math.pi / 8)))
    curvature = max(probability * (1 - probability), LEAST_CURVATURE)
    return ((sign + 1) / 2 - probability) / (1 + curvature * variance), curvature / (1 + curvature * variance)


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    places: Places,
    priors: Singles,
    noise: float,
    table: Singles,
    inputs: Singles,
    column: int,
) -> None:
    outputs, one, keep = table.shape[1], np.float32(1), np.float32(1 - noise)
    flat, decay, stride = table.reshape(table.size), np.float32(math.sqrt(keep)), np.uint64(2 * outputs)
    for item in range(len(rows)):
        for c in range(outputs):
            means, certainties = np.uint64(2 * c + MEAN), np.uint64(2 * c + CERTAINTY)
            log_odds = variance = np.float32(0)
            for j in range(len(priors)):
                log_odds += flat[places[item, j] * stride + means]
            if labels[item] < 0:
                inputs[rows[item], c, column] = log_odds / 2
                continue
            for j in range(len(priors)):
                variance += priors[j] * (one - flat[places[item, j] * stride + certainties])
            move, fall = logistic_update(sign_for(labels[item], c, outputs), np.float64(log_odds), np.float64(variance))
            for j in range(len(priors)):
                at = places[item, j] * stride
                mean, certainty = flat[at + means], flat[at + certainties]
                doubt = (one - certainty) * priors[j]
                flat[at + means] = decay * mean + np.float32(move) * doubt
                flat[at + certainties] = keep * (certainty + np.float32(fall) * doubt * (one - certainty))
