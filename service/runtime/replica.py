"""One process of the service: a member of the replicas' group, with an owner standing by for every model."""

import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from driftchain.service.config import ModelConfig
from driftchain.service.runtime.logs import Complaints
from driftchain.service.runtime.owner import BROKER_RETRY_SECONDS, Owner
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError, overdue_task
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.ownership import Ownership
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.spans import parse_duration

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 10.0
STUCK_SECONDS = 600.0
# A handover leaves a new replica with nothing for a moment.
STANDBY_NOTICE_SECONDS = 5.0


class Replica:
    def __init__(self, settings: KafkaSettings, models: Mapping[str, ModelConfig], scratch: Path | None = None) -> None:
        self._settings = settings
        self._name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self.owners = {name: Owner(settings, self._name, name, config, scratch) for name, config in models.items()}
        self._stopping = threading.Event()
        self._joined = self._ever_joined = False
        self._refusal: str | None = None
        self._complaints = Complaints(log)
        self._thread = threading.Thread(target=self._stay_in_group, name="group", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Let each owner commit and leave a snapshot, then leave the group. Cutting either short loses nothing."""
        patience = 3 if self._joined else 1
        self._stopping.set()
        self._give_up(self.owners, HANDOVER_SECONDS)
        self._thread.join(patience)

    def fault(self) -> str | None:
        """Why going on is pointless: Kafka refuses this replica, or every model needs an operator."""
        faults = {name: owner.fault for name, owner in self.owners.items()}
        if all(faults.values()):
            return "; ".join(f"model {name}: {fault}" for name, fault in faults.items())
        return self._refusal

    def unhealthy(self) -> str | None:
        """What only a restart would mend. Kafka's absence is not that: every try already has new clients."""
        if task := overdue_task():
            return f"the Kafka client is stuck trying to {task}"
        if self._thread.ident and not self._thread.is_alive() and not self._stopping.is_set():
            return "this replica has stopped taking part in its group"
        for name, owner in self.owners.items():
            if owner.status.phase != "standby" and time.monotonic() - owner.active_at > STUCK_SECONDS:
                return f"the worker of the model {name} is stuck"
        return None

    def unready(self) -> str | None:
        if not self._joined or self._stopping.is_set():
            return "not a member of the replicas' group"
        phases = {name: owner.status.phase for name, owner in self.owners.items()}
        return ", ".join(f"{name} is {at}" for name, at in phases.items() if at in ("waiting", "restoring")) or None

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
        with closing(Cluster(self._settings)) as cluster:
            for name in self.owners:
                create_own_topics(cluster, name)
        # No heartbeats go out while a model is being handed over.
        patience = min(HANDOVER_SECONDS, parse_duration(self._settings.session_timeout) / 3)
        ownership = Ownership(
            self._settings, self._name, self.owners, self._take, lambda names: self._give_up(names, patience)
        )
        busy_at = time.monotonic()
        try:
            while not self._stopping.is_set():
                ownership.poll()
                if not self._joined and ownership.joined:
                    self._joined = self._ever_joined = True
                    self._complaints.end()
                    log.info("joined the group", extra={"replica": self._name})
                if not ownership.joined or any(owner.status.phase != "standby" for owner in self.owners.values()):
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > STANDBY_NOTICE_SECONDS:
                    log.info("standing by: another replica owns each model; use --model or --prefix for a separate one")
                    busy_at = math.inf
        finally:
            self._joined = False
            self._give_up(self.owners, HANDOVER_SECONDS if self._stopping.is_set() else patience)
            ownership.close()

    def _take(self, names: Iterable[str]) -> None:
        for name in names:
            if not self._stopping.is_set():
                self.owners[name].take()

    def _give_up(self, names: Iterable[str], patience: float) -> None:
        owners, deadline = [self.owners[name] for name in names], time.monotonic() + patience
        for owner in owners:
            owner.give_up()
        for owner in owners:
            owner.wait_until_stopped(deadline - time.monotonic())
