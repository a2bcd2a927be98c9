"""All that a report needs of a stretch of a model's outputs. A live model's tallies go to a topic, and add up."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

from driftchain.service.engine.output import Output
from driftchain.service.monitoring.dates import seconds_of
from driftchain.service.monitoring.monitor import Outlook
from driftchain.service.report import periods
from driftchain.streams.state.snapshots import seal, unseal

Message = dict[str, Any]

STREAMS_SENT = 500  # the busiest
# At first every feature's effect changes, because the model is still learning it.
_LEARNING_EVENTS = 2000


class Saved(TypedDict):
    periods: periods.Saved
    messages: list[Message]  # alarms and recoveries
    open_alarms: list[Message] | None  # None from a shard that does not speak for its model
    importance: list[Message]


class Tally:
    def __init__(self) -> None:
        self.periods, self.size = periods.Periods(), 0  # events, labels and messages
        self.messages: list[Message] = []
        self.open_alarms: list[Message] = []
        self.importance: list[Message] = []
        self._shifts: list[Message] | None = None

    def see(self, output: Output, outlook: Outlook) -> None:
        for answered in output.answered:
            self.periods.see_events(answered)
            self.size += len(answered.items)
        for scored in output.scored:
            self.periods.see_labels(scored)
            self.size += len(scored.labels)
        self.see_messages(output.drift, outlook)
        # The shifts move on when no step closes, too.
        if output.answered and outlook.feature_shift is not self._shifts and self._shifts is not None:
            last = output.answered[-1]
            self._see_shifts(outlook.feature_shift, last.times.item(-1), last.first + len(last.items))
        self._shifts = outlook.feature_shift

    def see_messages(self, drift: Sequence[Message], outlook: Outlook) -> None:
        self.size, self.open_alarms = self.size + len(drift), outlook.open_alarms
        for message in drift:
            if message["kind"] == "step":
                self._see_step(message)
            else:
                self.messages.append(message)

    def take(self, speaks: bool = True) -> bytes:
        """All that was seen since the last call."""
        saved = self.periods.state(STREAMS_SENT)
        alarms = self.open_alarms if speaks else None
        sealed = seal(Saved(periods=saved, messages=self.messages, open_alarms=alarms, importance=self.importance))
        self.periods, self.messages, self.size = periods.Periods(), [], 0
        return sealed

    def add(self, sealed: bytes, since: float = -math.inf) -> None:
        """The next that `take` gave, from this event time on. Raises Damaged."""
        saved = unseal(sealed, Saved)
        self.periods.add(saved["periods"], since)
        if saved["open_alarms"] is None:
            return
        # One may have been raised before the first tally that is read, or have come back with a rollback.
        raised = [*self.open_alarms, *saved["messages"]]
        self.messages += [*saved["messages"], *(each for each in saved["open_alarms"] if each not in raised)]
        self.open_alarms, self.importance = saved["open_alarms"], saved["importance"] or self.importance

    def episodes(self, since: float = -math.inf) -> list[Message]:
        """Each alarm with its recovery as `end`, which is None if it is open, and empty if the state was replaced."""
        episodes, latest = [], dict[int, Message]()
        for message in self.messages:
            if message["kind"] == "alarm":
                latest[message["episode"]] = message | {"end": None if message in self.open_alarms else {}}
                episodes.append(latest[message["episode"]])
            elif episode := latest.pop(message["episode"], None):
                episode["end"] = message
        return [
            each for each in episodes if each["end"] is None or not seconds_of((each["end"] or each)["time"]) < since
        ]

    def _see_step(self, step: Message) -> None:
        self.importance, now = step["importance"], seconds_of(step["time"])
        self._see_shifts(step["feature_shift"], now, step["events"])
        self._shifts = step["feature_shift"]
        if (covers := step["covers"]) and covers["middle_event"] > _LEARNING_EVENTS:
            effects = {each["feature"]: each["change"] for each in step["effect_change"]}
            self.periods.see_sizes("effects", now - (covers["age_seconds"] or 0), covers["middle_event"], effects)

    def _see_shifts(self, ranking: Sequence[Message], now: float, events: int) -> None:
        if sizes := {each["feature"]: each["shift"] for each in ranking if each["stands_out"]}:
            self.periods.see_sizes("shifts", now, events - 1, sizes)
