"""What an answer says beside its probabilities: whether the event is flagged, and why it scored as it did."""

from itertools import pairwise
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown, only_kept, renumbering
from driftchain.service.engine import flag_budget
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.explain.probes import Effects
from driftchain.service.engine.observations import Positive
from driftchain.streams.event import Label, Reason
from driftchain.streams.labels import class_key
from driftchain.streams.messages import class_name

# With no setting that needs a positive class, there is one only while two classes are this share of all labels.
TWO_CLASSES = 0.95
# Another class takes its place once their counts differ by so many standard deviations of chance.
CLEAR_LEAD = 2.0

# Each is None unless the model is set to give it.
Decided = tuple[Mask | None, list[list[Reason]] | None]


class Saved(TypedDict):
    lessons: Ints  # by class
    rarer: int
    is_of_two: bool
    budget: flag_budget.Saved | None


class Decisions:
    def __init__(self, config: EngineConfig, classes: list[Label], saved: Saved | None = None) -> None:
        """`classes` is a live view."""
        self._config, self._classes = config, classes
        self._rarer, self._is_of_two = (saved["rarer"], saved["is_of_two"]) if saved else (-1, True)
        self._lessons = np.array(saved["lessons"] if saved else [], np.int64)
        self._budget = flag_budget.FlagBudget(config.flag_rate, saved and saved["budget"]) if config.flag_rate else None
        self.flags, self._threshold = config.flags, config.threshold or 0.0
        self._found_for: object = None
        self._key = None if config.positive is None else class_key(config.positive)

    def state(self) -> Saved:
        return {
            "lessons": self._lessons,
            "rarer": self._rarer,
            "is_of_two": self._is_of_two,
            "budget": self._budget.state() if self._budget else None,
        }

    def positive(self, modelled: list[int]) -> Positive | None:
        """`modelled` are the classes that the ensemble now has."""
        if self._found_for != (situation := (self._rarer, self._is_of_two, modelled)):
            self._found_for, self._positive = situation, self._find_positive(modelled)
        return self._positive

    def _find_positive(self, modelled: list[int]) -> Positive | None:
        if self._key is None:
            number = self._rarer if self._rarer >= 0 or len(modelled) < 2 else modelled[1]
            number = number if self._is_of_two or self.flags else -1
        else:
            number = next((each for each in modelled if class_key(self._classes[each]) == self._key), -1)
        return Positive(number, class_name(self._classes[number]), len(modelled) == 2) if number in modelled else None

    def see_lessons(self, labels: Ints) -> None:
        counts = np.bincount(labels, minlength=len(self._lessons))
        self._lessons = grown(self._lessons, len(counts)) + counts

    def start_over(self, lessons: Ints) -> None:
        self._lessons, self._rarer = lessons.copy(), -1
        self.review()

    def review(self) -> None:
        """By the lessons of each class so far, the positive one is the second commonest."""
        listed = self._lessons.tolist()
        first, second, *_ = *sorted(range(len(listed)), key=listed.__getitem__, reverse=True), -1, -1
        if second >= 0 and listed[second]:
            own, its = listed[self._rarer] if self._rarer < len(listed) else 0, listed[second]
            self._rarer = second if self._rarer < 0 or abs(its - own) > CLEAR_LEAD * (its + own) ** 0.5 else self._rarer
            self._is_of_two = listed[first] + its >= TWO_CLASSES * sum(listed)

    def keep_classes(self, kept: Mask) -> None:
        self._rarer, self._found_for = int(renumbering(kept)[self._rarer]), None
        self._lessons = only_kept(self._lessons, kept)

    def decide(
        self,
        probabilities: Floats,
        modelled: list[int],
        effects: Effects | None,
        causes: list[str],
        clocks: Floats,
        is_new: Mask,
    ) -> Decided:
        """Only the events that are new draw on the budget of flags."""
        positive, flagged, reasons = self.positive(modelled), np.zeros(len(probabilities), bool), None
        if positive and self.flags:
            chances = probabilities[:, positive.number].copy()
            flagged = self._budget.flag(chances, clocks, is_new) if self._budget else chances > self._threshold
        if effects:
            towards = np.full(len(flagged), modelled.index(positive.number) if positive else 0)
            if modelled and not positive:
                towards = probabilities[:, modelled].argmax(axis=1)
            reasons = self._reasons(effects, causes, towards, flagged)
        return flagged if self.flags else None, reasons

    def _reasons(self, effects: Effects, names: list[str], towards: Ints, flagged: Mask) -> list[list[Reason]]:
        """Effects are on each event's class in `towards`. A flag is explained by what raised it, before the rest."""
        events, causes, log_odds = effects
        sizes = log_odds[np.arange(len(events)), towards[events]].round(3)
        order = np.lexsort((-np.abs(sizes), flagged[events] & (sizes < 0), events))
        order = order[sizes[order] != 0]
        order = order[np.arange(len(order)) - events[order].searchsorted(events[order]) < self._config.reasons]
        listed = list(map(Reason, map(names.__getitem__, causes[order].tolist()), sizes[order].tolist(), strict=True))
        return [
            listed[start:end] for start, end in pairwise(events[order].searchsorted(range(len(towards) + 1)).tolist())
        ]
