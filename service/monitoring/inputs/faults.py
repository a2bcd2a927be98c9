"""Decides which faults of the input are worth an alarm, and gathers those that began together into one."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypedDict

from driftchain.service.monitoring.alarms import Finding, Message, Moment
from driftchain.service.monitoring.inputs import routines
from driftchain.service.monitoring.inputs.routines import DAY

MANY_STREAMS = 3  # with the same fault make it the model's
MOST_ALARMS, NAMES_LISTED = 50, 10
TOGETHER = 500  # events between two faults' beginnings
# A fault that outlasts both is taken as normal. Events with no time must outlast the last.
LASTING_SECONDS, LASTING_EVENTS, LASTING_UNTIMED = 30 * DAY, 10_000, 1_000_000


class Fault(NamedTuple):
    test: str
    stream: str | None
    field: str | None
    since: Moment
    weight: float = 1.0
    details: Message | None = None
    vagueness: float = 0.0  # of its beginning, in seconds
    seen: Moment | None = None  # when it last showed, if that can be before now
    least_weight: float = 0.0  # for an alarm, of it and those that come with it

    @property
    def name(self) -> str:
        """The test's, unless the details know better."""
        return str((self.details or {}).get("fault", self.test))

    @property
    def key(self) -> str:
        return repr(self[:3])


class Watch(Protocol):
    """Tests for some kinds of fault. It gives each a handle of its own choice."""

    name: str

    def faults(self) -> dict[Any, Fault]: ...

    def ended(self, handle: Any) -> Moment | None:
        """When a fault that has gone was last seen, if that was some time ago."""

    def accept(self, handle: Any) -> None:
        """Take the present state for the usual."""

    def toughen(self, handle: Any) -> None:
        """This one is over and no routine explains it, so ask for more evidence for a while."""


class Known(TypedDict):
    watch: str
    handle: list[int]
    since: float
    is_routine: bool
    subject: str | None  # once it is part of an episode
    test: str
    stream: str | None
    field: str | None


class Raised(TypedDict):
    stream: str | None
    watch: str
    since: int  # a serial


class Saved(TypedDict):
    known: dict[str, Known]
    raised: dict[str, Raised]
    routines: routines.Saved


class Faults:
    def __init__(self, saved: Saved | None = None) -> None:
        self._known, self._raised = (dict(saved["known"]), dict(saved["raised"])) if saved else ({}, {})
        self._routines = routines.Routines(saved["routines"] if saved else None)

    def state(self) -> Saved:
        return {"known": self._known, "raised": self._raised, "routines": self._routines.state()}

    @property
    def open(self) -> list[Known]:
        return [known for known in self._known.values() if known["subject"]]

    def review(self, watch: Watch, item: int, now: Moment, is_retiring: bool = False) -> list[Finding]:
        """`is_retiring` if faults may have gone only because their streams or columns have."""
        findings, faults = [], {fault.key: (handle, fault) for handle, fault in watch.faults().items()}

        def found(subject: str, outcome: str | None, change: Moment, evidence: Message) -> None:
            stream = self._raised[subject]["stream"]
            findings.append(Finding(item, now, watch.name, subject, stream, outcome, change, evidence))

        for key in [key for key, known in self._known.items() if known["watch"] == watch.name and key not in faults]:
            if is_retiring:
                self._forget(key, "silent", now, found)
                continue
            known = self._known[key]
            until = watch.ended(handle := tuple(known["handle"])) or now
            self._routines.note(key, known["since"], until.time)
            if not known["is_routine"]:
                watch.toughen(handle)
            self._forget(key, "restored", until, found)
        news = []
        for key, (handle, fault) in faults.items():
            known = self._known.setdefault(key, _known(watch, handle, fault))
            known["test"] = fault.name
            known["is_routine"] = self._routines.explain(key, known["since"], (fault.seen or now).time, fault.vagueness)
            if _has_lasted(fault.since, now):
                watch.accept(handle)
                watch.toughen(handle)
                self._forget(key, "settled", now, found)
            elif not (known["subject"] or known["is_routine"]):
                known["subject"] = self._episode_of(watch, fault)
                news += [] if known["subject"] else [fault]
        # Labels that find no event have also stopped joining, which is no second fault.
        if any(known["test"] == "stray_labels" for known in self.open):
            news = [fault for fault in news if fault.test != "no_labels"]
        for stream, together in _gathered(news, self.open):
            if len(self._raised) < MOST_ALARMS:
                since = min((each.since for each in together), key=lambda moment: moment.serial)
                subject = f"{together[0].key} {now.serial}"
                self._raised[subject] = Raised(stream=stream, watch=watch.name, since=since.serial)
                for fault in together:
                    self._known[fault.key]["subject"] = subject
                found(subject, None, since, _evidence(together, now.serial - since.serial))
        return findings

    def _forget(
        self, key: str, outcome: str, until: Moment, found: Callable[[str, str, Moment, Message], None]
    ) -> None:
        subject = self._known.pop(key)["subject"]
        if subject and all(known["subject"] != subject for known in self._known.values()):
            found(subject, outcome, until, {"events": until.serial - self._raised[subject]["since"]})
            del self._raised[subject]

    def _episode_of(self, watch: Watch, fault: Fault) -> str | None:
        """One that is open, and of which this is a part that took longer to show."""
        alike = {
            known["subject"] for known in self.open if (known["test"], known["field"]) == (fault.name, fault.field)
        }
        for subject, raised in self._raised.items():
            is_of_many = raised["stream"] is None and subject in alike
            is_together = abs(raised["since"] - fault.since.serial) <= TOGETHER and raised["watch"] == watch.name
            if (is_of_many and fault.field is not None) or (
                is_together and (is_of_many or raised["stream"] == fault.stream)
            ):
                return subject
        return None


