"""Holds back a class that came late to a settled model, for as long as it is promised more labels than it gets.

Its outputs know next to nothing, and the blend's weights are shared by all classes. Left alone it would take
probability from the others, most of all from a rare one. Its *standing*, at most 1, multiplies its odds.
"""

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import jitable

# A class's row: its standing, the labels that it still needs to be like any other, and two fading sums.
STANDING, LABELS_NEEDED, SEEN, PROMISED = range(4)
FULL = (1.0, 0.0, 0.0, 0.0)
NEWCOMER = (1.0, 64.0, 0.0, 0.0)
_KEEP = 0.999
# A real class may come in bursts, so each of its labels forgives much of what it was promised before.
_KEEP_AT_OWN_LABEL = 0.5
_BENEFIT_OF_DOUBT = 0.1  # in labels


def full_standings(classes: int) -> Floats:
    return np.tile(FULL, (classes, 1))


@jitable
def note_label(standings: Floats, probabilities: Floats, classes: int, label: int) -> None:
    for c in range(classes):
        if standings[c, LABELS_NEEDED]:
            standings[c, LABELS_NEEDED] -= c == label
            seen = standings[c, SEEN] = _KEEP * standings[c, SEEN] + (c == label)
            promised = (_KEEP_AT_OWN_LABEL if c == label else _KEEP) * standings[c, PROMISED]
            promised = standings[c, PROMISED] = promised + min(probabilities[c] / standings[c, STANDING], 1.0)
            earned = (seen + _BENEFIT_OF_DOUBT) / (promised + _BENEFIT_OF_DOUBT)
            standings[c, STANDING] = min(earned, 1.0) if standings[c, LABELS_NEEDED] else 1.0
