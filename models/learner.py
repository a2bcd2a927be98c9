"""One model's learners together: the chain, the twins and the blend."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State
from driftchain.models.blend import Blend
from driftchain.models.block_solve import stream_bounds
from driftchain.models.chain import Chain, Step
from driftchain.models.feature_map import FeatureMap
from driftchain.models.turn import Turn
from driftchain.models.twins import Twins

SLOW_MARGIN, TWIN = range(INPUTS := 2)


class Retraining(NamedTuple):
    margins_before: Floats
    margins_after: Floats
    stream_margins: Floats
    core_set_size: int
    twin_admissions: int


class Learner:
    wants_rebuild = False
    categories = 0

    def __init__(self, kernel: bool, state: State | None = None) -> None:
        state = state or {}
        self._map = FeatureMap(state["map"]) if state else FeatureMap.fit(np.zeros((1, 0)), np.zeros(0, bool))
        self._chains = [Chain(*map(np.array, chain), 1.0, 200.0) for chain in state.get("chains", [])]
        self._twins = Twins(state.get("twins"))
        self._blend = Blend(np.array([1.0, 0.0]), state.get("blend"))
        self._trained: int = state.get("trained", 0)
        self.classes = len(self._chains)

    def state(self) -> State:
        chains = [[chain.mean, chain.covariance] for chain in self._chains]
        parts = {"map": self._map.p, "twins": self._twins.state(), "blend": self._blend.state()}
        return {"chains": chains, "trained": self._trained, **parts}

    def run(self, turn: Turn) -> None:
        if self.classes:
            events = turn.rows[turn.labels < 0]
            turn.inputs[events, : self.classes, SLOW_MARGIN] = self._margins(turn.cells[events])
            self._twins.run(turn, self._map.compact(turn.cells[turn.rows]), self.classes, TWIN)
            self._blend.run(turn)

    def retrain(self, cells: Floats, streams: Ints, labels: Ints) -> Retraining:
        before, new = self._margins(cells), slice(self._trained, None)
        core = self._train(cells[new], streams[new], labels[new])
        admissions, self._twins.admissions, self._trained = self._twins.admissions, 0, 0
        twins = self._twins.margins(streams, self._map.compact(cells))
        return Retraining(before, self._margins(cells), twins, core, admissions)

    def add_classes(self, classes: int, cells: Floats, streams: Ints, labels: Ints, open_rows: int) -> None:
        self.classes = classes
        self._rerun(cells, streams, labels, open_rows)

    def rebuild(self, cells: Floats, streams: Ints, labels: Ints, is_text: Mask, open_rows: int) -> None:
        old = np.column_stack((self._map.compact(cells), np.ones(len(cells))))
        self._map = FeatureMap.fit(cells, is_text)
        carry = np.linalg.solve(old.T @ old + 1e-3 * np.eye(old.shape[1]), old.T @ self._map.compact(cells))
        self._twins.remap(carry[:-1], carry[-1])
        self._rerun(cells, streams, labels, open_rows)

    def retire_streams(self, slots: Ints) -> None:
        self._twins.retire_streams(slots)

    def retire_columns(self, slots: Ints) -> None:
        self._map.p["scale"][np.isin(self._map.p["numeric"], slots)] = np.inf

    def _rerun(self, cells: Floats, streams: Ints, labels: Ints, open_rows: int) -> None:
        size = 1 + len(self._map.p["numeric"])
        self._chains = [Chain(np.zeros(size), np.eye(size), 1.0, 200.0) for _ in range(self.classes)]
        for start in range(0, len(labels), 2048):
            self._train(*(array[start : start + 2048] for array in (cells, streams, labels)))
        self._trained = open_rows

    def _margins(self, cells: Floats) -> Floats:
        return self._map.full(cells) @ np.array([chain.mean for chain in self._chains]).T

    def _train(self, cells: Floats, streams: Ints, labels: Ints) -> int:
        if not len(labels):
            return 0
        order = np.argsort(streams, kind="stable")
        features, bounds = self._map.full(cells[order]), stream_bounds(streams[order])
        return max(
            chain.add_step(Step(features, np.where(labels[order] == c, 1.0, -1.0), bounds), 1e-3).core_set_size
            for c, chain in enumerate(self._chains)
        )
