"""A log inside the process, so that the demo runs the real worker with no broker."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from driftchain.models.arrays import State
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.safeguard import Trail
from driftchain.service.report.tally import Tally
from driftchain.streams.records import Answers, Progress, Record
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Mark

_MOST_AT_ONCE = 4096


class PacedSource:
    """One partition, whose records appear evenly over `seconds` from the first look."""

    waiting_for: str | None = None

    def __init__(self, topic: str, values: Sequence[bytes], seconds: float) -> None:
        self._topic, self._values, self._seconds = topic, values, seconds
        self._started: float | None = None
        self._appeared = self._offset = 0

    @property
    def lag(self) -> dict[str, int]:
        return {self._topic: self._appeared - self._offset}

    @property
    def caught_up(self) -> bool:
        return self._offset == self._appeared

    @property
    def share_read(self) -> float:
        return self._offset / len(self._values)

    def peek(self, wait: float) -> Sequence[Record]:
        if self._started is None:
            self._started = time.monotonic()
        if self.caught_up and self._seconds:
            time.sleep(wait)
        share = min((time.monotonic() - self._started) / self._seconds, 1) if self._seconds else 1
        self._appeared = int(share * len(self._values))
        now, offsets = int(time.time() * 1000), range(self._offset, min(self._appeared, self._offset + _MOST_AT_ONCE))
        return [Record(self._topic, 0, offset, now, None, self._values[offset]) for offset in offsets]

    def advance(self, count: int) -> Progress:
        self._offset += count
        return Progress({}, [], moved=count > 0)


class CountingSink:
    """Counts the answers and hands on the drift messages. Nothing outlives the process."""

    busy = wants_commit = False

    def __init__(self, engine: Engine, tally: Tally, on_drift: Callable[[list[dict[str, Any]]], None]) -> None:
        self._trail, self.tally = Trail(engine), tally
        self.mark = Mark(0, 0.0, 0, 0, {})
        self.predictions = self.drift = self.rejected = 0
        self._on_drift = on_drift

    def prepare(self, engine: Engine) -> None:
        pass

    def committed_state(self) -> State:
        return self._trail.rewind()

    def commit(self, answers: Answers, entry: Entry | None) -> None:
        if entry:
            self.mark = entry.mark
            self._trail.note(None if entry.renewal or entry.rejects else entry.batch)
        self.predictions += len(answers.predictions)
        self.drift += len(answers.drift)
        self.rejected += len(answers.rejected)
        self._on_drift([msgspec.json.decode(message) for message in answers.drift])
