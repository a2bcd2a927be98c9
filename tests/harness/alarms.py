"""A generated fleet with a known drift, and the alarms that driftchain and River's ADWIN raise on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from river import drift, linear_model, preprocessing

from driftchain.service.cli.fleet import EVENTS_AN_HOUR, FEATURES, START, Drift, Fleet
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.replay.batches import replay
from driftchain.streams.batch import batch_of
from driftchain.streams.event import Event

STREAMS = 24


class Alarm(NamedTuple):
    label: int  # how many labels had been seen
    stream: str | None


def fleet_events(drifts: list[Drift], count: int, seed: int, streams: int = STREAMS) -> Iterator[Event]:
    fleet = Fleet(drifts, streams, seed)
    for first in range(0, count, 10_000):
        yield from fleet.events(np.arange(first, min(first + 10_000, count)))


def drift_messages(events: Iterable[Event], config: EngineConfig | None = None) -> Iterator[dict]:
    remaining = iter(events)
    batches = map(batch_of, iter(lambda: list(islice(remaining, 4096)), []))
    for _, output in replay(Engine(config or EngineConfig()), batches):
        yield from output.drift


def driftchain_alarms(events: Iterable[Event]) -> list[Alarm]:
    alarms = [message for message in drift_messages(events) if message["kind"] == "alarm"]
    seconds = [np.datetime64(alarm["time"][:-1], "ms").astype(float) / 1000 - START for alarm in alarms]
    return [
        Alarm(round(after * EVENTS_AN_HOUR / 3600) + 1, alarm["stream"])
        for after, alarm in zip(seconds, alarms, strict=True)
    ]


def adwin_alarms(
    events: Iterable[Event], per_stream: bool, clock: int = 32, regression: type = linear_model.LogisticRegression
) -> list[Alarm]:
    """As in River's own adaptive trees, a detection counts only if the error rose."""
    learners = defaultdict(lambda: preprocessing.StandardScaler() | regression())
    detectors = defaultdict(lambda: drift.ADWIN(clock=clock))
    alarms = []
    for seen, event in enumerate(events, 1):
        key = event.stream if per_stream else None
        learner, detector = learners[key], detectors[key]
        before = detector.estimation
        detector.update(int(learner.predict_one(event.features) != event.label))
        learner.learn_one(event.features, event.label)
        if detector.drift_detected and detector.estimation > before:
            alarms.append(Alarm(seen, key))
    return alarms


DETECTORS = {
    "driftchain": driftchain_alarms,
    "ADWIN pooled": lambda events: adwin_alarms(events, per_stream=False),
    "ADWIN per stream": lambda events: adwin_alarms(events, per_stream=True),
}


def change_point(seed: int) -> int:
    """After 10,000 to 14,000 labels, anywhere within a step."""
    return int(np.random.default_rng([seed, 1]).integers(10_000, 14_000))


def alarms_after(change: Drift, horizon: int, seed: int, detectors: dict) -> Iterator[tuple[str, list[Alarm]]]:
    """Each detector's alarms from the change on, counted from there."""
    at = change_point(seed)
    events = list(fleet_events([change], at + horizon, seed))
    for name, detect in detectors.items():
        yield name, [Alarm(label - at, stream) for label, stream in detect(events) if label > at]


def change_hour(seed: int) -> float:
    return change_point(seed) / EVENTS_AN_HOUR


def is_ranked_first(kind: str, ranking: str, seed: int) -> bool:
    """Whether the feature that changed leads this list of the first whole step after the change."""
    change = Drift(kind, change_hour(seed), 0.5, feature=seed % len(FEATURES))
    events = fleet_events([change], change_point(seed) + 3 * EVENTS_AN_HOUR, seed)
    steps = [message for message in drift_messages(events) if message["kind"] == "step"]
    return [each["feature"] for each in steps[int(np.ceil(change.hour))][ranking][:1]] == [FEATURES[change.feature]]
