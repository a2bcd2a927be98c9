"""Reads the table of delays, and says which way of pacing the lessons it calls for.

- guess: one class is slow, or has no messages, and nearly every event without a label is of it. A lesson that falls
  due with no label is of that class. If a label then says otherwise it is learned too, and `mix.py` allows for that.
- hold: a class is slow, but silence says too little. It decides, and the faster labels are held back.
- lone: all labels so far are of one class, and most events have none. They are held until another class shows what
  the rest are. Meanwhile the answer is that class's share of the events.
- plain: the classes take about as long, and each label is learned as it comes.
"""

from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown
from driftchain.service.engine.feedback.delays import Delays

# Each pair is what it takes to begin, and to go on. A class is slow if its label is the later with this chance,
LATER = 0.56, 0.53
EVIDENCE = 7.0, 3.0  # if the logarithm of the likelihood ratio for that is so large,
LONGER = 1.25, 1.15  # and if its mean delay is so many times the others'.
# Added to that logarithm for a class with so many times the others' labels, since good news is usually the slower.
LIKELIER, FAR_COMMONER = 2.5, 2.0
COVERAGE = 0.85, 0.75  # the share of events that must get a label in the end, for a guess
# Above this share of the events the deciding classes are paced too, or too many would first be guessed wrongly.
COMMON = 0.15, 0.1
# So they are if their labels come in files: this many at once, and this share of all that are on their way.
FEWEST_IN_A_CROWD, CROWD = 24, (0.4, 0.25)
OFTEN_CORRECTED = 0.2, 0.1  # the share of a class's labels that were another class first
LEAST_GUESSED_SHARE = 0.4  # of the events
STEADY_SHARE = 0.7  # of their earlier share, for the other classes to count as unchanged
FEWEST_LABELS = 8
STALLED, SCARCE = 0.25, 0.6  # of the labels that were to be expected: of one class, and in all

Kind = Literal["plain", "lone", "guess", "hold"]


class Plan(NamedTuple):
    kind: Kind
    slow: int = -1  # a class; under `unlabelled_as` it may not have a number yet. -1 where corrections are awaited
    paces_all: bool = False


class Saved(TypedDict):
    plan: list[Any]  # the fields of Plan
    full_shares: Floats  # by class, when nearly all events were last seen to get a label
    flow: Floats  # by class, fading since labels grew scarce: those that came, and that were expected
    stalls: int  # reviews in a row at which the commonest class's labels had all but stopped


class Planner:
    def __init__(self, delays: Delays, has_default: bool, saved: Saved | None = None) -> None:
        """`has_default` under `unlabelled_as`."""
        self._delays, self._has_default = delays, has_default
        self.plan = Plan(*saved["plan"]) if saved else Plan("guess" if has_default else "plain")
        self._full_shares = saved["full_shares"] if saved else np.zeros(0)
        self._flow, self._stalls = (saved["flow"], saved["stalls"]) if saved else (np.zeros((2, 0)), 0)

    def state(self) -> Saved:
        return {"plan": list(self.plan), "full_shares": self._full_shares, "flow": self._flow, "stalls": self._stalls}

    @property
    def are_labels_scarce(self) -> bool:
        came, expected = self._flow.sum(axis=1)
        return bool(came < COVERAGE[0] * expected)

    def see_flow(self, came: Floats, expected: Floats) -> None:
        """By class, since the last review."""
        self._flow = grown(self._flow, 2, len(came)) * self.are_labels_scarce / 2 + (came, expected)
        self._full_shares = grown(self._full_shares, len(came))

    def choose(self, default: int, coverage: float, crowd: float) -> tuple[Mask, bool]:
        """Returns the deciding classes, and whether their labels come in files.

        `coverage` is the share of events with a label, of those that are old enough for one. `crowd` is the most
        deciding labels that have lately come at once.
        """
        table, is_on = self._delays, self.plan.paces_all
        if table.shares.sum() >= COVERAGE[0] and not self._stalls:
            self._full_shares = table.shares
        kind: Kind
        kind, slow = ("guess", default) if self._has_default else self._kind(coverage)
        deciding = (np.arange(len(table.shares)) == slow) == (kind == "hold")
        is_corrected = table.corrections >= np.maximum(OFTEN_CORRECTED[is_on] * table.labels, 2)
        if kind in ("plain", "hold") and table.shares @ is_corrected > COMMON[1]:
            self.plan = Plan("hold", -1, True)
            return is_corrected, False
        is_common = table.shares @ deciding > COMMON[is_on] and table.labels @ deciding >= FEWEST_LABELS
        is_crowded = kind == self.plan.kind != "plain" and crowd >= FEWEST_IN_A_CROWD
        is_crowded = is_crowded and crowd > CROWD[is_on] * table.labels_on_their_way(deciding)
        self.plan = Plan(kind, slow, bool((kind == "guess" and is_common) or is_crowded or kind == "lone"))
        return deciding & (kind != "lone"), is_crowded

    def renumber_classes(self, sources: Ints) -> None:
        """`sources` holds each class's earlier number, or -1."""
        room = int(sources.max(initial=0)) + 1
        self._full_shares = grown(self._full_shares, room)[sources] * (sources >= 0)
        self._flow = grown(self._flow, 2, room)[:, sources] * (sources >= 0)
        if self.plan.slow >= 0:
            found = np.flatnonzero(sources == self.plan.slow)
            self.plan = self.plan._replace(slow=int(found[0])) if len(found) else Plan("plain")

    def _kind(self, coverage: float) -> tuple[Kind, int]:
        table, was = self._delays, self.plan
        if not table.labels.sum():
            return "plain", -1
        first = int(table.labels.argmax())
        chances, evidence, ratios = table.lateness()
        others = table.labels.sum() - table.labels[first]
        is_alone = others < 1e-6 or (was.kind == "lone" and others < FEWEST_LABELS and chances[first] < 1 / 4)
        if is_alone and coverage < COVERAGE[0]:
            return "lone", -1
        if self._has_stalled():
            return "guess", int(self._full_shares.argmax())
        if was.kind == "guess" and table.shares.sum() < COVERAGE[1] and self._is_all_the_rest(was.slow):
            return "guess", was.slow

        is_on = (np.arange(len(chances)) == was.slow).astype(int)
        evidence[first] += LIKELIER * (table.labels[first] >= FAR_COMMONER * others)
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
        shares, is_on = self._delays.shares, self.plan[:2] == ("guess", slow)
        others, others_then = shares.sum() - shares[slow], self._full_shares.sum() - self._full_shares[slow]
        is_covered = shares.sum() + self._delays.share_to_come(slow) >= COVERAGE[is_on]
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
