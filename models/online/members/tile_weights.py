"""A logistic Kalman filter with a diagonal covariance, for features that are lists of places in a table."""

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Real, Singles
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import sign_for

Places = NDArray[np.uint32]


def table_after(change: ClassChange, table: Singles, log_odds: float, places_per_row: int) -> Singles:
    """A row's places together give a new class these log odds."""
    means = change.means(table[:, :, 0], 1, log_odds / max(places_per_row, 1))
    return np.stack((means, change.spreads(table[:, :, 1], 1)), axis=2)


@compiled
def logistic_update(sign: float, log_odds: Real, variance: Real) -> tuple[float, float]:
    """How far the mean moves, and the variance falls, for each unit of covariance with the log odds."""
    probability = 1 / (1 + np.exp(-log_odds / np.sqrt(1 + variance * np.pi / 8)))
    curvature = max(probability * (1 - probability), 0.01)
    return ((sign + 1) / 2 - probability) / (1 + curvature * variance), curvature / (1 + curvature * variance)


@compiled
def run_places(
    rows: Ints, labels: Ints, places: Places, priors: Singles, noise: float, table: Singles, out: Singles
) -> None:
    """Write half the log odds of each prediction to `out`, which is rows by outputs, and learn each label.

    `table` is places by outputs by (mean, certainty). A certainty is 1 − variance/prior, so zeros are a fresh start.
    """
    outputs, one, keep = table.shape[1], np.float32(1), np.float32(1 - noise)
    decay = np.sqrt(keep)
    for item, label in enumerate(labels):
        for c in range(outputs):
            log_odds = variance = np.float32(0)
            for j in range(len(priors)):
                log_odds += table[places[item, j], c, 0]
                variance += priors[j] * (one - table[places[item, j], c, 1])
            if label < 0:
                out[rows[item], c] = log_odds / 2
                continue
            move, fall = logistic_update(sign_for(label, c, outputs), log_odds, variance)
            for j in range(len(priors)):
                place = places[item, j]
                doubt = one - table[place, c, 1]
                table[place, c, 0] = decay * table[place, c, 0] + np.float32(move) * doubt * priors[j]
                table[place, c, 1] = keep * (table[place, c, 1] + np.float32(fall) * doubt * doubt * priors[j])
