"""What a running service knows about itself. A shard's process writes it, and sends copies to the replica."""

import copy
import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from driftchain.streams.kafka.settings import Shard

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

Phase = Literal["standby", "waiting", "restoring", "running"]
PHASES: tuple[Phase, ...] = ("standby", "waiting", "restoring", "running")
_BUCKET_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0)
_ADDED = "counts", "rejects", "skips", "errors", "alarms", "latency", "commits", "restores", "solves"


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

    def __add__(self, other: Durations) -> Durations:
        both = Durations()
        both.counts, both.total = self.counts + other.counts, self.total + other.total
        return both


class ModelStatus:
    """A shard or a model on this replica. Counters cover its committed work, so a handover counts nothing twice."""

    def __init__(self, name: str, number: int = 0) -> None:
        self.name, self.shard = name, Shard(name, number)
        self.lock, self.changed = threading.Lock(), threading.Event()
        self.order = 0  # the number of the one that is being obeyed
        self.fault: str | None = None  # what the operator must mend
        self.is_excused = False  # it can do nothing until another replica or the operator has
        self.overdue: str | None = None  # what its Kafka client is stuck on
        self.active_at, self.has_caught_up = time.monotonic(), False
        self.sequence, self.current_at = 0, 0.0  # of its engine's last entry; and when that was known to be the last
        self.shards: dict[str, int] = {}  # of a model: how many it has, and how many are owned and followed here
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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("lock", "changed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock(), changed=threading.Event())

    def copy(self) -> ModelStatus:
        with self.lock:
            own = copy.copy(self)
            for name in _ADDED:
                setattr(own, name, copy.deepcopy(getattr(self, name)))
        return own

    def obeying(self, order: int, is_owner: bool) -> None:
        if not is_owner:
            self.enter("standby")
        self.is_excused &= order == self.order
        self.order, self.active_at = order, time.monotonic()
        self.changed.set()

    def stands_at(self, sequence: int, current_at: float, has_caught_up: bool = False) -> None:
        """Call between transactions."""
        with self.lock:
            is_news = (sequence, has_caught_up) != (self.sequence, self.has_caught_up)
            self.current_at = current_at if sequence != self.sequence else max(current_at, self.current_at)
            self.is_excused = False
            self.sequence, self.has_caught_up, self.active_at, self.fault = (
                sequence,
                has_caught_up,
                time.monotonic(),
                None,
            )
        if is_news:
            self.changed.set()

    def stop_following(self) -> None:
        self.has_caught_up = False
        self.changed.set()

    def enter(self, phase: Phase) -> None:
        """`standby`: another replica's model. `waiting`: ours, but the broker, a topic or a schema is not there."""
        with self._changing(phase != self.phase):
            self.phase = phase
            if phase == "standby":
                self.fault = None
                self.lag, self.gauges, self.open_alarms, self.feature_shift = {}, {}, [], []
                self.input_faults, self.expected = [], None
                self.latest_step = self.last_commit_time = self.snapshot_bytes = None

    def restored(self, engine: Engine, seconds: float) -> None:
        """The engine is ready, whether new or rebuilt from its snapshot and journal."""
        with self._changing():
            self.phase = "running"
            self.restores.observe(seconds)
            self._read(engine)

    def committed(
        self,
        engine: Engine,
        *,
        seconds: float,
        drift: Sequence[Mapping[str, Any]] = (),
        reject_codes: Iterable[str] = (),
        latencies: ArrayLike = (),
    ) -> None:
        """A transaction went through. `latencies` are the seconds from each input record's timestamp to now."""
        with self._changing():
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

    def failed(self, kind: str, fault: str | None = None) -> None:
        """`kind` labels a metric, so it comes from a small fixed set: `transaction`, `restore`, `gap` and the like."""
        with self._changing():
            self.errors[kind] += 1
            self.fault = fault or self.fault

    @contextmanager
    def _changing(self, is_news: bool = True) -> Iterator[None]:
        with self.lock:
            yield
        if is_news:
            self.changed.set()

    def _read(self, engine: Engine) -> None:
        self._engine_counts = dict(engine.counts)
        self.gauges, self.event_time = engine.gauges_of_model(), engine.now.time
        self.latest_step, self.open_alarms, self.input_faults, self.expected, self.feature_shift = engine.outlook


def combined(shards: Sequence[ModelStatus]) -> ModelStatus:
    """A model's status on this replica. Only its first shard has the figures that are about the whole."""
    whole, phases = copy.copy(shards[0]), [shard.phase for shard in shards]
    for name in _ADDED:
        setattr(whole, name, reduce(add, (getattr(shard, name) for shard in shards)))
    whole.phase = next((phase for phase in PHASES[1:] if phase in phases), "standby")
    whole.lag = {topic: sum(each.lag.get(topic, 0) for each in shards) for shard in shards for topic in shard.lag}
    whole.last_commit_time = max(filter(None, (shard.last_commit_time for shard in shards)), default=None)
    whole.snapshot_bytes = max(filter(None, (shard.snapshot_bytes for shard in shards)), default=None)
    following = sum(shard.has_caught_up for shard in shards)
    whole.shards = {"all": len(shards), "running": phases.count("running"), "following": following}
    return whole
