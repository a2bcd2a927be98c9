"""What was served for each event, kept in a numbered row until its label is learned or its wait ends."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown, only_kept, renumbering, room_for
from driftchain.models.online.served import Served

_BYTES_BESIDE_ARRAYS = 40


class Saved(TypedDict):
    cells: Floats
    streams: Ints
    known: Ints
    input_names: list[str]
    inputs: Singles
    probabilities: Floats
    steps: Ints
    baselines: Ints  # the answers of (majority, repeat last)


class ServedRows(Served):
    def __init__(self, outputs: int, input_names: list[str], saved: Saved | None = None) -> None:
        """An input that the saved rows lack is 0."""
        cells, streams = (saved["cells"], saved["streams"]) if saved else (np.zeros((0, 0)), np.zeros(0, np.int64))
        super().__init__(cells.copy(), streams.copy(), outputs, len(input_names), 0)
        self._input_names = input_names
        self.steps, self.baselines = np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
        if saved:
            self.known, self.probabilities = saved["known"].copy(), saved["probabilities"].copy()
            self.steps, self.baselines = saved["steps"].copy(), saved["baselines"].copy()
            for column, name in enumerate(saved["input_names"]):
                if name in input_names:
                    self.inputs[:, :, input_names.index(name)] = saved["inputs"][:, :, column]

    def state(self, rows: Ints) -> Saved:
        return {
            "cells": self.cells[rows],
            "streams": self.streams[rows],
            "known": self.known[rows],
            "input_names": self._input_names,
            "inputs": self.inputs[rows],
            "probabilities": self.probabilities[rows],
            "steps": self.steps[rows],
            "baselines": self.baselines[rows],
        }

    def store(self, rows: Ints, cells: Floats, streams: Ints, all_rows: int, classes: int) -> None:
        """Put new events in these rows, of `all_rows` that are in use."""
        if all_rows > len(self.streams):
            size = room_for(all_rows)
            self.streams, self.steps = grown(self.streams, size), grown(self.steps, size)
            self.known, self.stamps = grown(self.known, size), grown(self.stamps, size)
            self.inputs, self.baselines = grown(self.inputs, size), grown(self.baselines, size)
        self.cells = grown(self.cells, len(self.streams), cells.shape[1], fill=np.nan)
        self.probabilities = grown(self.probabilities, len(self.streams), classes)
        self.cells[rows], self.streams[rows] = cells, streams
        self.probabilities[rows] = self.inputs[rows] = self.known[rows] = self.stamps[rows] = 0

    def keep_classes(self, kept: Mask) -> None:
        self.probabilities, self.baselines = only_kept(self.probabilities, kept, 1), renumbering(kept)[self.baselines]

    @property
    def row_bytes(self) -> int:
        arrays = self.cells, self.probabilities, self.inputs
        return _BYTES_BESIDE_ARRAYS + sum(array.itemsize * int(np.prod(array.shape[1:])) for array in arrays)
