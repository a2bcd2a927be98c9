"""Makes episodes of what the tests find: one alarm, and later one recovery, however many tests saw the change."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypedDict

from driftchain.service.monitoring.dates import iso
from driftchain.service.monitoring.wording import summary_of

Message = dict[str, Any]

# An episode's subject. One that is about the input has its own.
ANSWERS = "answers"
_SUDDEN = "cusum", "chain_cusum", "ranking"
# Every message has these, so that a program can read them without asking which test it was.
_ALWAYS: dict[str, Message] = {
    "alarm": {"labels": 0, "accuracy": None, "accuracy_before": None, "log_loss_before": None},
    "recovered": {"labels": 0, "log_loss_before": None},
}


class Moment(NamedTuple):
    """By the clock of the events."""

    time: float
    serial: int


class Finding(NamedTuple):
    """A test says that a trouble has begun or, with an outcome, that it is over."""

    item: int
    now: Moment
    witness: str
    subject: str
    stream: str | None
    outcome: str | None
    change: Moment  # the first event that was in trouble, or the first that was no longer
    evidence: Message
    newest: int = 0  # the serial of the event whose label settled the matter


class Episode(TypedDict):
    subject: str
    alarm: Message
    witnesses: list[str]  # that still see it


class Saved(TypedDict):
    open: list[Episode]
    count: int
    unsent: list[Message]  # recoveries that wait for the step to close
    surprise: list[
        int
    ]  # at the model's last sudden change: the events so far, and the serial of the one that showed it
    told_until: int  # a serial: the answers before it belong to past episodes of the model


class Alarms:
    def __init__(self, saved: Saved | None = None) -> None:
        self._open = {(each["subject"], each["alarm"]["stream"]): each for each in (saved["open"] if saved else [])}
        self.count, self._told_until = (saved["count"], saved["told_until"]) if saved else (0, 0)
        self.surprise = saved["surprise"] if saved else [0, 0]
        self._unsent = list(saved["unsent"]) if saved else []

    def state(self) -> Saved:
        return {
            "open": list(self._open.values()),
            "count": self.count,
            "told_until": self._told_until,
            "unsent": self._unsent,
            "surprise": self.surprise,
        }

    @property
    def open(self) -> list[Message]:
        return [episode["alarm"] for episode in self._open.values()]

    def take_unsent(self, step: int, time: float) -> list[Message]:
        unsent, self._unsent = self._unsent, []
        return [each | {"step": step, "time": iso(time)} for each in unsent]

    def tell(self, findings: list[Finding], step: int) -> list[Message]:
        in_order = sorted(findings, key=lambda finding: finding.item)
        return [
            told for each in in_order if (told := self._end(each, step) if each.outcome else self._begin(each, step))
        ]

    def _begin(self, finding: Finding, step: int) -> Message | None:
        if episode := self._open.get(key := (finding.subject, finding.stream)):
            episode["witnesses"].append(finding.witness)
            return None
        # One test may get its labels weeks after another.
        if key == (ANSWERS, None) and finding.newest < self._told_until:
            return None
        self.count += 1
        if key == (ANSWERS, None) and finding.evidence["test"] in _SUDDEN:
            self.surprise = [finding.now.serial, finding.newest]
        alarm = _message("alarm", finding, self.count, step, "since")
        self._open[key] = {"subject": finding.subject, "alarm": alarm, "witnesses": [finding.witness]}
        return alarm

    def _end(self, finding: Finding, step: int) -> Message | None:
        episode = self._open.get(key := (finding.subject, finding.stream))
        if not episode or finding.witness not in episode["witnesses"]:
            return None
        episode["witnesses"].remove(finding.witness)
        if episode["witnesses"]:
            return None
        del self._open[key]
        if key == (ANSWERS, None):
            self._told_until = finding.change.serial
        return _message("recovered", finding, episode["alarm"]["episode"], step, "until")


def ends_of_replaced(before: Iterable[Message], after: Collection[Message], step: int, now: Moment) -> list[Message]:
    """A recovery for each alarm that was open `before` some state was replaced, and is not open `after`."""
    return [
        _message("recovered", _replaced(alarm, now), alarm["episode"], step, "until")
        for alarm in before
        if alarm not in after
    ]


def _replaced(alarm: Message, now: Moment) -> Finding:
    return Finding(0, now, "", alarm["about"], alarm["stream"], "replaced", now, {})


def _message(kind: str, finding: Finding, episode: int, step: int, edge: str) -> Message:
    change = {edge: iso(finding.change.time), f"{edge}_event": finding.change.serial}
    message = {
        "kind": kind,
        "scope": "model" if finding.stream is None else "stream",
        "stream": finding.stream,
        "about": ANSWERS if finding.subject == ANSWERS else "input",
        "episode": episode,
        "step": step,
        "time": iso(finding.now.time),
        "events": finding.now.serial,
        **({"outcome": finding.outcome} if finding.outcome else {}),
        "evidence": change | _ALWAYS[kind] | finding.evidence,
    }
    return message | {"summary": summary_of(message)}
