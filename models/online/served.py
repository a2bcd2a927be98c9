"""What the ensemble keeps of each event that it has answered, until the label comes."""

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.online.class_change import ClassChange


class Served:
    """Every array has a row for each event."""

    def __init__(self, cells: Floats, streams: Ints, outputs: int, inputs: int, classes: int) -> None:
        """For events that have yet to be answered."""
        self.cells, self.streams = cells, streams
        self.stamps = np.zeros(len(streams), np.int64)  # in the feature cache
        # How many classes the ensemble had then; 0 where the blend cannot learn from the row's inputs.
        self.known = np.zeros(len(streams), np.int64)
        self.inputs = np.zeros((len(streams), outputs, inputs), np.float32)
        self.probabilities = np.zeros((len(streams), classes))

    def change_classes(self, change: ClassChange) -> None:
        self.inputs = change.means(self.inputs, 1)
        # The blend's weights change their scale when a third class comes.
        if change.crosses_two or change.retires:
            self.known[:] = 0
