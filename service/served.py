"""What was served for each event, kept in a numbered row until its label is learned or its wait ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, State, grown, room_for
from driftchain.models.turn import INPUTS, outputs_for


class ServedRows:
    def __init__(self, state: State | None = None) -> None:
        self.cells = np.zeros((0, 0))
        self.streams = np.zeros(0, np.int64)
        self.steps = np.zeros(0, np.int64)
        self.known = np.zeros(0, np.int64)
        self.baselines = np.zeros((0, 2), np.int64)
        self.probabilities = np.zeros((0, 0))
        self.inputs = np.zeros((0, 0, INPUTS), np.float32)
        vars(self).update({name: np.array(rows) for name, rows in (state or {}).items()})

    def state(self, rows: Ints) -> dict[str, NDArray[Any]]:
        return {name: array[rows] for name, array in vars(self).items()}

    def make_room(self, rows: int, columns: int, classes: int) -> None:
        rows = room_for(rows)
        self.cells = grown(self.cells, rows, columns, fill=np.nan)
        self.streams, self.steps = grown(self.streams, rows), grown(self.steps, rows)
        self.known, self.baselines = grown(self.known, rows), grown(self.baselines, rows)
        self.probabilities = grown(self.probabilities, rows, classes)
        self.inputs = grown(self.inputs, rows, outputs_for(classes))

    @staticmethod
    def row_bytes(columns: int, classes: int) -> int:
        return 8 * columns + 8 * classes + 4 * INPUTS * outputs_for(classes) + 40
