"""What the learners are given between two of the scheduler's actions."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled

# The blend's inputs. The running means take the places from RECENT on.
SLOW_MARGIN, SLOW_LOG_ODDS, BIAS, FAST_MARGIN, STREAM_OFFSET, TWIN, TILES, NEIGHBOURS, TREES, RECENT = range(10)
INPUTS = RECENT + 6
# What stands behind each input, and last the blend itself.
SOURCES = ["slow chain"] * FAST_MARGIN + ["fast chain", "stream offsets", "twins", "tiles", "neighbours", "trees"]
SOURCES += ["running means"] * (INPUTS - RECENT) + ["blend"]


class Turn(NamedTuple):
    """Items in order, each a prediction or a label, and the rows in which their events are kept."""

    rows: Ints
    streams: Ints  # -1 for a stream with no slot, which only the shared learners serve
    labels: Ints  # -1 for a prediction

    cells: Floats
    known: Ints  # how many classes there were when the row was served
    inputs: Singles  # rows by outputs by INPUTS; a prediction writes them and its label reads them
    probabilities: Floats


@compiled
def outputs_for(classes: int) -> int:
    """Each class is learned against the rest, but two classes need only one output: the second class's."""
    return classes if classes > 2 else 1


@compiled
def sign_for(label: Real, output: Real, outputs: int) -> Real:
    return 2.0 * (label == output + (outputs == 1)) - 1.0


def signs_for(labels: Ints, outputs: int) -> Floats:
    """Labels by outputs."""
    signs: Floats = sign_for(labels[:, None], np.arange(outputs), outputs)
    return signs
