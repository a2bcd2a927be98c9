"""What was served for each event, kept in a numbered row until its label is learned or its wait ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, State, grown, only_kept, renumbering, room_for
from driftchain.models.online.turn import INPUTS, outputs_for


class ServedRows:
    def __init__(self, state: State | None = None) -> None:
        self.cells = np.zeros((0, 0))
        self.streams = np.zeros(0, np.int64)
        self.steps = np.zeros(0, np.int64)
        self.known = np.zeros(0, np.int64)  # the learners' classes then; 0 where the blend cannot use the inputs
        self.baselines = np.zeros((0, 2), np.int64)
        self.probabilities = np.zeros((0, 0))
        self.inputs = np.zeros((0, 0, INPUTS), np.float32)
        vars(self).update({name: np.array(rows) for name, rows in (state or {}).items()})

    def state(self, rows: Ints) -> dict[str, NDArray[Any]]:
        return {name: array[rows] for name, array in vars(self).items()}

    def make_room(self, rows: int, columns: int, classes: int, modelled: int) -> None:
        rows = room_for(rows)
        self.cells = grown(self.cells, rows, columns, fill=np.nan)
        self.streams, self.steps = grown(self.streams, rows), grown(self.steps, rows)
        self.known, self.baselines = grown(self.known, rows), grown(self.baselines, rows)
        self.probabilities = grown(self.probabilities, rows, classes)
        self.inputs = grown(self.inputs, rows, outputs_for(modelled))

    def keep_classes(self, kept: Mask) -> None:
        self.probabilities, self.baselines = only_kept(self.probabilities, kept, 1), renumbering(kept)[self.baselines]

    def spread_over_classes(self, rows: Ints, modelled: list[int], shares: Floats | None) -> None:
        """The learners wrote probabilities by their own numbers. Put them by class, beside the others' shares."""
        if shares is not None or modelled != list(range(len(modelled))):
            by_class = np.zeros((len(rows), self.probabilities.shape[1]))
            by_class[:, modelled] = self.probabilities[rows, : len(modelled)]
            if shares is not None:
                by_class[:, : shares.shape[1]] += shares
                by_class /= 1 + shares.cumsum(axis=1)[:, -1:]
            self.probabilities[rows] = by_class

    def split_only_output(self) -> None:
        """A third class has come. The blend's weights change their scale, so it learns nothing from earlier rows."""
        self.known[:] = 0
        self.inputs[:, 1] = self.inputs[:, 0]
        self.inputs[:, 0] *= -1

    def keep_outputs(self, kept: Mask) -> None:
        """Some of the learners' classes have retired."""
        self.known[:] = 0
        inputs = only_kept(self.inputs, kept, 1)
        self.inputs = inputs if inputs.shape[1] > 2 else (inputs[:, 1:] - inputs[:, :1]) / 2

    @staticmethod
    def row_bytes(columns: int, classes: int, modelled: int) -> int:
        return 8 * columns + 8 * classes + 4 * INPUTS * outputs_for(modelled) + 40
