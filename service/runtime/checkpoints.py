"""Keeps a shard's engine in Kafka: restores it, journals each transaction, and decides when to take a snapshot."""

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
from driftchain.service.runtime.follower import Follower
from driftchain.service.runtime.recovery import WAYS_OUT, recover
from driftchain.service.runtime.replay import Replay
from driftchain.service.runtime.saving import begin_saving, new_engine, reconfigured, save_engine
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.publisher import Publisher
from driftchain.streams.kafka.report_log import ReportLog
from driftchain.streams.kafka.state_log import StateLog, Stored
from driftchain.streams.kafka.waiting_log import WaitingLog
from driftchain.streams.records import Answers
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
    """Opening this fences the shard's previous owner. After any failure, it and its engine must be dropped."""

    def __init__(self, cluster: Cluster, status: ModelStatus, folder: Path | None) -> None:
        """`folder` is for this shard's waiting events alone."""
        self._cluster, self._status, self.shard, self._about = cluster, status, status.shard, status.shard.about
        self._publisher = Publisher(cluster, self.shard)
        self.log = StateLog(cluster, self.shard)
        self.shelf = Shelf(folder, self.log.waiting)
        self.mark = Mark(0, time.time(), 0, 0, {})
        self.meanwhile: Callable[[], None] = lambda: None  # work to do while a commit's records are on their way
        self._snapshot_sequence = 0
        self._work_between = parse_duration(cluster.settings.snapshot_after)
        self._history_interval = parse_duration(cluster.settings.history_interval)
        # A replay counts as work, so a model that keeps crashing still gets a new snapshot.
        self._snapshot_due = time.thread_time() + self._work_between
        self._archive_due: float | None = None
        self._has_committed = True
        self._unsealed: _Unsealed | None = None
        self.tally, self._reports = Tally(), ReportLog(cluster, self.shard.model)
        self._room: int | None = None  # of the last entry
        self._tallied_at = self._entered_at = time.monotonic()

    def close(self) -> None:
        self._publisher.close()

    def restore(self, config: EngineConfig) -> Engine:
        stored = self.read()
        if stored.untouched:
            group = self._cluster.settings.model_id(self.shard.model)
            if self.log.history.listing() or self._cluster.group_offsets(group):
                raise Damaged(f"the model has run before, but its state topic is empty; {WAYS_OUT}")
            engine = new_engine(config, None, self.shelf)
            self.replace(engine, self.mark)
            return engine

        replay, snapshot, pages = recovered = recover(stored, self.shelf, self.log.waiting, self._report_damage)
        self.carry_on(replay)
        is_lost = recovered.has_lost_pages(self.log.waiting)
        self.log.keep(snapshot, 0 if is_lost else min((page.offset for page in pages), default=0))
        if is_lost:
            self._write_pages_again(replay.engine)
        self._snapshot_sequence = snapshot.sequence
        return self.configured(replay.engine, config, is_lost or snapshot is not stored.snapshots[-1])

    def take_over(self, follower: Follower, config: EngineConfig) -> Engine:
        """In place of `restore`. Nothing is trimmed until two new snapshots are whole."""
        follower.finish()
        self.log, self.shelf = StateLog(self._cluster, self.shard, follower.waiting), follower.replay.engine.shelf
        self.log.waiting.look()
        self.carry_on(follower.replay)
        self._has_committed = False
        return self.configured(follower.replay.engine, config)

    def carry_on(self, replay: Replay) -> None:
        self.mark, self.tally, self._room = replay.mark, replay.tally, replay.engine.room
        replay.engine.store.find_pages_at(dict.fromkeys(self.log.waiting.unwritten, self.log.waiting.end))

    def configured(self, engine: Engine, config: EngineConfig, needs_snapshot: bool = False) -> Engine:
        if is_changed := engine.config != config:
            engine = reconfigured(engine, config)
            mark = self._mark_after(engine, self.mark)
            self.commit(Answers(), Entry("configure", mark, config=config.model_dump(), room=engine.room))
            log.info("carrying on under changed settings", extra=self._about)
        if is_changed or needs_snapshot:
            self._take_snapshot(engine)
        return engine

    def committed_state(self) -> State:
        # The replay gets a log of its own, or it would take out pages that a snapshot under way still needs.
        spare = WaitingLog(self._cluster, self.shard)
        return rewindable(recover(self.read(), self.shelf, spare, self._report_damage).replay.engine)

    def read(self) -> Stored:
        stored = self.log.read(fenced=True)
        self.log.waiting.look()
        return stored

    def replace(self, engine: Engine, after: Mark, answers: Answers | None = None) -> None:
        """Make `engine` the shard's state, with the positions and the place of this mark and the next sequence.

        It counts only once the whole of it is in, and the answers are in that transaction.
        """
        self._finish_snapshot()
        mark = self._mark_after(engine, after)
        sealed = save_engine(engine, mark, "named")
        self.log.add_snapshot(sealed, mark, self.log.end(), self._pages_from(engine))
        self._tallied_at = math.inf  # a tally would take the sequence
        while not self.log.last_transaction_is_next:
            self.commit(Answers(), None)
        self._tallied_at = -math.inf
        self.commit(answers or Answers(), Entry("replace", mark, room=engine.room))
        self._snapshot_sequence = mark.sequence

    def archive(self, engine: Engine, mark: Mark, now: float) -> None:
        """Add a rollback point."""
        self._finish_snapshot()
        self.log.archive(save_engine(engine, mark, "none"), mark, now)
        self._finish_snapshot()

    def write_pages(self) -> None:
        while self.log.has_pages_to_write:
            self.commit(Answers(), None)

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
        if self._archive_due is None and self._has_committed:  # the first answers after a takeover do not wait for it
            times = [each.time for each in self.log.history.listing() if each.generation == self.mark.place.generation]
            self._archive_due = max(times, default=0) + self._history_interval
        if self._archive_due is not None and time.time() >= self._archive_due:
            self._take_snapshot(engine, time.time())
            self._archive_due = time.time() + self._history_interval
        elif time.thread_time() >= self._snapshot_due and self.mark.sequence > self._snapshot_sequence:
            self._take_snapshot(engine)

    def commit(self, answers: Answers, entry: Entry | None) -> None:
        tallies = {}
        if self._tally_is_due:
            mark = replace(self.mark, sequence=self.mark.sequence + 1)
            entry = replace(entry or Entry("process", mark, room=self._room), is_tallied=True)
            sealed, self._tallied_at = self.tally.take(speaks=not self.shard.number), time.monotonic()
            tallies = self._reports.records(sealed, entry.mark.sequence, self.shard.number)
        if entry:
            self.mark, self._room, self._entered_at = entry.mark, entry.room, time.monotonic()
        was_busy = self.busy
        self._seal_more()
        positions = entry.mark.positions if entry else {}
        state, receipt = self.log.next_records(entry)
        self._publisher.commit(answers, state | tallies | answers.others, receipt, positions, self.meanwhile)
        self._has_committed = True
        if was_busy and not self.busy:
            log.debug("snapshot committed", extra=self._about)
        try:
            self.log.trim()
        except BrokerError as error:  # the next snapshot's trim makes up for it
            self._status.failed("trim")
            log.warning("%s", error, extra=self._about)

    def hand_over(self, engine: Engine, is_followed: bool = False) -> None:
        """Leave a snapshot with no journal after it, unless a follower needs none."""
        if self.tally.size:
            self._tallied_at = -math.inf
            self.commit(Answers(), None)
        if is_followed:
            return
        self._finish_snapshot()
        if self.mark.sequence > self._snapshot_sequence:
            self._take_snapshot(engine)
            self._finish_snapshot()

    @property
    def _tally_is_due(self) -> bool:
        size, age = self.tally.size, (now := time.monotonic()) - self._tallied_at
        has_paused = size >= TALLY_OF_SOME_SIZE and age >= SOONEST_TALLY and now - self._entered_at >= PAUSE_SECONDS
        return size > 0 and age >= 0 and (age >= TALLY_SECONDS or has_paused or bool(self.tally.messages))

    def _write_pages_again(self, engine: Engine) -> None:
        """The newest goes last, so a crash in between leaves the loss to be found again."""
        self._status.failed("snapshot")
        problem = "%s has lost the waiting events; writing them again from the scratch disk"
        log.error(problem, self.log.waiting.partition.topic, extra=self._about)
        for page in engine.pages:
            engine.store.shelve_again(page)
            self.write_pages()

    def _finish_snapshot(self) -> None:
        while self.busy:
            self.commit(Answers(), None)

    def _take_snapshot(self, engine: Engine, archived_as: float | None = None) -> None:
        started = time.thread_time()
        # A replay makes the tally again, but only from the snapshot on.
        self._tallied_at = -math.inf if self.tally.size else self._tallied_at
        if engine.store.has_unwritten:
            engine.store.write_pages()
            self.commit(Answers(), Entry("shelve", self._mark_after(engine, self.mark), room=self._room))
        log.debug("snapshot begun", extra=self._about)
        self._snapshot_sequence = self.mark.sequence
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

    def _mark_after(self, engine: Engine, mark: Mark) -> Mark:
        events = engine.own_counts["events"]
        return replace(mark, sequence=mark.sequence + 1, time=time.time(), step=engine.step, events=events)

    def _report_damage(self, fault: str) -> None:
        self._status.failed("snapshot")
        log.error("%s; trying an older one", fault, extra=self._about)
