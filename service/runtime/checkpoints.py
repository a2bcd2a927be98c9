"""Keeps a model's engine in Kafka: restores it, journals each transaction, and decides when to take a snapshot."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from driftchain.models.arrays import State
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.safeguard import rewindable
from driftchain.service.report.tally import Tally
from driftchain.service.runtime.recovery import WAYS_OUT, begin_saving, new_engine, reconfigured, recover, save_engine
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.publisher import Publisher
from driftchain.streams.kafka.report_log import ReportLog
from driftchain.streams.kafka.state_log import StateLog, Stored
from driftchain.streams.records import Answers, Positions
from driftchain.streams.spans import parse_duration
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Damaged, Mark, Sealing

log = logging.getLogger(__name__)

# However large the state, making snapshots takes at most an eighth of the worker's time.
WORK_PER_SNAPSHOT = 8
# Of the entities' rows, between two transactions.
SEALED_AT_A_TIME = 8 << 20
# A tally goes out after so many seconds, or with an alarm. One of some size goes sooner if the input pauses.
TALLY_SECONDS, SOONEST_TALLY, PAUSE_SECONDS, TALLY_OF_SOME_SIZE = 30.0, 5.0, 1.0, 256


@dataclass
class _Unsealed:
    sealing: Sealing
    mark: Mark
    begun_at: int  # an offset of the state topic
    pages_from: int  # and one of the waiting topic
    archived_as: float | None  # the time, if it is to be a rollback point
    seconds: float  # of work so far


class Checkpoints:
    """Opening this fences the model's previous owner. After any failure, it and its engine must be dropped."""

    def __init__(self, cluster: Cluster, status: ModelStatus, folder: Path | None) -> None:
        """`folder` is for this model's waiting events alone."""
        self._cluster, self._status, self._model = cluster, status, status.name
        self._publisher = Publisher(cluster, self._model)
        self.log = StateLog(cluster, self._model)
        self.shelf = Shelf(folder, self.log.waiting)
        self.mark = Mark(0, time.time(), 0, 0, {})
        self.meanwhile: Callable[[], None] = lambda: None  # work to do while a commit's records are on their way
        self._snapshot_sequence = 0
        self._work_between = parse_duration(cluster.settings.snapshot_after)
        self._history_interval = parse_duration(cluster.settings.history_interval)
        # A replay counts as work, so a model that keeps crashing still gets a new snapshot.
        self._snapshot_due = time.thread_time() + self._work_between
        self._archive_due = 0.0
        self._unsealed: _Unsealed | None = None
        self.tally, self._reports = Tally(), ReportLog(cluster, self._model)
        self._room: int | None = None  # of the last entry
        self._tallied_at = self._entered_at = time.monotonic()

    def close(self) -> None:
        self._publisher.close()

    def restore(self, config: EngineConfig) -> Engine:
        stored, archived = self.read(), self.log.history.listing()
        if stored.untouched:
            if archived or self._cluster.group_offsets(self._cluster.settings.model_id(self._model)):
                raise Damaged(f"the model has run before, but its state topic is empty; {WAYS_OUT}")
            engine = new_engine(config, None, self.shelf)
            self.replace(engine, 0, {})
            return engine

        engine, self.mark, self.tally, snapshot, pages = recover(stored, self.shelf, self._report_damage)
        self._room, is_lost = engine.room, bool(pages) and not self.log.waiting.has(pages[-1])
        self.log.keep(snapshot, 0 if is_lost or not pages else pages[0].offset)
        if is_lost:
            self._write_pages_again(engine)
        self._snapshot_sequence = snapshot.sequence
        self._archive_due = archived[-1].time + self._history_interval if archived else 0.0
        changed = engine.config != config
        if changed:
            engine = reconfigured(engine, config)
            mark = self._mark_after(engine, self.mark.sequence, self.mark.positions)
            self.commit(Answers(), Entry("configure", mark, config=config.model_dump(), room=engine.room))
            log.info("carrying on under changed settings", extra={"model": self._model})
        if changed or is_lost or snapshot is not stored.snapshots[-1]:
            self._take_snapshot(engine)
        return engine

    def committed_state(self) -> State:
        return rewindable(recover(self.read(), self.shelf, self._report_damage).engine)

    def read(self) -> Stored:
        stored = self.log.read(fenced=True)
        self.log.waiting.look()
        return stored

    def replace(self, engine: Engine, sequence: int, positions: Positions, tally: Tally | None = None) -> None:
        """Make `engine` the model's state, after the entry `sequence`. It counts only once the whole of it is in.

        `tally` is what the state before it has left.
        """
        mark = self._mark_after(engine, sequence, positions)
        sealed = save_engine(engine, mark, "named")
        self.log.add_snapshot(sealed, mark, self.log.end(), self._pages_from(engine))
        while not self.log.last_transaction_is_next:
            self.commit(Answers(), None)
        self.tally, self._tallied_at = tally or self.tally, -math.inf
        self.commit(Answers(), Entry("replace", mark))
        self._snapshot_sequence = mark.sequence

    def archive(self, engine: Engine, mark: Mark) -> float:
        """Add a rollback point, and return its time."""
        self.log.archive(save_engine(engine, mark, "none"), mark, now := time.time())
        self._finish_snapshot()
        return now

    @property
    def busy(self) -> bool:
        return self.log.busy or self._unsealed is not None

    @property
    def wants_commit(self) -> bool:
        return self.busy or self.log.has_pages_to_write or self._publisher.offsets_are_due or self._tally_is_due

    def prepare(self, engine: Engine) -> None:
        """Called before the engine gets input, so that the history holds the state from before a burst of labels."""
        if self.busy:
            return
        self.shelf.hold("rewind", ())
        if time.time() >= self._archive_due:
            self._take_snapshot(engine, time.time())
            self._archive_due = time.time() + self._history_interval
        elif time.thread_time() >= self._snapshot_due and self.mark.sequence > self._snapshot_sequence:
            self._take_snapshot(engine)

    def commit(self, answers: Answers, entry: Entry | None) -> None:
        tallies = {}
        if self._tally_is_due:
            mark = replace(self.mark, sequence=self.mark.sequence + 1)
            entry = replace(entry or Entry("process", mark, room=self._room), is_tallied=True)
            tallies, self._tallied_at = self._reports.records(self.tally.take(), entry.mark.sequence), time.monotonic()
        if entry:
            self.mark, self._room, self._entered_at = entry.mark, entry.room, time.monotonic()
        was_busy = self.busy
        self._seal_more()
        positions = entry.mark.positions if entry else {}
        state, receipt = self.log.next_records(entry)
        self._publisher.commit(answers, state | tallies, receipt, positions, self.meanwhile)
        if was_busy and not self.busy:
            log.debug("snapshot committed", extra={"model": self._model})
        try:
            self.log.trim()
        except BrokerError as error:  # the next snapshot's trim makes up for it
            self._status.failed("trim")
            log.warning("%s", error, extra={"model": self._model})

    def hand_over(self, engine: Engine) -> None:
        """Leave a snapshot with no journal after it."""
        self._finish_snapshot()
        if self.tally.size:
            self._tallied_at = -math.inf
            self.commit(Answers(), None)
        if self.mark.sequence > self._snapshot_sequence:
            self._take_snapshot(engine)
            self._finish_snapshot()

    @property
    def _tally_is_due(self) -> bool:
        size, age = self.tally.size, (now := time.monotonic()) - self._tallied_at
        has_paused = size >= TALLY_OF_SOME_SIZE and age >= SOONEST_TALLY and now - self._entered_at >= PAUSE_SECONDS
        return size > 0 and (age >= TALLY_SECONDS or has_paused or bool(self.tally.messages))

    def _write_pages_again(self, engine: Engine) -> None:
        """The newest goes last, so a crash in between leaves the loss to be found again."""
        self._status.failed("snapshot")
        problem = "%s has lost the waiting events; writing them again from the scratch disk"
        log.error(problem, self.log.waiting.partition.topic, extra={"model": self._model})
        for page in engine.pages:
            engine.shelve_again(page)
            while self.log.has_pages_to_write:
                self.commit(Answers(), None)

    def _finish_snapshot(self) -> None:
        while self.busy:
            self.commit(Answers(), None)

    def _take_snapshot(self, engine: Engine, archived_as: float | None = None) -> None:
        log.debug("snapshot begun", extra={"model": self._model})
        started, self._snapshot_sequence = time.thread_time(), self.mark.sequence
        # A replay makes the tally again, but only from the snapshot on.
        self._tallied_at = -math.inf if self.tally.size else self._tallied_at
        sealing = begin_saving(engine, self.mark)
        self._unsealed = _Unsealed(
            sealing, self.mark, self.log.end(), self._pages_from(engine), archived_as, time.thread_time() - started
        )

    def _seal_more(self) -> None:
        if not (own := self._unsealed):
            return
        started, is_whole = time.thread_time(), own.sealing.advance(SEALED_AT_A_TIME)
        own.seconds += time.thread_time() - started
        if is_whole:
            self._unsealed, sealed = None, own.sealing.sealed
            self.log.add_snapshot(sealed, own.mark, own.begun_at, own.pages_from)
            if own.archived_as:
                self.log.archive(sealed, own.mark, own.archived_as)
            self._snapshot_due = (
                time.thread_time() + max(self._work_between, WORK_PER_SNAPSHOT * own.seconds) - own.seconds
            )
            self._status.snapshot_written(len(sealed))

    def _pages_from(self, engine: Engine) -> int:
        return min((page.offset for page in engine.pages), default=self.log.waiting.end)

    def _mark_after(self, engine: Engine, sequence: int, positions: Positions) -> Mark:
        return Mark(sequence + 1, time.time(), engine.step, engine.counts["events"], positions)

    def _report_damage(self, fault: str) -> None:
        self._status.failed("snapshot")
        log.error("%s; trying an older one", fault, extra={"model": self._model})
