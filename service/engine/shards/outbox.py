"""Gathers what one transaction of a shard's owner has to tell the others. A replay or a follower has no outbox."""

from typing import Any

import numpy as np

from driftchain.service.engine.model import Model
from driftchain.service.engine.shards import lessons
from driftchain.service.engine.waiting.agenda import TEACH, Agenda
from driftchain.service.engine.waiting.join import Told
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.streams.event import EVENT
from driftchain.streams.state.letters import Keys, Offers, SharedLessons

# From all the others together a shard gets so many lessons for each event, and so many more each second.
LESSONS_PER_EVENT, LESSONS_PER_SECOND = 0.05, 500
MOST_SAVED_UP = 4096  # a model starts with these, since its first lessons teach the most


class Outbox:
    def __init__(self, shards: int) -> None:
        self._readers, self._allowance = shards - 1, float(MOST_SAVED_UP)
        self.clear()

    def clear(self) -> None:
        self.offers: list[Offers] = []
        self.claims: list[Keys] = []
        self.announced: list[Keys] = []
        self.lessons: list[SharedLessons] = []
        self.drift: list[dict[str, Any]] = []

    def allow_for(self, seconds: float) -> None:
        self._allowance = min(self._allowance + LESSONS_PER_SECOND * seconds, MOST_SAVED_UP)

    def see(self, told: Told, agenda: Agenda, served: ServedRows, model: Model) -> None:
        """Call once the model has taken the agenda."""
        batch, keys, is_event = told.batch, Keys(told.ids, told.streams), told.kinds == EVENT
        if len(rows := np.flatnonzero(agenda.is_stray)):
            self.offers.append(Offers(keys, batch.labels, batch.times, batch.states_time)[rows])
        if len(rows := np.flatnonzero(is_event & (batch.labels.codes < 0))):
            self.announced.append(keys[rows])
        self._allowance += LESSONS_PER_EVENT * np.count_nonzero(is_event)
        if shared := lessons.picked(agenda, served, model, int(self._allowance / self._readers)):
            self.lessons.append(shared)
            self._allowance -= self._readers * np.count_nonzero(shared.uses & TEACH)
