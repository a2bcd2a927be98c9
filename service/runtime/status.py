"""What a running service knows about itself. A worker writes it; the metrics server reads it from another thread."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

Phase = Literal["standby", "waiting", "restoring", "running"]
PHASES: tuple[Phase, ...] = ("standby", "waiting", "restoring", "running")
_BUCKET_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0)


class Durations:
    """A histogram that takes a whole batch of observations in one call."""

    bounds = _BUCKET_SECONDS

    def __init__(self) -> None:
        self.counts = np.zeros(len(self.bounds) + 1, np.int64)
        self.total = 0.0

    def observe(self, seconds: ArrayLike) -> None:
        # A producer's clock can be ahead of ours.
        values = np.maximum(np.atleast_1d(np.asarray(seconds, np.float64)), 0.0)
        self.counts += np.bincount(np.searchsorted(self.bounds, values), minlength=len(self.counts))
        self.total += float(values.sum())


class ModelStatus:
    """One model on this replica. Counters cover this process's committed work, so a handover counts nothing twice."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.Lock()
        self.phase: Phase = "standby"
        self.counts: Counter[str] = Counter()
        self.rejects: Counter[str] = Counter()
        self.skips: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.alarms: Counter[str] = Counter()
        self.latency, self.commits, self.restores, self.solves = Durations(), Durations(), Durations(), Durations()
        self.lag: dict[str, int] = {}
        self.gauges: dict[str, float] = {}
        self.latest_step: dict[str, Any] | None = None
        self.open_alarms: list[dict[str, Any]] = []
        self.input_faults: list[tuple[str, str | None, str | None]] = []  # each one's test, stream and field
        self.expected: dict[str, Any] | None = None
        self.event_time = math.nan
        self.feature_shift: list[dict[str, Any]] = []
        self.last_commit_time: float | None = None
        self.snapshot_bytes: int | None = None
        self._engine_counts: dict[str, int] = {}

    def enter(self, phase: Phase) -> None:
        """`standby`: another replica's model. `waiting`: ours, but the broker, a topic or a schema is not there."""
        with self.lock:
            self.phase = phase
            if phase == "standby":
                self.lag, self.gauges, self.open_alarms, self.feature_shift = {}, {}, [], []
                self.input_faults, self.expected = [], None
                self.latest_step = self.last_commit_time = self.snapshot_bytes = None

    def restored(self, engine: "Engine", seconds: float) -> None:
        """The engine is ready, whether new or rebuilt from its snapshot and journal."""
        with self.lock:
            self.phase = "running"
            self.restores.observe(seconds)
            self._read(engine)

    def committed(
        self,
        engine: "Engine",
        *,
        seconds: float,
        drift: Sequence[Mapping[str, Any]] = (),
        reject_codes: Iterable[str] = (),
        latencies: ArrayLike = (),
    ) -> None:
        """A transaction went through. `latencies` are the seconds from each input record's timestamp to now."""
        with self.lock:
            self.counts.update({name: n - self._engine_counts.get(name, 0) for name, n in engine.counts.items()})
            self.rejects.update(reject_codes)
            self.commits.observe(seconds)
            self.latency.observe(latencies)
            self.last_commit_time = time.time()
            steps = [message for message in drift if message["kind"] == "step"]
            self.counts["steps"] += len(steps)
            self.counts["twin_admissions"] += sum(step["twin_admissions"] for step in steps)
            self.solves.observe([step["solve_seconds"] for step in steps if step["solve_seconds"] is not None])
            self.alarms.update(message["scope"] for message in drift if message["kind"] == "alarm")
            self._read(engine)

    def skipped(self, records_by_kind: Mapping[str, int]) -> None:
        with self.lock:
            self.skips.update(records_by_kind)

    def snapshot_written(self, size: int) -> None:
        with self.lock:
            self.snapshot_bytes = size
            self.counts["snapshots"] += 1

    def set_lag(self, records_by_topic: Mapping[str, int]) -> None:
        with self.lock:
            self.lag = dict(records_by_topic)

    def failed(self, kind: str) -> None:
        """`kind` labels a metric, so it comes from a small fixed set: `transaction`, `restore`, `gap` and the like."""
        with self.lock:
            self.errors[kind] += 1

    def _read(self, engine: "Engine") -> None:
        self._engine_counts = dict(engine.counts)
        self.gauges = engine.gauges()
        self.latest_step = engine.monitor.latest_step
        self.open_alarms = engine.monitor.open_alarms
        self.input_faults = [
            (each["test"], each["stream"], each["field"]) for each in engine.monitor.inputs.faults.open
        ]
        self.expected, self.event_time = engine.monitor.expected, engine.now.time
        self.feature_shift = engine.monitor.feature_shift
