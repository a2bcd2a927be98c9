"""What the learners are given between two of the scheduler's actions."""

from typing import NamedTuple

from driftchain.models.arrays import Floats, Ints, Singles


class Turn(NamedTuple):
    """Items in order, each a prediction or a label, and the rows in which their events are kept."""

    rows: Ints
    streams: Ints  # -1 for a stream with no slot, which only the shared learners serve
    labels: Ints  # -1 for a prediction

    cells: Floats
    known: Ints  # how many classes there were when the row was served
    inputs: Singles  # rows by classes by the blend's inputs; a prediction writes them and its label reads them
    probabilities: Floats
