"""Seeded input of every kind, and the audit of what a model made of it."""

import json
import random
from collections import Counter, deque
from typing import Any

from driftchain.service.engine.shards.dividing import added
from driftchain.service.runtime.recovery import recover
from driftchain.streams.kafka.control import Control
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog
from driftchain.streams.state.shelf import Shelf
from tests.harness.deployment import Deployment
from tests.harness.real_parts import wait_for

# About 70 days. A later label is never sent, since its event's wait of 90 days might have ended.
LONGEST_DELAY_EVENTS = 200_000


class Traffic:
    """Events with and without their label; late, repeated and corrected labels; arrays; records that are no JSON."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self._late: deque[dict[str, Any]] = deque()
        self._slow: list[dict[str, Any]] = []  # these come in any order, and ever later, so their events lie in pages
        self.events = self.labels = self.broken = 0

    def take(self, records: int) -> list[Any]:
        return [self._record() for _ in range(records)]

    def _record(self) -> Any:
        draw = self._random.random()
        if draw < 0.01:
            self.broken += 1
            return b'{"id": '
        if draw < 0.03:
            return [self._event() for _ in range(5)]
        if draw > 0.96 and len(self._slow) > 100:
            label = self._slow.pop(self._random.randrange(len(self._slow)))
            if self.events - label["id"] > LONGEST_DELAY_EVENTS:
                return self._event()
            self.labels += 1
            return [label | {"label": 1 - label["label"]}, label] if draw > 0.998 else label
        if draw < 0.5 and len(self._late) > 30:
            self.labels += 1
            label = self._late.popleft()
            return [label, label] if draw < 0.05 else label
        return self._event()

    def _event(self) -> dict[str, Any]:
        number, stream = self.events, self._random.randrange(6)
        self.events += 1
        x, y, noise = (self._random.gauss(0, 1) for _ in range(3))
        colour = self._random.choice(["red", "green", None])
        # The rule reverses now and then, so that there are alarms to repeat or lose.
        label = int((x + y * (colour == "red") + 0.3 * noise > 0) == (number // 5000 % 2 == 0))
        event = {"id": number, "stream": f"s{stream}", "time": 1_800_000_000 + 30 * number}
        event["features"] = {"x": round(x, 4), "y": round(y, 4), "colour": colour}
        if self._random.random() < 0.5:
            (self._late if number % 4 else self._slow).append({"id": number, "label": label})
            return event
        self.labels += 1
        return event | {"label": label}


def answers(deployment: Deployment, model: str = "m") -> list[dict[str, Any]]:
    records = deployment.read("predictions", model)
    return [answer for record in records for answer in (record if isinstance(record, list) else [record])]


def stored_engines(deployment: Deployment, model: str = "m") -> list[Any]:
    shards = range(Control(deployment.cluster, model).layout().shards)
    logs = [StateLog(deployment.cluster, Shard(model, number)) for number in shards]
    return [
        recover(log.read(fenced=False), Shelf(archive=log.waiting), log.waiting, print).replay.engine for log in logs
    ]


def audit(deployment: Deployment, traffic: Traffic, model: str = "m", is_rolled_back: bool = False) -> None:
    """Every event was answered once, every broken record rejected once, and every label learned once."""
    deployment.await_answers(model)
    if deployment.settings.models[model].shards > 1:
        wait_for(
            lambda: not any(each.gauges()["waiting_labels"] for each in stored_engines(deployment, model)),
            "the shards to pass on their labels",
            30,
            every=0.5,
        )
    answered = Counter(answer["id"] for answer in answers(deployment, model))
    assert answered == Counter(range(traffic.events)), (
        f"{traffic.events - len(answered)} events are unanswered and {answered.total() - len(answered)} answered again"
    )
    rejects = [(reject["partition"], reject["offset"]) for reject in deployment.read("rejected", model)]
    assert len(rejects) == len(set(rejects)) == traffic.broken, f"{len(rejects)} rejects for {traffic.broken} records"

    engines = stored_engines(deployment, model)
    counts = added(*(engine.own_counts for engine in engines))
    if not is_rolled_back:
        assert (counts["events"], counts["labels_learned"]) == (traffic.events, traffic.labels), counts
    waiting = [sum(engine.gauges()[name] for engine in engines) for name in ("waiting_events", "waiting_labels")]
    assert waiting == [traffic.events - traffic.labels - counts["events_expired"], 0], "a label has not found its event"
    steps = [message["step"] for message in deployment.read("drift", model) if message["kind"] == "step"]
    assert is_rolled_back or steps == list(range(engines[0].step)), "a step message is missing or repeated"


def audit_independently(deployment: Deployment, model: str = "m") -> None:
    """The input topic against the outputs, as librdkafka reads them."""
    events, broken = Counter(), Counter()
    for place, value in deployment.read_with_kcat(deployment.input(model)):
        try:
            events.update(record["id"] for record in _elements(value) if "features" in record)
        except ValueError:
            broken[place] += 1
    predictions, rejected = (
        [each for _, value in deployment.read_with_kcat(topic) for each in _elements(value)]
        for topic in (deployment.settings.kafka.topic(model, kind) for kind in ("predictions", "rejected"))
    )
    for what, due, given in (
        ("answers", events, Counter(answer["id"] for answer in predictions)),
        ("rejects", broken, Counter((reject["partition"], reject["offset"]) for reject in rejected)),
    ):
        assert due == given, f"{(due - given).total()} {what} are lost and {(given - due).total()} repeated"


def _elements(value: bytes) -> list[dict[str, Any]]:
    return record if isinstance(record := json.loads(value), list) else [record]


def largest_difference(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> float:
    """Between the probabilities of two runs, which must agree in all else."""
    assert len(ours) == len(theirs), f"{len(ours)} answers against {len(theirs)}"
    largest = 0.0
    for one, other in zip(ours, theirs, strict=True):
        assert all(one[field] == other[field] for field in ("id", "stream", "time", "step")), (one, other)
        assert one["probabilities"].keys() == other["probabilities"].keys(), (one, other)
        largest = max([largest, *(abs(p - other["probabilities"][name]) for name, p in one["probabilities"].items())])
        assert one["prediction"] == other["prediction"], (one, other)
    return largest
