"""Decides when each event is learned, so that no class runs ahead of the others.

If frauds are known after a day and good payments after twelve, learning labels as they come shows the model eleven
days of nothing but fraud. So the lessons of all classes are given the same distribution of ages. The *deciding*
classes are learned as their labels come. The others are *paced*: an event belongs to one of a few strata, and its
lesson falls due when it reaches that stratum's quantile of the deciding classes' delays. `plans.py` says which decide.
"""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown
from driftchain.service.engine.feedback import delays, plans
from driftchain.service.engine.feedback.delays import CORRECTIONS, LABELS, MOST_CLASSES
from driftchain.service.engine.feedback.mix import Mix, mix_of
from driftchain.service.engine.feedback.plans import COMMON, FEWEST_LABELS, Plan
from driftchain.service.engine.waiting.ledger import STRATA

# While the strata wait for a longer delay, the deciding labels crowd in. So ages grow by only this share of the time.
SLOWING = 0.05
HASTY = 1.3  # ages that should be so many times longer are worth learning the events again for
# The lessons that a lone class held back come in a rush. The answer stays the classes' shares for so many of them.
FIRST_LESSONS = 4096
PATIENCE = 8  # how many deciding labels may fail to come before guessing pauses
UNKNOWN_DELAY = 0.25  # of the wait, for history whose labels do not say when they came
# While the table of delays has this share of such labels, it fades by half in so many others.
MADE_UP_SHARE, MADE_UP_HALF_LIFE = 0.1, 8
_STRATA_SHARES, _NEARLY_ALL = (np.arange(STRATA) + 0.5) / STRATA, np.full(STRATA, 0.95)
PUBLISHED = {"median": 0.5, "p90": 0.9, "p99": 0.99}

_PACE = [
    ("events", "i8"),  # that have waited, ever
    ("labels", "i8"),  # that have joined, without the corrections
    ("reach", "i8"),  # about so many events up to the newest that has a label
    ("lessons", "i8"),
    ("quiet", "i8"),  # events since the last deciding label
    ("heard_at", "f8"),  # its time
    ("patience", "f8"),  # in events, and the next in seconds: how long lessons go on falling due without one
    ("grace", "f8"),
    ("crowd", "f8"),  # deciding labels in excess of those that the events since make room for
    ("largest_crowd", "f8"),  # fading
    ("room_per_event", "f8"),
    ("rush", "i8"),  # events in a row at which most strata had a lesson due
    ("horizon", "f8"),  # the time by which lessons fall due
    ("likely_delay", "f8"),  # for a label of loaded history that does not say when it came
    ("made_up", "f8"),  # such labels in the table of delays, fading
    ("observed", "i8"),  # the others, since the last review
    ("answers_shares", "i8"),  # 1 while the ensemble knows too little
]


class Saved(TypedDict):
    delays: delays.Saved
    pace: dict[str, Any]  # a value for each part of _PACE
    planner: plans.Saved
    ages: Floats  # by stratum
    lessons: Floats  # fading: first lessons by class, then a row for each class that a lesson replaced
    lessons_then: Floats  # the same, at the last review


