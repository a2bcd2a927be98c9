"""One shard's work, a transaction at a time: read, decode, predict and learn, commit."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from driftchain.models.arrays import State
from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.safeguard import Safeguard
from driftchain.service.report.tally import Tally
from driftchain.service.runtime.formats import Formats
from driftchain.service.runtime.input_watch import InputWatch
from driftchain.service.runtime.logs import Complaints, log_alarms
from driftchain.service.runtime.status import ModelStatus
from driftchain.service.runtime.waiting_watch import WaitingWatch
from driftchain.streams.intake import Intake
from driftchain.streams.messages import drift_message
from driftchain.streams.records import Answers, Progress, Record
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Mark

if TYPE_CHECKING:
    from driftchain.service.runtime.correspondent import Correspondent

log = logging.getLogger(__name__)

# A batch this large means that more is waiting.
BACKLOG_EVENTS = 4096
# Input piles up during a takeover, and the first answers should not wait for a full transaction of it.
FIRST_RECORDS = 16


class Source(Protocol):
    waiting_for: str | None

    @property
    def lag(self) -> dict[str, int]:
        """Unprocessed records, for each topic that can be read."""

    @property
    def caught_up(self) -> bool: ...

    def peek(self, wait: float) -> Sequence[Record]: ...

    def advance(self, count: int) -> Progress: ...


class Sink(Protocol):
    mark: Mark  # of the last entry
    tally: Tally  # of the outputs, for the report

    @property
    def busy(self) -> bool:
        """Whether part of a snapshot is still to be committed."""

    @property
    def wants_commit(self) -> bool:
        """Even with no input."""

    def prepare(self, engine: Engine) -> None: ...

    def committed_state(self) -> State:
        """The engine's, as the last commit left it."""

    def commit(self, answers: Answers, entry: Entry | None) -> None: ...


class Worker:
    def __init__(
        self,
        name: str,
        config: ModelConfig,
        engine: Engine,
        status: ModelStatus,
        source: Source,
        sink: Sink,
        formats: Formats | None = None,
        correspondent: Correspondent | None = None,
    ) -> None:
        self._name, self._config, self._engine, self._status = name, config, engine, status
        self._source, self._sink, self._correspondent, self._about = source, sink, correspondent, status.shard.about
        self._safeguard = Safeguard(engine, sink.committed_state)
        self._formats = formats or Formats(name, config)
        self._last_input = time.monotonic()
        self._waiting = Complaints(log, **self._about)
        self._watch = WaitingWatch(name, engine)
        self._input_watch = InputWatch(name, config, engine, self._formats.decoders)
        self._may_read_ahead = False
        self._most_records: int | None = FIRST_RECORDS
        self._ahead: tuple[Intake, Progress] | None = None

    def cycle(self, wait: float) -> None:
        """If this raises, the engine may be ahead of what was committed, and must be dropped."""
        engine, sink, post = self._engine, self._sink, self._correspondent

        # 1. Read and decode as much as one transaction should hold.
        (intake, progress), self._ahead = self._ahead or self._read(0 if sink.busy else wait), None
        if intake.records:
            self._last_input = time.monotonic()
        # A tick takes the place of a batch, so it may come only where there is none.
        ticks = not intake.records and self._tick_is_due()
        letters = post.take(intake, self._source.caught_up) if post else []
        if not (intake.records or ticks or progress.moved or letters or (post and post.must_write)):
            if sink.wants_commit:
                sink.commit(Answers(), None)
            self._input_watch.look()
            time.sleep(wait if intake.waiting_for else 0)
            return

        # 2. Predict and learn.
        sink.prepare(engine)
        room = engine.room = self._watch.room()
        output, taken, renewal = (engine.tick(), None, None) if ticks else self._safeguard.process(intake.batch)
        codes, rejected = intake.rejects(output.refusals, progress.gaps, self._config.reject_bytes)
        rejects = dict(Counter(code for code in codes if code != "gap"))
        if taken is not None:
            output.drift.extend(engine.note_rejects(len(taken), rejects))
        sink.tally.see(output, engine.outlook)
        if post and letters:
            letters, learned = post.read(letters)
            sink.tally.see(learned, engine.outlook)
            output.drift.extend(learned.drift)
            output.faults.extend(learned.faults)

        # 3. Commit the answers, with the journal entry that repeats step 2 and the positions after step 1.
        predictions = intake.answers(output.predictions, self._config.answer_key == "input", self._formats.written)
        answers = Answers(predictions, list(map(drift_message, output.drift)), rejected)
        stands_at = time.time(), engine.step, engine.own_counts["events"], progress.positions
        mark = Mark(sink.mark.sequence + 1, *stands_at, sink.mark.place)
        if post:
            answers.others, mark.letters_read = post.write(mark.sequence), post.read_to
        entry = Entry("tick" if ticks else "process", mark, taken, {}, renewal, room, rejects, letters=letters)
        started, self._may_read_ahead = time.perf_counter(), len(intake.batch) >= BACKLOG_EVENTS
        sink.commit(answers, entry)

        # 4. Only now has any of it happened.
        seconds = time.perf_counter() - started
        latencies = time.time() - intake.timestamps[intake.timestamps >= 0] / 1000
        self._status.committed(engine, seconds=seconds, drift=output.drift, reject_codes=codes, latencies=latencies)
        self._watch.report()
        log_alarms(self._name, output.drift)
        self._status.skipped(intake.skipped)
        self._input_watch.see(intake.batch, bool(output.drift))
        for fault in output.faults:
            self._status.failed("internal")
            message, _, trace = fault.partition("\n")
            log.error("%s", message, extra=self._about | ({"traceback": trace} if trace else {}))
        for gap in progress.gaps:
            self._status.failed("gap")
            log.error("input is missing", extra={**self._about, **gap._asdict()})

    def read_ahead(self) -> None:
        """For the sink to call while it waits for the broker: in a backlog, do the next cycle's step 1."""
        if self._may_read_ahead:
            self._may_read_ahead, self._ahead = False, self._read(0)

    def _read(self, wait: float) -> tuple[Intake, Progress]:
        intake = self._formats.intake(self._source.peek(wait)[: self._most_records])
        self._most_records = None if intake.records else self._most_records
        progress = self._source.advance(len(intake.records))
        self._show_source(intake)
        return intake, progress

    def _tick_is_due(self) -> bool:
        slice_seconds = self._engine.config.step_seconds
        return (
            self._config.idle_ticks
            and slice_seconds is not None
            and time.monotonic() - self._last_input > slice_seconds
            and self._engine.can_close_step
            and self._source.caught_up
        )

    def _show_source(self, intake: Intake) -> None:
        lag, waiting_for = self._source.lag, intake.waiting_for or self._source.waiting_for
        self._status.set_lag(lag)
        # One missing topic of several does not stop the others.
        self._status.enter("waiting" if intake.waiting_for or (waiting_for and not lag) else "running")
        if waiting_for:
            # The cause after the colon changes with every try.
            self._waiting.warn(f"waiting for {waiting_for}", about=waiting_for.partition(":")[0])
        elif self._waiting.end():
            log.info("reading", extra={**self._about, "topics": list(lag)})
