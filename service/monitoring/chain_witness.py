"""The slow chain as a second witness. The served blend may relearn before its own errors prove a change; the chain
stays wrong for far longer. It gives margins and no probabilities, so its chance of error is learned here."""

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import jitable, whole

_LEVELS = 4
_COUNT, _MEAN = range(2)
_MEMORY, _HURRIED_MEMORY = 500, 40  # labels at one level


def new_record() -> Floats:
    """For each level of lead, and last for the lead itself: a count of labels and a running mean."""
    return np.zeros((_LEVELS + 1, 2))


@jitable
def testify(margins: Floats, at: int, label: int, record: Floats, hurry: bool) -> tuple[bool, float]:
    """Whether the chain was wrong, and how often it has been when its best class led by about as much."""
    best, first, second = 0, -np.inf, -np.inf
    for candidate in range(margins.shape[1]):
        margin = margins[at, candidate]
        second = max(second, min(first, margin))
        if margin > first:
            best, first = candidate, margin
    lead = first - second if margins.shape[1] > 1 else 0.0
    level = min(whole(2 * lead / max(max(record[_LEVELS, _MEAN], lead / _LEVELS), 1e-9)), _LEVELS - 1)
    # One imagined error keeps a level with few labels from seeming flawless.
    chance = record[level, _MEAN] + 1 / (1 + min(record[level, _COUNT], _MEMORY))
    for row, value in ((level, 1.0 if best != label else 0.0), (_LEVELS, lead)):
        record[row, _COUNT] += 1
        record[row, _MEAN] += (value - record[row, _MEAN]) / min(
            record[row, _COUNT], _HURRIED_MEMORY if hurry else _MEMORY
        )
    return best != label, chance
