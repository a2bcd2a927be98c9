"""`driftchain serve`: run the configured models on Kafka until told to stop."""

import gc
import logging
import math
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np
from threadpoolctl import threadpool_limits

from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.config import ModelConfig, Settings
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.shards import stray_labels
from driftchain.service.report.tally import Tally
from driftchain.service.runtime.logs import configure_logging
from driftchain.service.runtime.metrics_server import MetricsServer
from driftchain.service.runtime.replica import Replica
from driftchain.service.survey.in_passing import FirstRows
from driftchain.streams.batch import batch_of
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import Cell, Event
from driftchain.streams.state.letters import Keys

log = logging.getLogger(__name__)

MOST_OPEN_FILES = 65_536


def run(settings: Settings) -> None:
    for name, model in settings.models.items():
        if not model.topics:
            raise UserError(f"the model {name} has no topic to read; give --topic, or list its topics in the config")
    configure_logging(settings.log_level, settings.log_format)
    # Until there is something to hand over, a signal just ends the process.
    _on_stop_signal(lambda _: sys.exit(0))
    replica = Replica(settings)
    with ExitStack() as stack:
        host, port = settings.metrics_host, settings.metrics_port
        metrics = MetricsServer(replica.statuses, host, port, healthy=replica.unhealthy, ready=replica.unready)
        about, api = {"models": list(settings.models), "metrics_port": stack.enter_context(metrics).port}, None
        if settings.api_port is not None:
            from driftchain.service.api.server import ApiServer

            api = ApiServer(settings, list(replica.shards.values()), metrics.registry)
            about["api_port"] = api.port
        log.info("starting", extra=about)
        announce_compiling(log.info)
        _warm_up()
        _tune_interpreter()
        signals: list[int] = []
        _on_stop_signal(signals.append)
        replica.start()
        stack.callback(replica.end_processes)
        if api:
            stack.enter_context(api)
        while not (fault := replica.fault()) and not signals:
            time.sleep(0.05)
        log.info("stopping")
        replica.stop()
    if fault:
        raise fault


def _on_stop_signal(act: Callable[[int], None]) -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda received, _: act(received))


def _warm_up() -> None:
    """Load or compile the numerics now, and not in the middle of a failover."""
    # Wide data, many classes and large steps each have code of their own.
    for columns, classes, step in (2, 2, 64), (45, 3, 300):
        events = []
        for n in range(2 * step + 64):
            features: dict[str, Cell] = {f"x{column}": math.sin(n * (column + 1.5)) for column in range(columns)}
            events.append(
                Event(n, f"s{n % 2}", float(n), features | {"kind": "ab"[n % 2], "note": f"item {n}"}, n % 7 % classes)
            )
        engine = Engine(EngineConfig.model_validate({"step": step}))
        Tally().see(engine.process(batch := batch_of(events)), engine.outlook)
        engine.predict(batch[:1])
    stray_labels.with_events_here(
        engine.join, stray_labels.offered_again(engine.join, Keys(*np.ones((2, 1), np.int64)))
    )
    (rows := FirstRows()).add(batch[:64])
    rows.warnings(ModelConfig.model_validate({}), "", TopicConfig.model_validate({}), [])


def _tune_interpreter() -> None:
    # The matrices are small, and BLAS's idle threads spin.
    threadpool_limits(1)
    # A commit is dozens of short turns of the client's thread, each of which waits for a busy worker.
    sys.setswitchinterval(0.001)
    # A file stays open for each page of waiting events, as far as this limit allows.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))
    # A full collection would walk every imported module in the middle of a batch.
    gc.freeze()
