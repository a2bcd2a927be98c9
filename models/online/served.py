"""What the ensemble keeps of each event that it has answered, until the label comes."""

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.online.class_change import ClassChange


class Served:
    """Every array has a row for each event."""

    def __init__(self, cells: Floats, streams: Ints, outputs: int, inputs: int, classes: int) -> None:
        """For events that have yet to be answered."""
        self.cells, self.streams = cells, streams
        # While the model's slots are as they were in this count of their changes, the rows lack no cell or stream.
        self.complete_at = -1
        self.stamps = np.zeros(len(streams), np.int64)  # in the feature cache
        # How many classes the ensemble had then; 0 where the blend cannot learn from the row's inputs.
        self.known = np.zeros(len(streams), np.int64)
        self.inputs = np.zeros((len(streams), outputs, inputs), np.float32)
        self.probabilities = np.zeros((len(streams), classes))

    def alone(self, row: int) -> "Served":
        """One row, which keeps none of the others in memory."""
        if len(self.streams) == 1:
            return self
        own = Served(self.cells[row : row + 1].copy(), self.streams[row : row + 1].copy(), *self.inputs.shape[1:], 0)
        own.take_answer(0, self, row)
        return own

    def take_answer(self, row: int, other: "Served", its_row: int = 0) -> None:
        self.inputs[row], self.known[row] = other.inputs[its_row], other.known[its_row]
        self.stamps[row] = other.stamps[its_row]

    def change_classes(self, change: ClassChange) -> None:
        self.inputs = change.means(self.inputs, 1)
        # The blend's weights change their scale when a third class comes.
        if change.crosses_two or change.retires:
            self.known[:] = 0
