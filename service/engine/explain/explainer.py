"""Keeps a model's causes and their importance up to date, and probes its answers."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, predictions_of
from driftchain.models.online.ensemble import Ensemble
from driftchain.models.online.served import Served
from driftchain.service.engine.explain import causes, importance
from driftchain.service.engine.explain.probes import Effects, run_with_probes
from driftchain.service.engine.observations import Names
from driftchain.streams.state.buffers import Samples


class Saved(TypedDict):
    causes: causes.Saved
    importance: importance.Saved


class Explainer:
    def __init__(self, ensemble: Ensemble, saved: Saved | None = None) -> None:
        self._ensemble = ensemble
        self.causes = causes.Causes(saved["causes"] if saved else None)
        self.importance = importance.Importance(saved["importance"] if saved else None)
        self._reckoned_for: list[float] | None = None

    def state(self) -> Saved:
        return {"causes": self.causes.state(), "importance": self.importance.state()}

    @property
    def reliance(self) -> dict[str, float]:
        """For each field, the share of the answers' variation that comes from the causes which read it."""
        if self._reckoned_for is not (shares := self.importance.variation):
            self._reckoned_for, self._reliance = shares, dict[str, float]()
            for fields, share in zip(self.causes.fields, shares, strict=True):
                self._reliance |= {field: self._reliance.get(field, 0.0) + share for field in fields if share}
        return self._reliance

    def find_causes(self, names: Names, subjects: Ints, history: Samples) -> None:
        """Call when the ensemble has come to read other columns or traits."""
        self.causes = causes.causes_of(self._ensemble.columns, names, subjects, history)
        self.importance.rename(self.causes.names)

    def run(self, served: Served, rows: Ints, labels: Ints) -> tuple[Ints, Effects]:
        """As `Ensemble.run`."""
        return run_with_probes(self._ensemble, self.causes, self.importance.priorities, served, rows, labels, True)

    def predict(self, served: Served, priorities: Floats | None = None) -> Effects:
        """As `Ensemble.predict`."""
        rows, labels, _ = predictions_of(len(served.streams))
        order = self.importance.priorities if priorities is None else priorities
        return run_with_probes(self._ensemble, self.causes, order, served, rows, labels, False)[1]

    def weigh_causes(self, step: Samples) -> None:
        if len(rows := self.importance.events_to_probe(self._ensemble.labels, step.labels)):
            served = self._ensemble.blank_rows(step.cells[rows], step.streams[rows], self._ensemble.classes)
            served.traits, served.words = step.traits[rows], step.words[rows]
            effects = self.predict(served, self.importance.neglected)
            unusual = self.causes.unusual(served, np.arange(len(rows)))
            self.importance.add(unusual, effects, served.probabilities.argmax(axis=1))
