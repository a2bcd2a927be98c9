"""What was served for each event, kept in a numbered row for as long as a label may need it."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Reals, Singles, grown, only_kept, renumbering, room_for
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.served import ARRAYS, Served
from driftchain.service.engine.columns import Encoded
from driftchain.service.engine.waiting.changes import Change, Changes, Moves

_ARRAYS = *ARRAYS, "baselines", "shares", "compared", "flagged", "serials", "answered_at", "ranks", "lifts"
_USUAL_ROWS = 49_152


class ServedRows(Served):
    """It notes each change to the meaning of its rows in `changes`, for the rows that are in pages."""

    def __init__(self, outputs: int, inputs: int, changes: Changes | None = None) -> None:
        super().__init__(np.zeros((0, 0)), np.zeros(0, np.int64), outputs, inputs, 0)
        self._changes = changes or Changes()
        self.baselines = np.zeros((0, 2), np.int64)  # the answers of (majority, repeat last)
        self.shares: Singles = np.zeros((0, 0), np.float32)  # the classes' among the labels before it
        self.compared, self.flagged = np.zeros(0, np.float32), np.zeros(0, bool)
        # For the monitor. The time is the clock's, which a wrong one in the event does not move.
        self.serials, self.answered_at = np.zeros(0, np.int64), np.zeros(0)
        self.ranks, self.lifts = np.zeros(0, np.float32), np.zeros(0, np.float32)

    def make_room(self, rows: int, columns: int = 0, classes: int = 0, traits: int = 0) -> None:
        if rows > len(self.streams):
            # Rows cost nothing until they are written, and copying them costs as much as a member.
            size = max(room_for(rows), min(8 * len(self.streams), _USUAL_ROWS))
            for name in _ARRAYS:
                setattr(self, name, grown(getattr(self, name), size))
        self.cells, self.traits = grown(self.cells, 0, columns, fill=np.nan), grown(self.traits, 0, traits, fill=np.nan)
        self.probabilities, self.shares = grown(self.probabilities, 0, classes), grown(self.shares, 0, classes)

    @classmethod
    def blank(cls, like: ServedRows, count: int) -> ServedRows:
        """So many rows of events that had no answer."""
        own = cls(*like.inputs.shape[1:])
        for name in _ARRAYS:
            setattr(own, name, grown(getattr(own, name), count))
        return own

    def store(self, rows: Ints, encoded: Encoded, streams: Ints, times: Floats, is_repeat: Mask) -> None:
        """Put events in these rows. The memory has had a repeated one already."""
        self.cells[rows], self.streams[rows], self.times[rows] = encoded.cells, streams, times
        self.compared[rows], self.is_remembered[rows], self.traits[rows] = encoded.compared, is_repeat, np.nan
        self._store_words(rows, encoded.words)
        self.probabilities[rows] = self.inputs[rows] = self.known[rows] = self.stamps[rows] = self.flagged[rows] = 0

    def take_rows(self, rows: Ints, other: ServedRows) -> None:
        """All of the other's, which may have fewer columns, traits and classes."""
        self.make_room(0, other.cells.shape[1], other.probabilities.shape[1], other.traits.shape[1])
        other.make_room(0, self.cells.shape[1], self.probabilities.shape[1], self.traits.shape[1])
        for name in _ARRAYS:
            if name != "words":
                getattr(self, name)[rows] = getattr(other, name)
        self._store_words(rows, other.words)

    def _store_words(self, rows: Ints, words: Singles) -> None:
        self.words = grown(self.words, 0, words.shape[1], fill=np.nan)
        if self.words.shape[1]:
            self.words[rows] = grown(words, 0, self.words.shape[1], fill=np.nan)

    def retire_streams(self, slots: Ints) -> None:
        super().retire_streams(slots)
        self._changes.retire("streams", slots)

    def retire_columns(self, columns: Ints, traits: Ints) -> None:
        super().retire_columns(columns, traits)
        self._changes.retire("columns", columns)
        self._changes.retire("traits", traits)

    def change_classes(self, change: ClassChange) -> None:
        super().change_classes(change)
        self._changes.add({"had": change.had, "sources": change.sources})

    def keep_classes(self, kept: Mask) -> None:
        self.probabilities, self.baselines = only_kept(self.probabilities, kept, 1), renumbering(kept)[self.baselines]
        self.shares = only_kept(self.shares, kept, 1)
        self._changes.add({"kept": kept})

    def move(self, moves: Moves) -> None:
        """Over to another model, whose blend cannot learn from these inputs."""
        self.cells, self.traits = (
            moved(self.cells, moves["columns"], np.nan),
            moved(self.traits, moves["traits"], np.nan),
        )
        self.streams, self.baselines = (
            _followed(self.streams, moves["streams"]),
            _followed(self.baselines, moves["classes"]),
        )
        has_lost = np.delete(self.probabilities, _inside(moves["classes"], self.probabilities), 1).any(axis=1)
        self.probabilities = moved(self.probabilities, moves["classes"], 0)
        self.probabilities[has_lost] = 0
        self.shares = moved(self.shares, moves["classes"], 0)
        self.inputs = np.zeros((len(self.inputs), moves["outputs"], self.inputs.shape[2]), np.float32)
        self.steps = np.minimum(self.steps, moves["step"])
        self.known[:] = self.stamps[:] = 0
        self.serials = self.serials + moves["more_events"]
        self._changes.move(moves)

    def catch_up(self, changes: Changes, version: int) -> None:
        """For rows that were written to a page at this version."""
        for change in changes.since(version):
            self._redo(change)
        self.streams[changes.are_retired("streams", version, self.streams)] = -1
        self.cells[:, changes.are_retired("columns", version, np.arange(self.cells.shape[1]))] = np.nan
        self.traits[:, changes.are_retired("traits", version, np.arange(self.traits.shape[1]))] = np.nan

    def _redo(self, change: Change) -> None:
        if "had" in change:
            self.change_classes(ClassChange(change["had"], change["sources"]))
        elif "kept" in change:
            self.keep_classes(change["kept"])
        else:
            self.move(change["moves"])


def _inside(sources: Ints, table: Floats) -> Ints:
    return sources.compress((sources >= 0) & (sources < table.shape[1]))


def moved(table: Reals, sources: Ints, empty: float) -> Reals:
    taken = np.full((len(table), len(sources)), empty, table.dtype)
    taken[:, (sources >= 0) & (sources < table.shape[1])] = table[:, _inside(sources, table)]
    return taken


def _followed(numbers: Ints, sources: Ints) -> Ints:
    targets = np.full(2 + max(numbers.max(initial=0), sources.max(initial=0)), -1)
    targets[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
    followed: Ints = targets[numbers]
    return followed
