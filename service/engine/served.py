"""What was served for each event, kept in a numbered row until its label is learned or its wait ends."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown, only_kept, renumbering, room_for
from driftchain.models.online.served import ARRAYS, Served

_ARRAYS = *ARRAYS, "baselines", "shares", "compared", "flagged"
_BYTES_BESIDE_ARRAYS = 56


class Saved(TypedDict):
    cells: Floats
    streams: Ints
    times: Floats
    traits: Singles
    known: Ints
    input_names: list[str]
    inputs: Singles
    probabilities: Floats
    steps: Ints
    baselines: Ints  # the answers of (majority, repeat last)
    shares: Singles  # the classes' among the labels before it
    compared: Singles
    flagged: Mask


class ServedRows(Served):
    def __init__(self, outputs: int, input_names: list[str], saved: Saved | None = None) -> None:
        """An input that the saved rows lack is 0."""
        cells, streams = (saved["cells"], saved["streams"]) if saved else (np.zeros((0, 0)), np.zeros(0, np.int64))
        super().__init__(cells.copy(), streams.copy(), outputs, len(input_names), 0)
        self._input_names = input_names
        self.baselines = np.zeros((0, 2), np.int64)
        self.shares, self.compared, self.flagged = (
            np.zeros((0, 0), np.float32),
            np.zeros(0, np.float32),
            np.zeros(0, bool),
        )
        if saved:
            self.shares, self.compared, self.flagged = (
                saved["shares"].copy(),
                saved["compared"].copy(),
                saved["flagged"].copy(),
            )
            self.known, self.probabilities = saved["known"].copy(), saved["probabilities"].copy()
            self.times, self.traits = saved["times"].copy(), saved["traits"].copy()
            self.is_remembered[:] = True
            self.steps, self.baselines = saved["steps"].copy(), saved["baselines"].copy()
            for column, name in enumerate(saved["input_names"]):
                if name in input_names:
                    self.inputs[:, :, input_names.index(name)] = saved["inputs"][:, :, column]

    def state(self, rows: Ints) -> Saved:
        return {
            "cells": self.cells[rows],
            "streams": self.streams[rows],
            "times": self.times[rows],
            "traits": self.traits[rows],
            "known": self.known[rows],
            "input_names": self._input_names,
            "inputs": self.inputs[rows],
            "probabilities": self.probabilities[rows],
            "steps": self.steps[rows],
            "baselines": self.baselines[rows],
            "shares": self.shares[rows],
            "compared": self.compared[rows],
            "flagged": self.flagged[rows],
        }

    def make_room(self, rows: int, columns: int, classes: int) -> None:
        if rows > len(self.streams):
            for name in _ARRAYS:
                setattr(self, name, grown(getattr(self, name), room_for(rows)))
        self.cells = grown(self.cells, 0, columns, fill=np.nan)
        self.probabilities, self.shares = grown(self.probabilities, 0, classes), grown(self.shares, 0, classes)

    def store(self, rows: Ints, cells: Floats, streams: Ints, times: Floats, compared: Floats, is_repeat: Mask) -> None:
        """Put events in these rows. The memory has had a repeated one already."""
        self.cells[rows], self.streams[rows], self.times[rows] = cells, streams, times
        self.compared[rows], self.is_remembered[rows], self.traits[rows] = compared, is_repeat, np.nan
        self.probabilities[rows] = self.inputs[rows] = self.known[rows] = self.stamps[rows] = self.flagged[rows] = 0

    def keep_classes(self, kept: Mask) -> None:
        self.probabilities, self.baselines = only_kept(self.probabilities, kept, 1), renumbering(kept)[self.baselines]
        self.shares = only_kept(self.shares, kept, 1)

    @property
    def row_bytes(self) -> int:
        arrays = self.cells, self.traits, self.probabilities, self.shares, self.inputs
        return _BYTES_BESIDE_ARRAYS + sum(array.itemsize * int(np.prod(array.shape[1:])) for array in arrays)
