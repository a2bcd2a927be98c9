"""Decides when each event is learned, so that no class runs ahead of the others.

If frauds are known after a day and good payments after twelve, learning labels as they come shows the model eleven
days of nothing but fraud. So the lessons of all classes are given the same distribution of ages. The *deciding*
classes are learned as their labels come. The others are *paced*: an event belongs to one of a few strata, and its
lesson falls due when it reaches that stratum's quantile of the deciding classes' delays.

- GUESS: one class is slow, or has no messages, and nearly every event without a label is of it. A lesson that falls
  due with no label is of that class. If a label then says otherwise it is learned too, and `mix.py` allows for that.
- HOLD: a class is slow, but silence says too little. It decides, and the faster labels are held back.
- LONE: all labels so far are of one class, and most events have none. They are held until another class shows what
  the rest are. Meanwhile the answer is that class's share of the events.
- PLAIN: the classes take about as long, and each label is learned as it comes.
"""

import math
from typing import Any, Literal, NamedTuple, TypedDict, cast

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown
from driftchain.service.engine.feedback import delays
from driftchain.service.engine.feedback.delays import CORRECTIONS, LABELS, MOST_CLASSES
from driftchain.service.engine.feedback.mix import Mix, mix_of
from driftchain.service.engine.waiting.ledger import STRATA

# Each pair is what it takes to begin, and to go on. A class is slow if its label is the later with this chance,
LATER = 0.56, 0.53
EVIDENCE = 7.0, 3.0  # if the logarithm of the likelihood ratio for that is so large,
LONGER = 1.25, 1.15  # and if its mean delay is so many times the others'.
COVERAGE = 0.85, 0.75  # the share of events that must get a label in the end, for a guess
# Above this share of the events the deciding classes are paced too, or too many would first be guessed wrongly.
COMMON = 0.15, 0.1
OFTEN_CORRECTED = 0.2, 0.1  # the share of a class's labels that were another class first
# So they are if their labels come in files: this many at once, and this share of all that are on their way.
FEWEST_IN_A_CROWD, CROWD = 24, (0.4, 0.25)
# While the strata wait for a longer delay, the deciding labels crowd in. So ages grow by only this share of the time.
SLOWING = 0.1
HASTY = 1.3  # ages that should be so many times longer are worth learning the events again for
LEAST_GUESSED_SHARE, STEADY_SHARE = 0.4, 0.7
FEWEST_LABELS = 8
PATIENCE = 8  # how many deciding labels may fail to come before guessing pauses
STALLED, SCARCE = 0.25, 0.6  # of the labels that were to be expected: of one class, and in all
UNKNOWN_DELAY = 0.25  # of the wait, for history whose labels do not say when they came
# While the table of delays has this share of such labels, it fades by half in so many others.
MADE_UP_SHARE, MADE_UP_HALF_LIFE = 0.1, 8
_STRATA_SHARES, _NEARLY_ALL = (np.arange(STRATA) + 0.5) / STRATA, np.full(STRATA, 0.95)
PUBLISHED = {"median": 0.5, "p90": 0.9, "p99": 0.99}

_PACE = [
    ("events", "i8"),  # that have waited, ever
    ("labels", "i8"),  # that have joined, without the corrections
    ("reach", "i8"),  # the entries up to the newest that has a label
    ("lessons", "i8"),
    ("quiet", "i8"),  # events since the last deciding label
    ("heard_at", "f8"),  # its time
    ("patience", "f8"),  # in events, and the next in seconds: how long lessons go on falling due without one
    ("grace", "f8"),
    ("crowd", "f8"),  # deciding labels in excess of those that the events since make room for
    ("largest_crowd", "f8"),  # fading
    ("room_per_event", "f8"),
    ("horizon", "f8"),  # the time by which lessons fall due
    ("likely_delay", "f8"),  # for a label of loaded history that does not say when it came
    ("made_up", "f8"),  # such labels in the table of delays, fading
    ("observed", "i8"),  # the others, since the last review
]


