"""Keeps a model going when its engine raises: the record that does it is found and rejected, and the rest are served.

An engine that raised may be half way through a batch, so the search starts from the state before that batch.
"""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from driftchain.models.arrays import State
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output, joined
from driftchain.streams.batch import Batch, batch_of, concatenated
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.event import Event, Refusal
from driftchain.streams.state.journal import Renewal
from driftchain.streams.state.snapshots import seal, unseal

# After so many failures within one step, the cause may be the state and not the records.
FAILURES_TO_SUSPECT_THE_STATE = 4
# Going back after a failure costs a restore. Past this many in a batch, the search goes on without, then checks.
FAILURES_TO_GO_BACK_FOR = 32
TRAIL_BYTES = 64 << 20
_NOT_THE_RECORDS = Unavailable, UserError  # the shelf could not get a page
_BYTES_PER_CELL, _BYTES_PER_RECORD = 13, 128


class Processed(NamedTuple):
    output: Output  # its positions are those of the whole batch
    batch: Batch  # the records that the engine took
    renewal: Renewal | None  # what it had to give up before it could


class Safeguard:
    def __init__(self, engine: Engine, rewind: Callable[[], State]) -> None:
        """`rewind` gives the engine's state as it was before the batch in hand."""
        self._engine, self._rewind = engine, rewind
        self._failures = self._failing_step = 0

    def process(self, batch: Batch) -> Processed:
        try:
            return Processed(self._engine.process(batch), batch, None)
        except _NOT_THE_RECORDS:
            raise
        except Exception:
            fault = f"the engine failed, and its batch is taken one record at a time\n{traceback.format_exc()}"
        processed = self._sift(batch, seal(self._rewind()))
        processed.output.faults.append(fault)
        return processed

    def _sift(self, batch: Batch, before: bytes, renewal: Renewal | None = None) -> Processed:
        engine, failed = self._engine, dict[int, Refusal]()
        is_sound = False
        while not is_sound:
            ended_alarms = self._go_back(before, renewal, batch[:0])
            is_sound, taken, outputs = True, list[int](), []
            for position in range(len(batch)):
                if position in failed:
                    continue
                step, record = engine.step, batch[position : position + 1].trimmed()
                try:
                    outputs.append(engine.process(record).placed_at(np.array([position])))
                    taken.append(position)
                    continue
                except _NOT_THE_RECORDS:
                    raise
                except Exception as error:
                    failed[position] = _refusal(error)
                looks = self._suspects_state(step) and not renewal
                if looks and (cure := self._cure(before, batch[np.array(taken, np.int64)], record)):
                    processed = self._sift(batch, before, cure)
                    processed.output.faults.append(f"the state kept the engine failing, so the {cure} starts afresh")
                    return processed
                is_sound = is_sound and len(failed) <= FAILURES_TO_GO_BACK_FOR
                if is_sound or looks:
                    self._go_back(before, renewal, batch[np.array(taken, np.int64)])
        output = joined(outputs)
        output.refusals.extend(failed.items())
        output.drift[:0] = ended_alarms
        return Processed(output, batch[np.array(taken, np.int64)].trimmed(), renewal)

    def _suspects_state(self, step: int) -> bool:
        """A state that is at fault lets no step close. A look costs a few restores, so it is taken ever less often."""
        self._failures = self._failures + 1 if step == self._failing_step else 1
        self._failing_step = step
        return self._failures.bit_count() == 1 and self._failures >= FAILURES_TO_SUSPECT_THE_STATE

    def _cure(self, before: bytes, taken: Batch, failing: Batch) -> Renewal | None:
        """The least that must start afresh for this record to pass, if its failure is the state's doing."""
        if self._passes(before, "monitor", taken, failing):
            return "monitor"
        # A new model passes over much that a trained one looks at. So it is given up only if an empty event fails too.
        empty = batch_of([Event("", "", event.time, {}, event.label) for event in failing])
        if not self._passes(before, None, taken, empty) and self._passes(before, "model", taken, failing):
            return "model"
        return None

    def _passes(self, before: bytes, renewal: Renewal | None, *batches: Batch) -> bool:
        try:
            self._go_back(before, renewal, concatenated(batches))
        except _NOT_THE_RECORDS:
            raise
        except Exception:
            return False
        return True

    def _go_back(self, before: bytes, renewal: Renewal | None, batch: Batch) -> list[dict[str, Any]]:
        """Returns the recoveries of the alarms that the renewal ends."""
        room = self._engine.room
        self._engine.load(unseal(before, dict[str, Any]))
        self._engine.room = room
        ended_alarms = self._engine.renew(renewal) if renewal else []
        self._engine.process(batch)
        return ended_alarms


class Trail:
    """A saved state and the events since, for a safeguard that has no journal in Kafka to go back by."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._save(engine)

    def _save(self, engine: Engine) -> State:
        self._saved, self._batches, self._size = seal(state := rewindable(engine)), list[Batch](), 0
        return state

    def note(self, batch: Batch | None) -> None:
        """Call after each change to the engine: with the batch, if all that it did was to process one."""
        if batch is not None:
            self._batches.append(batch)
            self._size += _BYTES_PER_CELL * int(
                (batch.cells.ends - batch.cells.starts).sum()
            ) + _BYTES_PER_RECORD * len(batch)
        if batch is None or self._size > max(TRAIL_BYTES, len(self._saved)):
            self._save(self._engine)

    def rewind(self) -> State:
        engine = Engine(self._engine.config, unseal(self._saved, dict[str, Any]), shelf=self._engine.shelf)
        for batch in self._batches:
            engine.process(batch)
        return self._save(engine)


def rewindable(engine: Engine) -> State:
    """Its state, which it can load again until this is next called."""
    state = engine.state(waiting="named")
    engine.shelf.hold("rewind", engine.pages)
    return state


def guarded(engine: Engine) -> Callable[[Batch], Output]:
    """The engine's `process` under a safeguard, for an engine that nothing else moves."""
    trail = Trail(engine)
    safeguard = Safeguard(engine, trail.rewind)

    def process(batch: Batch) -> Output:
        processed = safeguard.process(batch)
        trail.note(None if processed.renewal else processed.batch)
        return processed.output

    return process


def _refusal(error: Exception) -> Refusal:
    # The error's own words could quote the record.
    reason = f"driftchain failed on this record ({type(error).__name__}); that is a bug, and the log has the traceback"
    return Refusal("internal_error", reason)
