"""The main process of `serve`: a member of the replicas' group, with a process standing by for every shard."""

import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import closing

from driftchain.service.config import Settings
from driftchain.service.runtime.host import BROKER_RETRY_SECONDS, Role
from driftchain.service.runtime.logs import Complaints
from driftchain.service.runtime.shard_process import ShardProcess
from driftchain.service.runtime.status import ModelStatus, combined
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.assignment import Duties, Offer
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError, overdue_task
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.ownership import Ownership
from driftchain.streams.spans import parse_duration

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 10.0
STUCK_SECONDS = 600.0
# A handover leaves a new replica with nothing for a moment.
STANDBY_NOTICE_SECONDS = 5.0


class Replica:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        # By their state topics, as the group knows them.
        self.shards = {
            settings.kafka.topic(shard, "state"): ShardProcess(settings, self._name, shard)
            for model in settings.models
            for shard in settings.shards_of(model)
        }
        # No heartbeats go out while a shard is being handed over.
        self._patience = min(HANDOVER_SECONDS, parse_duration(settings.kafka.session_timeout) / 3)
        self._stopping = threading.Event()
        self._joined = self._ever_joined = False
        self._refusal: str | None = None
        self._complaints = Complaints(log)
        self._thread = threading.Thread(target=self._stay_in_group, name="group", daemon=True)

    def start(self) -> None:
        for process in self.shards.values():
            process.start()
        for process in self.shards.values():
            process.listen()
        self._thread.start()

    def stop(self) -> None:
        """Let each owner commit and hand over, then leave the group. Cutting either short loses nothing."""
        patience = 3 if self._joined else 1
        self._stopping.set()
        self._give_up(HANDOVER_SECONDS)
        self._thread.join(patience)

    def end_processes(self) -> None:
        for process in self.shards.values():
            process.end()

    def statuses(self) -> list[ModelStatus]:
        """One for each model."""
        return [combined([each.status for each in self._of(model)]) for model in self._settings.models]

    def fault(self) -> Exception | None:
        """Why going on is pointless: Kafka refuses this replica, every model needs an operator, or a process died."""
        for process in self.shards.values():
            if process.ending:
                return ChildProcessError(f"the process of the model {process.shard} {process.ending}; is memory short?")
        faults = {process.shard: process.status.fault for process in self.shards.values()}
        if all(faults.values()):
            return UserError("; ".join(f"model {shard}: {fault}" for shard, fault in faults.items()))
        return UserError(self._refusal) if self._refusal else None

    def unhealthy(self) -> str | None:
        """What only a restart would mend. Kafka's absence is not that: every try already has new clients."""
        if task := overdue_task() or next(filter(None, (each.status.overdue for each in self.shards.values())), None):
            return f"the Kafka client is stuck trying to {task}"
        if self._thread.ident and not self._thread.is_alive() and not self._stopping.is_set():
            return "this replica has stopped taking part in its group"
        for process in self.shards.values():
            if (
                process.order.role != "rest"
                and time.monotonic() - max(process.status.active_at, process.told_at) > STUCK_SECONDS
            ):
                return f"the worker of the model {process.shard} is stuck"
        return None

    def unready(self) -> str | None:
        if not self._joined or self._stopping.is_set():
            return "not a member of the replicas' group"
        states = {process.shard: process.unready for process in self.shards.values()}
        return ", ".join(f"{shard} is {state}" for shard, state in states.items() if state) or None

    def _of(self, model: str) -> Iterable[ShardProcess]:
        return (process for process in self.shards.values() if process.shard.model == model)

    def _stay_in_group(self) -> None:
        while not self._stopping.is_set():
            try:
                self._be_a_member()
            except Exception as error:
                if isinstance(error, UserError) and not self._ever_joined:
                    self._refusal = str(error)
                    return
                unexpected = not isinstance(error, BrokerError | UserError)
                self._complaints.warn(f"waiting for Kafka: {error}", traceback=unexpected)
                self._stopping.wait(BROKER_RETRY_SECONDS)

    def _be_a_member(self) -> None:
        with closing(Cluster(self._settings.kafka)) as cluster:
            for process in self.shards.values():
                create_own_topics(cluster, process.shard)
        ownership = Ownership(
            self._settings.kafka, self._name, self._offer, self._settle, lambda: self._give_up(self._patience)
        )
        busy_at = time.monotonic()
        try:
            while not self._stopping.is_set():
                ownership.poll()
                if not self._joined and ownership.joined:
                    self._joined = self._ever_joined = True
                    self._complaints.end()
                    log.info("joined the group", extra={"replica": self._name})
                if not ownership.joined or any(process.order.role == "own" for process in self.shards.values()):
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > STANDBY_NOTICE_SECONDS:
                    log.info("standing by: another replica owns each model; use --model or --prefix for a separate one")
                    busy_at = math.inf
        finally:
            self._joined = False
            self._give_up(HANDOVER_SECONDS if self._stopping.is_set() else self._patience)
            ownership.close()

    def _offer(self) -> Offer:
        wanted = {topic: self._settings.models[each.shard.model].standbys for topic, each in self.shards.items()}
        follows = [topic for topic, process in self.shards.items() if process.order.role == "follow"]
        return Offer(
            {topic: 1 if standbys is None else standbys for topic, standbys in wanted.items()},
            needs=[
                topic for topic, standbys in wanted.items() if standbys is None and self._settings.api_port is not None
            ],
            follows=follows,
            has_caught_up=[topic for topic in follows if self.shards[topic].status.has_caught_up],
        )

    def _settle(self, duties: Duties) -> None:
        if not self._stopping.is_set():
            for topic, process in self.shards.items():
                role: Role = "own" if topic in duties.owns else "follow" if topic in duties.follows else "rest"
                process.tell(role, topic in duties.followed)
            self._await_handovers(self._patience)

    def _give_up(self, patience: float) -> None:
        """Owners go on as followers, so that their copies still score while Kafka is away."""
        for process in self.shards.values():
            if process.order.role == "own":
                process.tell("follow")
        self._await_handovers(patience)

    def _await_handovers(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        for process in self.shards.values():
            process.wait_until_given_up(deadline)