class Plan(NamedTuple):
    kind: Literal["plain", "lone", "guess", "hold"]
    slow: int = -1  # a class; under `unlabelled_as` it may not have a number yet
    paces_all: bool = False


class Saved(TypedDict):
    delays: delays.Saved
    pace: dict[str, Any]  # a value for each part of _PACE
    plan: list[Any]
    ages: Floats  # by stratum
    lessons: Floats  # fading: first lessons by class, then a row for each class that a lesson replaced
    lessons_then: Floats  # the same, at the last review
    full_shares: Floats  # by class, when nearly all events were last seen to get a label
    flow: Floats  # by class, of late: the labels that came, and that were expected
    stalls: int  # reviews in a row at which the commonest class's labels had all but stopped


class Pacing:
    def __init__(self, most_classes: int, unknown_delay: float, has_default: bool, saved: Saved | None = None) -> None:
        """`has_default` under `unlabelled_as`."""
        room = min(max(most_classes, saved["lessons"].shape[1] if saved else 0), MOST_CLASSES)
        self._unknown_delay, self._has_default = unknown_delay, has_default
        self.delays = delays.Delays(room, saved["delays"] if saved else None)
        self._record = np.zeros(1, _PACE)
        self.pace: Any = self._record[0]
        for name, value in (saved["pace"] if saved else {"likely_delay": unknown_delay * has_default}).items():
            self.pace[name] = value
        self.plan = Plan(*saved["plan"]) if saved else Plan("guess" if has_default else "plain")
        self.ages = saved["ages"].copy() if saved else np.full(STRATA, math.inf)
        self._lessons = grown(saved["lessons"].copy() if saved else np.zeros((1, 0)), room + 1, room)
        self._lessons_then = saved["lessons_then"] if saved else np.zeros((1, 0))
        self._full_shares, self._flow = (
            (saved["full_shares"], saved["flow"]) if saved else (np.zeros(0), np.zeros((2, 0)))
        )
        self._published: list[tuple[int, dict[str, float]]] | None = None
        self._wanted_ages = self.ages.copy()
        self._stalls = saved["stalls"] if saved else 0
        self._follow_plan()

    def state(self, classes: int) -> Saved:
        return {
            "delays": self.delays.state(classes),
            "pace": {name: self.pace[name].item() for name, _ in _PACE},
            "plan": list(self.plan),
            "ages": self.ages,
            "lessons": self._lessons[: classes + 1, :classes],
            "lessons_then": self._lessons_then,
            "full_shares": self._full_shares,
            "flow": self._flow,
            "stalls": self._stalls,
        }

    @property
    def arrays(self) -> tuple[Any, ...]:
        """For the join's loop."""
        return self.ages, self._record, self.is_paced, self._is_deciding, self.delays.arrivals, self._lessons

    def published(self) -> list[tuple[int, dict[str, float]]]:
        """The delays of each class that has had labels lately."""
        shares, classes = np.array([*PUBLISHED.values()]), np.arange(len(self.delays.labels))
        if self._published is None:
            self._published = [
                (
                    label,
                    dict(
                        zip(PUBLISHED, self.delays.quantiles(classes == label, shares).round(1).tolist(), strict=True)
                    ),
                )
                for label in classes[self.delays.labels >= 0.5].tolist()
            ]
        return self._published

    def review(self, now: float, first_time: float, classes: int, default: int) -> None:
        """`default` is the class of `unlabelled_as`, or -1."""
        classes, shares = min(classes, len(self.is_paced)), self.delays.shares
        common = default if self._has_default else int(shares.argmax()) if len(shares) > 1 else -1
        common = self.plan.slow if self.plan.kind == "guess" else common
        elapsed = now - self.delays.now
        is_made_up = self.pace["made_up"] > MADE_UP_SHARE * self.delays.labels.sum()
        most_kept, self.pace["observed"] = 0.5 ** (is_made_up * self.pace["observed"] / MADE_UP_HALF_LIFE), 0
        events = int(self.pace["events"])
        new, expected, kept = self.delays.take_arrivals(now, first_time, events, classes, common, most_kept)
        self.pace["made_up"] *= kept
        self._flow = grown(self._flow, 2, classes) / 2 + (new, expected)
        self._full_shares, then = grown(self._full_shares, classes), self._lessons_then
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
        came, expected = self._flow.sum(axis=1)
        is_covered = 2 * self.pace["labels"] >= self.pace["events"]
        return bool(self.plan.kind == "plain" and not self.mix and is_covered and came >= COVERAGE[0] * expected)

    def catch_up(self) -> None:
        self.ages[:] = self._wanted_ages

    def choose(self, default: int) -> None:
        table, classes = self.delays, np.arange(len(self.delays.shares))
        self._lessons_then = self._lessons[: len(classes) + 1, : len(classes)].copy()
        if table.shares.sum() >= COVERAGE[0] and not self._stalls:
            self._full_shares = table.shares
        kind, slow = ("guess", default) if self._has_default else self._kind()
        deciding = (classes == slow) == (kind == "hold")
        share, is_on = table.shares @ deciding, self.plan.paces_all
        is_corrected = table.corrections >= np.maximum(OFTEN_CORRECTED[is_on] * table.labels, 2)
        awaits_corrections = kind in ("plain", "hold") and table.shares @ is_corrected > COMMON[1]
        if awaits_corrections:
            kind, slow, deciding = "hold", -1, is_corrected
        is_common = kind == "guess" and share > COMMON[is_on] and table.labels @ deciding >= FEWEST_LABELS
        if kind != self.plan.kind:
            self.pace["crowd"] = self.pace["largest_crowd"] = 0
        crowd = self.pace["largest_crowd"] * (kind != "plain")
        is_crowded = crowd >= FEWEST_IN_A_CROWD and crowd > CROWD[is_on] * table.labels_on_their_way(deciding)
        self.plan = Plan(cast(Any, kind), slow, bool(is_common or is_crowded or awaits_corrections or kind == "lone"))
        shares = _NEARLY_ALL if self.plan.paces_all else _STRATA_SHARES
        self.ages[:] = table.quantiles(
            deciding & (kind != "lone"), shares, CORRECTIONS if awaits_corrections else LABELS
        )
        self._wanted_ages = self.ages.copy()
        self.pace["grace"] = self.ages[0] if is_crowded and self.ages[0] < math.inf else 0
        self.pace["room_per_event"] = 2 * share
        self.pace["patience"] = PATIENCE / min(share, COMMON[1]) if kind == "guess" and share else math.inf
        if table.labels @ deciding >= FEWEST_LABELS and self.ages[STRATA // 2] < math.inf:
            self.pace["likely_delay"] = table.quantiles(deciding, _STRATA_SHARES)[STRATA // 2]
        self._follow_plan()

    def start_lessons_over(self, labels: Ints, now: float) -> None:
        """As if these were all the lessons so far."""
        self._lessons[:] = 0
        self._lessons[0] = np.bincount(labels, minlength=len(self.is_paced))
        self._lessons_then, self.pace["lessons"] = self._lessons[:1, :0], len(labels)
        self.pace["horizon"], self.pace["quiet"] = now, 0
        self._follow_plan()

    def renumber_classes(self, sources: Ints) -> None:
        """`sources` holds each class's earlier number, or -1."""
        is_kept, room = sources >= 0, len(self.is_paced)
        self.delays.renumber_classes(sources)
        lessons = self._lessons[np.ix_(np.append(0, sources + 1), sources)] * np.outer(np.append(1, is_kept), is_kept)
        self._lessons_then, self._lessons = lessons, grown(lessons.copy(), room + 1, room)
        self._full_shares, self._flow = (
            grown(self._full_shares, room)[sources] * is_kept,
            grown(self._flow, 2, room)[:, sources] * is_kept,
        )
        if self.plan.slow >= 0:
            found = np.flatnonzero(sources == self.plan.slow)
            self.plan = self.plan._replace(slow=int(found[0])) if len(found) else Plan("plain")
        self._follow_plan()

    @property
    def _coverage(self) -> float:
        """The share of the events with a label, among those that are old enough for one."""
        return float(self.pace["labels"] / max(self.pace["reach"], 1))

    def _kind(self) -> tuple[str, int]:
        table, was = self.delays, self.plan
        if not table.labels.sum():
            return "plain", -1
        first = int(table.labels.argmax())
        chances, evidence, ratios = table.lateness()
        others = table.labels.sum() - table.labels[first]
        is_alone = others < 1e-6 or (was.kind == "lone" and others < FEWEST_LABELS and chances[first] < 1 / 4)
        if is_alone and self._coverage < COVERAGE[0] and self.pace["lessons"] < FEWEST_LABELS:
            return "lone", -1
        if self._has_stalled():
            return "guess", int(self._full_shares.argmax())
        if was.kind == "guess" and table.shares.sum() < COVERAGE[1] and self._is_all_the_rest(was.slow):
            return "guess", was.slow

        is_on = (np.arange(len(chances)) == was.slow).astype(int)
        is_slow = (chances >= np.take(LATER, is_on)) & (evidence >= np.take(EVIDENCE, is_on))
        is_slow &= ratios >= np.take(LONGER, is_on)
        for slow in sorted(is_slow.nonzero()[0].tolist(), key=lambda label: -chances[label]):
            if table.labels[slow] >= FEWEST_LABELS and table.has_the_oldest(slow) and self._is_all_the_rest(slow):
                return "guess", slow
            # A class that is both slow and minor must not hold back all the others.
            if np.count_nonzero(table.shares > table.shares[slow]) < 2:
                return "hold", slow
        return "plain", -1

    def _is_all_the_rest(self, slow: int) -> bool:
        """A longer delay hides a class for a while. So a fall in coverage counts only if the others share in it."""
        shares, is_on = self.delays.shares, self.plan[:2] == ("guess", slow)
        others, others_then = shares.sum() - shares[slow], self._full_shares.sum() - self._full_shares[slow]
        is_covered = shares.sum() + self.delays.share_to_come(slow) >= COVERAGE[is_on]
        return bool(others < 1 - LEAST_GUESSED_SHARE and (is_covered or 0 < STEADY_SHARE * others_then <= others))

    def _has_stalled(self) -> bool:
        """Whether the commonest class's labels have stopped while the others' go on, which no delay can show yet."""
        (came, expected), usual, common = self._flow, self._full_shares, int(self._full_shares.argmax())
        others, others_expected = came.sum() - came[common], expected.sum() - expected[common]
        if self._stalls > 1:
            is_stalled = came[common] * (usual.sum() - usual[common]) <= others * usual[common] / 2
        else:
            is_stalled = usual[common] >= LEAST_GUESSED_SHARE and came[common] < STALLED * expected[common]
            is_stalled &= came.sum() < SCARCE * expected.sum() and others >= max(FEWEST_LABELS, others_expected / 2)
        self._stalls = (self._stalls + 1) * bool(is_stalled)
        return self._stalls > 1

    def _follow_plan(self) -> None:
        kind, slow, paces_all = self.plan
        is_slow: Mask = np.arange(self._lessons.shape[1]) == slow
        self._is_deciding = is_slow == (kind == "hold")
        # A label that confirms what would be guessed is late already. Only `unlabelled_as` can come at any age.
        self.is_paced = ~is_slow & (paces_all or kind == "hold") | is_slow & self._has_default
        self.mix: Mix | None = mix_of(self._lessons_then, self.delays.shares if kind == "lone" else None)
        self._published = None