class Pacing:
    def __init__(self, most_classes: int, unknown_delay: float, has_default: bool, saved: Saved | None = None) -> None:
        """`has_default` under `unlabelled_as`."""
        room = min(max(most_classes, saved["lessons"].shape[1] if saved else 0), MOST_CLASSES)
        self._has_default = has_default
        self.delays = delays.Delays(room, saved["delays"] if saved else None)
        self._record = np.zeros(1, _PACE)
        self.pace: Any = self._record[0]
        for name, value in (saved["pace"] if saved else {"likely_delay": unknown_delay * has_default}).items():
            self.pace[name] = value
        self._planner = plans.Planner(self.delays, has_default, saved["planner"] if saved else None)
        self.ages = saved["ages"].copy() if saved else np.full(STRATA, math.inf)
        self._lessons = grown(saved["lessons"].copy() if saved else np.zeros((1, 0)), room + 1, room)
        self._lessons_then = saved["lessons_then"] if saved else np.zeros((1, 0))
        self._published: list[tuple[int, dict[str, float]]] | None = None
        self._wanted_ages = self.ages.copy()
        self._follow_plan()

    def state(self, classes: int) -> Saved:
        return {
            "delays": self.delays.state(classes),
            "pace": {name: self.pace[name].item() for name, _ in _PACE},
            "planner": self._planner.state(),
            "ages": self.ages,
            "lessons": self._lessons[: classes + 1, :classes],
            "lessons_then": self._lessons_then,
        }

    @property
    def plan(self) -> Plan:
        return self._planner.plan

    @property
    def arrays(self) -> tuple[Any, ...]:
        """For the join's loop."""
        return self.ages, self._record, self.is_paced, self._is_deciding, self.delays.arrivals, self._lessons

    def published(self) -> list[tuple[int, dict[str, float]]]:
        """The delays of each class that has had labels lately."""
        if self._published is None:
            shares, classes, self._published = np.array([*PUBLISHED.values()]), np.arange(len(self.delays.labels)), []
            for label in classes[self.delays.labels >= 0.5].tolist():
                seconds = self.delays.quantiles(classes == label, shares).round(1).tolist()
                self._published.append((label, dict(zip(PUBLISHED, seconds, strict=True))))
        return self._published

    def review(self, now: float, first_time: float, classes: int, default: int) -> None:
        """`default` is the class of `unlabelled_as`, or -1."""
        classes, shares = min(classes, len(self.is_paced)), self.delays.shares
        common = default if self._has_default else int(shares.argmax()) if len(shares) > 1 else -1
        common = self.plan.slow if self.plan.kind == "guess" else common
        elapsed = now - self.delays.now
        is_made_up = self.pace["made_up"] > MADE_UP_SHARE * self.delays.labels.sum()
        events = int(self.pace["events"])
        # Labels that come all at once bring no events to weigh them against.
        observed = min(self.pace["observed"], self.delays.shares.sum() * (events - self.delays.events))
        most_kept, self.pace["observed"] = 0.5 ** (is_made_up * observed / MADE_UP_HALF_LIFE), 0
        new, expected, kept = self.delays.take_arrivals(now, first_time, events, classes, common, most_kept)
        self.pace["made_up"] *= kept
        self._planner.see_flow(new, expected)
        then = self._lessons_then
        self._lessons[: then.shape[0], : then.shape[1]] -= (1 - kept) * then
        self.pace["largest_crowd"] *= kept
        was, ages = self.plan, self.ages.copy()
        self.choose(default)
        if self.plan == was and np.isfinite(ages + self.ages).all() and self.plan.kind != "plain":
            self.ages[:] = np.minimum(self.ages, ages + SLOWING * max(elapsed, 0))

    @property
    def is_hasty(self) -> bool:
        """Whether the delays have proved much longer than those that the lessons so far were paced by."""
        return bool(self.plan.kind in ("guess", "hold") and self._wanted_ages.sum() > HASTY * self.ages.sum())

    @property
    def is_calm(self) -> bool:
        """Whether labels come as expected and for most events, so that no other plan is likely to be needed soon."""
        is_covered = 2 * self.pace["labels"] >= self.pace["events"]
        return bool(self.plan.kind == "plain" and not self.mix and is_covered and not self._planner.are_labels_scarce)

    def catch_up(self) -> None:
        self.ages[:] = self._wanted_ages

    def choose(self, default: int) -> None:
        table, pace, was = self.delays, self.pace, self.plan
        self._lessons_then = self._lessons[: len(table.shares) + 1, : len(table.shares)].copy()
        deciding, is_crowded = self._planner.choose(
            default, pace["labels"] / max(pace["reach"], 1), pace["largest_crowd"]
        )
        (kind, slow, paces_all), share = self.plan, float(table.shares @ deciding)
        if kind != was.kind:
            pace["crowd"] = pace["largest_crowd"] = 0
        is_rush = pace["answers_shares"] and kind == "guess" and pace["lessons"] < FIRST_LESSONS
        pace["answers_shares"] = kind == "lone" or is_rush
        awaited = CORRECTIONS if kind == "hold" and slow < 0 else LABELS
        self._wanted_ages = table.quantiles(deciding, _NEARLY_ALL if paces_all else _STRATA_SHARES, awaited)
        self.catch_up()
        pace["grace"] = self.ages[0] if is_crowded and self.ages[0] < math.inf else 0
        pace["room_per_event"] = 2 * share
        pace["patience"] = PATIENCE / min(share, COMMON[1]) if kind == "guess" and share else math.inf
        if table.labels @ deciding >= FEWEST_LABELS:
            pace["likely_delay"] = table.quantiles(deciding, _STRATA_SHARES)[STRATA // 2]
        self._follow_plan()

    def start_lessons_over(self, labels: Ints, now: float) -> None:
        """As if these were all the lessons so far."""
        self._lessons[:] = 0
        self._lessons[0] = np.bincount(labels, minlength=len(self.is_paced))
        self._lessons_then, self.pace["lessons"] = self._lessons[:1, :0], len(labels)
        self.pace["horizon"], self.pace["quiet"], self.pace["answers_shares"] = now, 0, self.plan.kind == "lone"
        self._follow_plan()

    def renumber_classes(self, sources: Ints) -> None:
        """`sources` holds each class's earlier number, or -1."""
        is_kept, room = sources >= 0, len(self.is_paced)
        self.delays.renumber_classes(sources)
        lessons = self._lessons[np.ix_(np.append(0, sources + 1), sources)] * np.outer(np.append(1, is_kept), is_kept)
        self._lessons_then, self._lessons = lessons, grown(lessons.copy(), room + 1, room)
        self._planner.renumber_classes(sources)
        self._follow_plan()

    def _follow_plan(self) -> None:
        kind, slow, paces_all = self.plan
        is_slow: Mask = np.arange(self._lessons.shape[1]) == slow
        self._is_deciding = is_slow == (kind == "hold")
        # A label that confirms what would be guessed is late already. Only `unlabelled_as` can come at any age.
        self.is_paced = ~is_slow & (paces_all or kind == "hold") | is_slow & self._has_default
        shares, is_guessed = self.delays.shares, is_slow[: len(self.delays.shares)]
        shares = np.where(is_guessed, max(1 - float(shares @ ~is_guessed), 0), shares)
        self.mix: Mix | None = mix_of(self._lessons_then, shares if self.pace["answers_shares"] else None)
        self._published = None