def _known(watch: Watch, handle: Any, fault: Fault) -> Known:
    return {
        "watch": watch.name,
        "handle": list(handle),
        "since": fault.since.time,
        "is_routine": False,
        "subject": None,
        "test": fault.test,
        "stream": fault.stream,
        "field": fault.field,
    }


def _has_lasted(since: Moment, now: Moment) -> bool:
    events = now.serial - since.serial
    if now.time != now.time or since.time != since.time:
        return events >= LASTING_UNTIMED
    return events >= LASTING_EVENTS and now.time - since.time >= LASTING_SECONDS


def _gathered(faults: list[Fault], open: list[Known]) -> Iterable[tuple[str | None, list[Fault]]]:
    """Those that make an alarm together, the weightiest first, with the stream that it is about."""
    groups: list[tuple[str | None, list[Fault]]] = []
    streams = Counter((fault.name, fault.field) for fault in faults)
    # Streams fall silent one by one for reasons of their own, but a field seldom fails so.
    streams.update((known["test"], known["field"]) for known in open if known["field"] is not None)
    for fault in sorted(faults, key=lambda fault: -fault.weight):
        stream = None if streams[fault.name, fault.field] >= MANY_STREAMS else fault.stream
        if group := next((own for where, own in groups if where == stream and _are_one(own[0], fault)), None):
            group.append(fault)
        else:
            groups.append((stream, [fault]))
    return [(stream, own) for stream, own in groups if _weight(own) >= own[0].least_weight]


def _are_one(first: Fault, second: Fault) -> bool:
    is_alike = (first.name, first.field) == (second.name, second.field)
    return is_alike or abs(first.since.serial - second.since.serial) <= TOGETHER


def _weight(faults: list[Fault]) -> float:
    return min(sum({fault.field or fault.stream: fault.weight for fault in faults}.values()), 1.0)


def _evidence(faults: list[Fault], events: int) -> Message:
    first = faults[0]
    evidence: Message = {"test": first.name, "events": events, "weight": round(_weight(faults), 4)}
    if streams := list(dict.fromkeys(fault.stream for fault in faults if fault.stream is not None)):
        evidence["streams"] = streams[:NAMES_LISTED]
    if first.field is None:
        return evidence | (first.details or {})
    fields = {
        each.field: {"field": each.field, "fault": each.name, "weight": round(each.weight, 4), **(each.details or {})}
        for each in faults
    }
    return evidence | {"field": first.field, "fields": list(fields.values())[:NAMES_LISTED]}
