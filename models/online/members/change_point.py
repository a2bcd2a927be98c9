"""Finds where a run of scores fell, if it did: the split with the largest two-sample t statistic."""

import numpy as np

from driftchain.models.arrays import Singles

FEWEST_BEFORE, FEWEST_AFTER = 30, 12
LEAST_T = 4.5
LEAST_FALL = 0.5  # in standard deviations


def fall_in(scores: Singles) -> int | None:
    """The place of the first score after the fall. Scores that come in runs count for less."""
    if len(scores) < FEWEST_BEFORE + FEWEST_AFTER:
        return None
    centred, before = scores - scores.mean(dtype=np.float64), np.arange(FEWEST_BEFORE, len(scores) - FEWEST_AFTER + 1)
    shares = before * (len(scores) - before) / len(scores)
    falls = centred.cumsum()[before - 1] / shares
    split, fall = before[best := (falls * np.sqrt(shares)).argmax()], falls[best]
    rest = np.concatenate([part - part.mean() for part in (centred[:split], centred[split:])])
    variance = rest @ rest / len(rest) + 1e-9
    likeness = min(max(float(rest[1:] @ rest[:-1] / len(rest) / variance), 0.0), 0.9)
    is_clear = fall * np.sqrt(shares[best]) > LEAST_T * np.sqrt(variance * (1 + likeness) / (1 - likeness))
    return int(split) if is_clear and fall > LEAST_FALL * np.sqrt(variance) else None
