"""Runs one model, on a thread of its own, for as long as the group gives it to this replica."""

import logging
import threading
import time
from contextlib import closing
from pathlib import Path

from driftchain.service.config import ModelConfig
from driftchain.service.runtime.backfill import LabelsFirst
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.formats import Formats
from driftchain.service.runtime.logs import Complaints
from driftchain.service.runtime.status import ModelStatus
from driftchain.service.runtime.worker import Worker
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.consumer import Consumer
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.state.scratch import own_folder

log = logging.getLogger(__name__)

READ_WAIT_SECONDS = 0.25
BROKER_RETRY_SECONDS = 0.5
FAULT_RETRY_SECONDS = 15.0
# Every handover has a moment in which the group names no owner.
CONFIRMATION_SECONDS = 10.0


class Owner:
    def __init__(
        self, settings: KafkaSettings, replica: str, name: str, config: ModelConfig, scratch: Path | None = None
    ) -> None:
        self._settings, self._replica, self._name, self._config = settings, replica, name, config
        self._scratch = scratch
        self.status = ModelStatus(name)
        self.fault: str | None = None  # what the operator must mend
        self.active_at = time.monotonic()
        self._change = threading.Condition()
        self._assigned = self._working = False
        self._complaints = Complaints(log, model=name)
        threading.Thread(target=self._run, name=f"model {name}", daemon=True).start()

    def take(self) -> None:
        with self._change:
            if not self._working:
                self.status.enter("restoring")
            self._assigned = self._working = True
            self.active_at = time.monotonic()
            self._change.notify_all()

    def give_up(self) -> None:
        with self._change:
            self._assigned = False
            self._change.notify_all()

    def wait_until_stopped(self, seconds: float) -> None:
        with self._change:
            self._change.wait_for(lambda: not self._working, seconds)

    def _run(self) -> None:
        while True:
            with self._change:
                while not self._assigned:
                    self._working, self.fault = False, None
                    self.status.enter("standby")
                    self._change.notify_all()
                    self._change.wait()
            self.active_at = time.monotonic()
            pause = self._attempt()
            with self._change:
                self._change.wait_for(lambda: not self._assigned, pause)

    def _attempt(self) -> float:
        """Serve until the model is taken away or something fails. Returns how long to pause."""
        try:
            with closing(Cluster(self._settings)) as cluster:
                if self._await_confirmation(cluster):
                    self._serve(cluster)
            return 0
        except BrokerError as error:
            self._note_failure("transaction")
            self._complaints.warn(f"starting over from the last commit: {error}")
            return BROKER_RETRY_SECONDS
        except UserError as error:
            self._note_failure("restore")
            log.error("%s", error, extra={"model": self._name})
            self.fault = str(error)
        except Exception:  # a fault in one model must not stop the others
            self._note_failure("internal")
            log.exception("the worker failed and will start over", extra={"model": self._name})
        return FAULT_RETRY_SECONDS

    def _await_confirmation(self, cluster: Cluster) -> bool:
        """Ask the group afresh before fencing. A replica that was frozen may still believe that it is the owner."""
        topic, deadline = self._settings.topic(self._name, "state"), time.monotonic() + CONFIRMATION_SECONDS
        while self._assigned:
            members = cluster.members(self._settings.replica_group) or []
            if any(member.client_id == self._replica and topic in member.assigned for member in members):
                return True
            if time.monotonic() > deadline:
                self._complaints.warn("waiting for the group to confirm that this replica owns the model")
                break
            time.sleep(0.1)
        return False

    def _serve(self, cluster: Cluster) -> None:
        config, status, about = self._config, self.status, {"model": self._name}
        status.enter("restoring")
        log.info("restoring", extra=about)
        started = time.perf_counter()
        with (
            own_folder(self._scratch, self._settings.model_id(self._name)) as folder,
            closing(Checkpoints(cluster, status, folder)) as checkpoints,
        ):
            engine = checkpoints.restore(config.engine)
            formats = Formats(self._name, config, self._settings)
            positions, precedence = checkpoints.mark.positions, LabelsFirst(config, engine, formats.registry)
            with closing(Consumer(cluster, config.topics, positions, config.start, precedence)) as consumer:
                seconds = round(time.perf_counter() - started, 3)
                status.restored(engine, seconds)
                log.info("serving", extra=about | {"events": engine.counts["events"], "restore_seconds": seconds})
                worker = Worker(self._name, config, engine, status, consumer, checkpoints, formats)
                checkpoints.meanwhile = worker.read_ahead
                while self._assigned:
                    worker.cycle(READ_WAIT_SECONDS)
                    self.active_at, self.fault = time.monotonic(), None
                    self._complaints.end()
            checkpoints.hand_over(engine)
        log.info("handed over", extra=about)

    def _note_failure(self, kind: str) -> None:
        self.status.enter("waiting")
        self.status.failed(kind)
