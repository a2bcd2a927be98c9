"""The process of one shard on a replica. It owns the shard, follows it or rests, as the replica orders."""

import logging
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, NamedTuple

from driftchain.service.api.copies import Copies
from driftchain.service.config import Settings
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.follower import Follower
from driftchain.service.runtime.logs import Complaints
from driftchain.service.runtime.owner import NotYet, Owner
from driftchain.service.runtime.replay import Replaced, Replay
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError, overdue_task
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.state.scratch import own_folder
from driftchain.streams.state.snapshots import Mark

log = logging.getLogger(__name__)

BROKER_RETRY_SECONDS, FOLLOW_RETRY_SECONDS, FAULT_RETRY_SECONDS = 0.5, 2.0, 15.0
FOLLOW_WAIT_SECONDS = 0.1
# Every handover has a moment in which the group names no owner.
CONFIRMATION_SECONDS = 10.0
# The replica hears of the status at most and at least this often.
SOONEST_REPORT, LATEST_REPORT = 0.02, 0.5

Role = Literal["own", "follow", "rest"]


class Order(NamedTuple):
    number: int
    role: Role
    is_followed: bool  # by another replica, if this one owns the shard or is giving it up


class Host:
    def __init__(
        self, settings: Settings, replica: str, shard: Shard, orders: Connection, copies: socket.socket | None
    ) -> None:
        self._settings, self._replica, self._shard, self._orders = settings, replica, shard, orders
        self._config, self._status = settings.models[shard.model], ModelStatus(*shard)
        self._copies = Copies(copies) if copies else None
        self._order, self._change = Order(0, "rest", False), threading.Condition()
        self._complaints = Complaints(log, **shard.about)
        self._held = ExitStack()  # the cluster and the folder
        self._folder: Path | None = None
        self._cluster: Cluster | None = None
        self._follower: Follower | None = None

    def run(self) -> None:
        # A terminal or a service manager signals every process, but only the replica knows when to stop.
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, signal.SIG_IGN)
        for task in self._listen, self._report:
            threading.Thread(target=task, daemon=True).start()
        if self._copies:
            self._copies.give_way()
        while True:
            order = self._order
            self._status.obeying(order.number, order.role == "own")
            if order.role == "rest":
                self._rest()
            pause = None if order.role == "rest" else self._attempt(order)
            with self._change:
                self._change.wait_for(lambda: self._order is not order, pause)  # noqa: B023

    def _listen(self) -> None:
        try:
            while True:
                order = self._orders.recv()
                with self._change:
                    self._order = order
                    self._change.notify_all()
        finally:  # the replica has ended or been killed
            os._exit(0)

    def _report(self) -> None:
        while True:
            self._status.changed.wait(LATEST_REPORT)
            self._status.changed.clear()
            self._status.overdue = overdue_task()
            try:
                self._orders.send(self._status.copy())
            except OSError:
                return
            time.sleep(SOONEST_REPORT)

    def _rest(self) -> None:
        self._drop_follower()
        self._held.close()
        self._cluster = None
        if self._copies:
            self._copies.withdraw()

    def _attempt(self, order: Order) -> float:
        """Work until the order changes or something fails. Returns how long to pause."""
        try:
            return self._own(self._connect()) if order.role == "own" else self._follow(self._connect(), order)
        except NotYet as reason:
            self._status.is_excused = True
            self._status.enter("waiting")
            self._complaints.inform(str(reason))
            return BROKER_RETRY_SECONDS / 2
        except Exception as error:  # a fault in one shard must not stop the others
            self._drop_follower()
            if self._cluster:
                self._cluster.close()
            return self._owner_failed(error) if order.role == "own" else self._follower_failed(error)

    def _connect(self) -> Cluster:
        if not self._cluster:
            self._cluster = self._held.enter_context(closing(Cluster(self._settings.kafka)))
            name = self._settings.kafka.model_id(self._shard)
            self._folder = self._held.enter_context(own_folder(self._settings.scratch, name))
        return self._cluster

    def _own(self, cluster: Cluster) -> float:
        started = time.perf_counter()
        with Owner(cluster, self._config, self._status, self._settings.scratch, self._folder) as owner:
            if not self._await_confirmation(cluster):
                return 0
            try:
                is_open = owner.open(self._follower)
            finally:
                self._drop_follower()
            if not is_open:
                return 0
            owner.serve(self._goes_on, started)
            checkpoints = owner.checkpoints
            checkpoints.hand_over(owner.engine, self._order.is_followed)
            log.info("handed over", extra=self._shard.about)
            if self._order.role == "follow":
                replay = Replay(owner.engine, checkpoints.mark, checkpoints.tally)
                self._follower = Follower.of_former_owner(cluster, self._shard, checkpoints.log, replay)
        return 0

    def _goes_on(self, engine: Engine, mark: Mark, is_connected: bool) -> bool:
        self._status.stands_at(mark.sequence, time.time() if is_connected else mark.time)
        if is_connected:
            self._complaints.end()
        if self._copies:
            self._copies.renew(engine, mark, self._status.current_at)
        return self._order.role == "own"

    def _await_confirmation(self, cluster: Cluster) -> bool:
        """Ask the group afresh before fencing. A replica that was frozen may still believe that it is the owner."""
        kafka, deadline = self._settings.kafka, time.monotonic() + CONFIRMATION_SECONDS
        while self._order.role == "own":
            members = cluster.members(kafka.replica_group) or []
            if any(
                each.client_id == self._replica and kafka.topic(self._shard, "state") in each.assigned
                for each in members
            ):
                return True
            if time.monotonic() > deadline:
                self._complaints.warn("waiting for the group to confirm that this replica owns the model")
                break
            time.sleep(0.05)
        return False

    def _follow(self, cluster: Cluster, order: Order) -> float:
        self._follower = self._follower or Follower.restored(cluster, self._shard, self._folder, self._complaints.warn)
        if not (follower := self._follower):
            self._status.is_excused = True
            return BROKER_RETRY_SECONDS
        has_said = False
        while self._order is order:
            follower.advance(FOLLOW_WAIT_SECONDS)
            engine, mark = follower.replay.engine, follower.replay.mark
            self._status.stands_at(mark.sequence, follower.current_at, follower.has_caught_up)
            if self._copies:
                self._copies.renew(engine, mark, follower.current_at)
            if follower.has_caught_up and not has_said:
                has_said = True
                self._complaints.end()
                log.info("following", extra=self._shard.about | {"events": mark.events})
        return 0

    def _drop_follower(self) -> None:
        follower, self._follower = self._follower, None
        if follower:
            follower.close()
        self._status.stop_following()

    def _owner_failed(self, error: Exception) -> float:
        self._status.enter("waiting")
        if isinstance(error, BrokerError):
            self._status.failed("transaction")
            self._complaints.warn(f"starting over from the last commit: {error}")
            return BROKER_RETRY_SECONDS
        if isinstance(error, UserError):
            log.error("%s", error, extra=self._shard.about)
            self._status.failed("restore", str(error))
        else:
            log.error("the worker failed and will start over", exc_info=error, extra=self._shard.about)
            self._status.failed("internal")
        return FAULT_RETRY_SECONDS

    def _follower_failed(self, error: Exception) -> float:
        if isinstance(error, Replaced):
            return 0
        is_expected = isinstance(error, BrokerError | UserError)
        self._complaints.warn(f"cannot follow, and will start over: {error}", traceback=not is_expected)
        self._status.is_excused = not isinstance(error, BrokerError)
        self._status.failed("follow")
        return BROKER_RETRY_SECONDS if isinstance(error, BrokerError) else FOLLOW_RETRY_SECONDS
