"""Sets events and labels beside what was served for them, for the monitor."""

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.online.members.slow_chain import SLOW_MARGIN
from driftchain.models.online.turn import by_class
from driftchain.service.engine.decisions import Decisions
from driftchain.service.engine.model import Model
from driftchain.service.engine.observations import Answered, Arrival, Dates, Scored, Taught
from driftchain.service.engine.waiting.agenda import AGAIN, PREDICT, Agenda
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.streams.event import LEAST_ANSWER

# Stands for the slow margin of a class that the ensemble does not model.
NO_MARGIN = -1.0


class AsServed:
    """Of one agenda, whose first event has the serial `first`. `cells` are its events', and `clocks` its items'."""

    def __init__(
        self,
        agenda: Agenda,
        first: int,
        cells: Floats,
        clocks: Floats,
        arrival: Arrival,
        served: ServedRows,
        model: Model,
        decisions: Decisions,
    ) -> None:
        self._agenda, self._first, self._cells, self._clocks, self._arrival = agenda, first, cells, clocks, arrival
        self._served, self._model, self._decisions = served, model, decisions
        self._events = first + (agenda.labels == PREDICT).cumsum()

    def events_before(self, item: int) -> int:
        return int(self._events[item - 1]) if item else self._first

    def answered(self, items: Ints) -> Answered:
        served, rows, first = self._served, self._agenda.rows[items], self.events_before(items[0])
        own = slice(first - self._first, first - self._first + len(items))
        return Answered(
            items=items,
            first=first,
            times=self._clocks[items],
            streams=served.streams[rows],
            cells=self._cells[own],
            probabilities=self._probabilities(rows),
            flagged=served.flagged[rows] if self._decisions.flags else None,
            positive=self._decisions.positive(self._model.modelled),
            labels_before=self._agenda.labels_before[own],
        )

    def scored(self, items: Ints) -> Scored:
        served, rows = self._served, self._agenda.rows[items]
        majority, repeat_last = served.baselines.take(rows, 0).T.copy()
        return Scored(
            streams=served.streams[rows],
            dates=self._dates(items, rows),
            labels=self._agenda.labels[items],
            replaced=self._agenda.replaced[items],
            probabilities=self._probabilities(rows),
            margins=_slow_margins(rows, served, self._model),
            majority=majority,
            repeat_last=repeat_last,
            shares=served.shares.take(rows, 0),
            compared=served.compared[rows],
            flagged=served.flagged[rows] if self._decisions.flags else None,
            positive=self._decisions.positive(self._model.modelled),
            stream_names=self._model.streams.names_now,
            arrival=self._arrival,
        )

    def taught(self, items: Ints) -> Taught | None:
        if not (positive := self._decisions.positive(self._model.modelled)):
            return None
        agenda, served, rows = self._agenda, self._served, self._agenda.rows[items]
        expected = served.probabilities[rows, positive.number] * (agenda.uses[items] & AGAIN == 0)
        is_positive, is_even = agenda.labels[items] == positive.number, self._arrival == "even"
        dates = self._dates(items, rows)
        return Taught(dates, is_positive, expected, served.ranks[rows], served.lifts[rows], positive, is_even)

    def _dates(self, items: Ints, rows: Ints) -> Dates:
        served = self._served
        return Dates(items, self._clocks[items], self._events[items], served.answered_at[rows], served.serials[rows])

    def _probabilities(self, rows: Ints) -> Floats:
        probabilities = self._served.probabilities.take(rows, 0)
        probabilities[np.einsum("ec->e", probabilities) < LEAST_ANSWER] = 0
        return probabilities


def _slow_margins(rows: Ints, served: ServedRows, model: Model) -> Floats:
    """By class."""
    slow_input = model.ensemble.input_names.index(SLOW_MARGIN.name)
    margins = by_class(served.inputs[rows, :, slow_input], model.ensemble.classes)
    if model.classes.are_in_order:
        return margins
    spread = np.full((len(rows), 1 + max(model.modelled, default=0)), NO_MARGIN)
    spread[:, model.modelled] = margins
    return spread
