"""Runs one shard for as long as the group gives it to this replica."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.backfill import LabelsFirst
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.commands import Present, carry_out, carry_out_stopped
from driftchain.service.runtime.correspondent import Correspondent
from driftchain.service.runtime.division import divide
from driftchain.service.runtime.follower import Follower
from driftchain.service.runtime.formats import Formats
from driftchain.service.runtime.recovery import WAYS_OUT
from driftchain.service.runtime.replay import Replay
from driftchain.service.runtime.status import ModelStatus
from driftchain.service.runtime.worker import Worker
from driftchain.streams.errors import Unavailable
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.consumer import Consumer
from driftchain.streams.kafka.control import Control, Layout
from driftchain.streams.records import Answers
from driftchain.streams.state.snapshots import Damaged, Mark

log = logging.getLogger(__name__)

READ_WAIT_SECONDS = 0.25
CONTROL_SECONDS = 1.0  # between two looks for a command


class NotYet(Exception):
    """The shard cannot be served until the first one's owner has changed the layout."""


class Owner(ExitStack):
    """Opening it fences the previous owner. After any failure it must be left, and its engine dropped."""

    def __init__(
        self, cluster: Cluster, config: ModelConfig, status: ModelStatus, scratch: Path | None, folder: Path | None
    ) -> None:
        super().__init__()
        self._cluster, self._config, self._status, self._shard = cluster, config, status, status.shard
        self._scratch, self._folder = scratch, folder
        self._control = Control(cluster, self._shard.model)
        self.checkpoints: Checkpoints
        self.engine: Engine

    def open(self, follower: Follower | None) -> bool:
        """Returns whether it has an engine to serve with. If not, the state has just changed: try again."""
        if self._shard.number:  # or it would fence the first one's owner, which writes its state
            self._settled_layout()
        self._status.enter("restoring")
        self.checkpoints = self.enter_context(closing(Checkpoints(self._cluster, self._status, self._folder)))
        layout = self._settled_layout()
        try:
            self.engine = self._engine_from(follower)
            place = self.checkpoints.mark.place
            if place.generation < layout.generation:
                raise Damaged(f"the shard's state is from before the model was last divided; {WAYS_OUT}")
        except Unavailable:
            raise
        except Exception:
            if not (command := self._control.pending(self._shard.number, layout.generation)):
                raise
            carry_out_stopped(self._cluster, self._control, command, self.checkpoints, self._config, self._warn)
            return False

        if self._shard.number:
            return True
        if not layout.target and place.generation > layout.generation:  # the control topic was deleted
            records = self._control.layout_records(Layout(place.shards, place.generation))
            self.checkpoints.commit(Answers(others=records), None)
            return False
        if layout.target or layout.shards != self._config.shards:
            self._obey()
            divide(self._cluster, self._control, self.checkpoints, self.engine, self._config, self._scratch)
            return False
        return True

    def serve(self, goes_on: Callable[[Engine, Mark, bool], bool], started: float) -> None:
        """`goes_on` is asked between transactions, and told whether Kafka can be reached."""
        self._obey()
        while self._work(goes_on, started):
            started = time.perf_counter()

    def _settled_layout(self) -> Layout:
        layout = self._control.layout()
        if self._shard.number and (layout.target or self._shard.number >= layout.shards):
            raise NotYet(f"waiting for the owner of shard 0 to divide the model into {self._config.shards} shards")
        return layout

    def _engine_from(self, follower: Follower | None) -> Engine:
        if follower:
            log.info("taking over", extra=self._shard.about)
            try:
                return self.checkpoints.take_over(follower, self._config.engine)
            except Damaged as error:
                log.info("cannot go on from the follower's state: %s", error, extra=self._shard.about)
        log.info("restoring", extra=self._shard.about)
        return self.checkpoints.restore(self._config.engine)

    def _work(self, goes_on: Callable[[Engine, Mark, bool], bool], started: float) -> bool:
        """Returns True when a command has replaced the engine."""
        config, engine, checkpoints, model = self._config, self.engine, self.checkpoints, self._shard.model
        formats, mark = Formats(model, config, self._cluster.settings), checkpoints.mark
        with ExitStack() as stack:
            precedence, correspondent = LabelsFirst(config, engine, formats.registry), None
            consumer = stack.enter_context(
                closing(Consumer(self._cluster, config.topics, mark, config.start, precedence))
            )
            if mark.place.shards > 1:
                correspondent = stack.enter_context(closing(Correspondent(self._cluster, model, mark, engine)))
            seconds = round(time.perf_counter() - started, 3)
            self._status.restored(engine, seconds)
            log.info("serving", extra=self._shard.about | {"events": mark.events, "restore_seconds": seconds})
            worker = Worker(model, config, engine, self._status, consumer, checkpoints, formats, correspondent)
            checkpoints.meanwhile, look_at = worker.read_ahead, time.monotonic() + CONTROL_SECONDS
            stack.callback(setattr, checkpoints, "meanwhile", lambda: None)
            while goes_on(engine, checkpoints.mark, consumer.is_connected):
                worker.cycle(READ_WAIT_SECONDS)
                if time.monotonic() > look_at and consumer.is_connected:
                    look_at = time.monotonic() + CONTROL_SECONDS
                    if self._has_news() and self._obey():
                        return True
        return False

    def _has_news(self) -> bool:
        try:
            has_news = self._control.has_news
        except Unavailable:  # the worker will find that out too, and a broker that comes back should find it ready
            return False
        if has_news and self._settled_layout().generation != self.checkpoints.mark.place.generation:
            raise NotYet("the model's shards have changed")
        return has_news

    def _obey(self) -> bool:
        """Carry out the commands that stand. Returns whether the engine is another."""
        checkpoints, before = self.checkpoints, self.engine
        while command := self._control.pending(self._shard.number, checkpoints.mark.place.generation):
            log.info("carrying out a %s", command.action, extra=self._shard.about)
            present = Present(Replay(self.engine, checkpoints.mark), checkpoints.mark, checkpoints.mark.sequence, False)
            if engine := carry_out(self._cluster, self._control, command, checkpoints, self._config, present):
                self.engine = checkpoints.configured(engine, self._config.engine)
        return self.engine is not before

    def _warn(self, fault: str) -> None:
        log.warning("%s", fault, extra=self._shard.about)
