"""Turns the probabilities of *lessons*, which the ensemble gives, into those of final labels.

An event that was first learned as another class has been learned twice. Let r[c, k] be the share of class c's events
that were first learned as k. The ensemble then learns b ∝ p (I + r), and p is found by solving that. For a positive
that always comes as a negative first, this is p = b / (1 − b), as in Ktena et al. 2019.
"""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, grown

NEGLIGIBLE = 0.01
# The ensemble's errors could take a probability to 0 or below, so each keeps this share of its own.
LEAST_KEPT = 0.1
_PRIOR_LESSONS, _MOST_MUTUAL = 2.0, 0.5


class Mix(NamedTuple):
    inverse: Floats | None  # of I + r
    shares: Floats | None  # or else what to answer while the ensemble knows too little

    def applied(self, probabilities: Floats) -> Floats:
        """Rows by classes."""
        count, has_answer = probabilities.shape[1], probabilities.any(axis=1, keepdims=True)
        if self.inverse is None:
            return np.where(has_answer, grown(np.asarray(self.shares), count)[:count], 0.0)
        known, mixed = min(count, len(self.inverse)), probabilities.copy()
        # Neither BLAS nor a plain sum, whose rounding depends on the shape.
        mixed[:, :known] = np.einsum("ec,ck->ek", probabilities[:, :known], self.inverse[:known, :known])
        mixed = np.maximum(mixed, LEAST_KEPT * probabilities) * (probabilities > 0)
        totals = mixed.cumsum(axis=1)[:, -1:]
        return mixed / np.where(has_answer, totals, 1.0)


def mix_of(lessons: Floats, shares: Floats | None) -> Mix | None:
    """`lessons` are by class: first lessons, then a row for each class that was replaced. None if nothing changes."""
    if shares is not None:
        return Mix(None, shares / max(shares.sum(), 1))
    replaced = (lessons[1:] / (lessons.sum(axis=0) + _PRIOR_LESSONS)).T
    if replaced.max(initial=0) < NEGLIGIBLE:
        return None
    # Labels that go back and forth would make it singular.
    replaced -= np.maximum(np.minimum(replaced, replaced.T) - _MOST_MUTUAL, 0)
    return Mix(np.linalg.pinv(np.eye(len(replaced)) + replaced), None)
