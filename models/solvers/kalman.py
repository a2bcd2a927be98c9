"""The Kalman update of Gaussian weights w by one observation of w·z."""

from driftchain.models.arrays import Floats
from driftchain.models.compiled import jitable


@jitable
def observe(
    means: Floats, covariances: Floats, output: int, features: Floats, pull: float, information: float, spread: Floats
) -> None:
    """`pull` is the log likelihood's slope in w·z, and `information` its curvature. `spread` is overwritten."""
    size, variance = means.shape[1], 0.0
    for j in range(size):
        total = 0.0
        for k in range(size):
            total += covariances[output, j, k] * features[k]
        spread[j] = total
        variance += total * features[j]
    shrinking = 1 / (1 + information * variance)
    for j in range(size):
        gain = spread[j] * shrinking
        means[output, j] += gain * pull
        for k in range(size):
            covariances[output, j, k] -= gain * information * spread[k]
