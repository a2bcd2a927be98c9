"""What the ensemble keeps of each event that it has answered, until the label comes."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown
from driftchain.models.online.class_change import ClassChange

ARRAYS = (
    "cells",
    "streams",
    "times",
    "traits",
    "words",
    "steps",
    "is_remembered",
    "stamps",
    "known",
    "inputs",
    "probabilities",
)


class Served:
    """Every array has a row for each event."""

    def __init__(self, cells: Floats, streams: Ints, outputs: int, inputs: int, classes: int, traits: int = 0) -> None:
        """For events that have yet to be answered, and have no time."""
        self.cells, self.streams, count = cells, streams, len(streams)
        # While the model's slots are as they were in this count of their changes, the rows lack no cell or stream.
        self.complete_at = -1
        self.times, self.traits = np.empty(count), np.empty((count, traits), np.float32)
        self.times.fill(np.nan)
        self.traits.fill(np.nan)
        self.words = np.empty((count, 0), np.float32)
        self.steps = np.zeros(count, np.int64)  # in which each was answered
        self.is_remembered = np.zeros(count, bool)  # the memory has taken the event in
        self.stamps = np.zeros(count, np.int64)  # in the feature cache
        # How many classes the ensemble had then; 0 where the blend cannot learn from the row's inputs.
        self.known = np.zeros(count, np.int64)
        self.inputs = np.zeros((count, outputs, inputs), np.float32)
        self.probabilities = np.zeros((count, classes))

    def alone(self, row: int) -> Served:
        """One row, which keeps none of the others in memory."""
        return self if len(self.streams) == 1 else self.only(np.array([row]))

    def only(self, rows: Ints) -> Served:
        """A copy of these rows."""
        own = Served.__new__(Served)
        own.complete_at = -1
        for name in ARRAYS:
            setattr(own, name, getattr(self, name).take(rows, 0))
        return own

    def take_answers(self, rows: Ints, other: Served) -> None:
        """From the other's first rows."""
        for name in "inputs", "known", "stamps", "probabilities":
            getattr(self, name)[rows] = getattr(other, name)[: len(rows)]

    def take_answer(self, row: int, other: Served) -> None:
        """From an earlier reading of the same event, when there may have been fewer columns, traits and classes."""
        self.inputs[row], self.known[row] = other.inputs[0], other.known[0]
        self.stamps[row], self.steps[row] = other.stamps[0], other.steps[0]
        self.traits = grown(self.traits, 0, other.traits.shape[1], fill=np.nan)
        self.traits[row, : other.traits.shape[1]] = other.traits[0]

    def retire_streams(self, slots: Ints) -> None:
        self.streams[np.isin(self.streams, slots)] = -1

    def retire_columns(self, columns: Ints, traits: Ints) -> None:
        self.cells[:, columns[columns < self.cells.shape[1]]] = np.nan
        self.traits[:, traits[traits < self.traits.shape[1]]] = np.nan

    def change_classes(self, change: ClassChange) -> None:
        self.inputs = change.means(self.inputs, 1)
        # The blend's weights change their scale when a third class comes.
        if change.crosses_two or change.retires:
            self.known[:] = 0
