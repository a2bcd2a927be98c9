"""`driftchain serve`: run the configured models on Kafka until told to stop."""

import gc
import logging
import signal
import sys
import time

from threadpoolctl import threadpool_limits

from driftchain.service.config import Settings
from driftchain.service.logs import configure_logging
from driftchain.service.metrics_server import MetricsServer
from driftchain.service.replica import Replica
from driftchain.streams.errors import UserError

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    for name, model in settings.models.items():
        if not model.topics:
            raise UserError(f"the model {name} has no topic to read; give --topic, or list its topics in the config")
    configure_logging(settings.log_level, settings.log_format)
    _tune_interpreter()
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))

    replica = Replica(settings.kafka, settings.models)
    statuses = [owner.status for owner in replica.owners.values()]
    with MetricsServer(
        statuses, settings.metrics_host, settings.metrics_port, healthy=replica.unhealthy, ready=replica.unready
    ) as metrics:
        log.info("starting", extra={"models": list(settings.models), "metrics_port": metrics.port})
        replica.start()
        while not (fault := replica.fault()) and not signals:
            time.sleep(0.1)
        log.info("stopping")
        replica.stop()
    if fault:
        raise UserError(fault)


def _tune_interpreter() -> None:
    # The matrices are small, and BLAS's idle threads spin.
    threadpool_limits(1)
    # A commit is dozens of short turns of the client's thread, each of which waits for any other busy model.
    sys.setswitchinterval(0.001)
    # A full collection would walk every imported module in the middle of a batch.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
