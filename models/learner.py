"""One model's learners together: the chains, the twins and the blend, on one feature map."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, State, grown, room_for
from driftchain.models.blend import Blend
from driftchain.models.compiled import compiled
from driftchain.models.fast_chain import FastChain
from driftchain.models.feature_map import Described, Layout, describe
from driftchain.models.map_fitting import NARROW, FeatureMap, fit_feature_map
from driftchain.models.neighbours import Neighbours
from driftchain.models.recent import Recent
from driftchain.models.scaling import Scaling
from driftchain.models.slow_chain import SlowChain
from driftchain.models.staleness import Staleness
from driftchain.models.stream_offsets import StreamOffsets
from driftchain.models.subspace import regression, row_products, with_label_directions
from driftchain.models.tiles import Tiles
from driftchain.models.trees import Trees
from driftchain.models.turn import BIAS, SLOW_LOG_ODDS, SLOW_MARGIN, Turn, outputs_for, signs_for
from driftchain.models.twins import Twins

FITTING_ROWS = 2048
NEWEST_FITTING_ROWS = 256
LARGEST_MARGIN = 0.96


class Retraining(NamedTuple):
    margins_before: Floats
    margins_after: Floats
    stream_margins: Floats
    core_set_size: int
    twin_admissions: int


class Learner:
    def __init__(self, kernel: bool, state: State | None = None) -> None:
        self._kernel, self.wants_rebuild = kernel, False
        if state:
            self._restore(state)
            return
        self.classes = self._trained = 0  # the second counts the open step's samples that a rebuild has learned
        self._map = fit_feature_map(np.zeros((0, 0)), np.zeros(0, bool), kernel, 1)
        self._twins, self._blend, self._staleness = Twins(), Blend.fresh(), Staleness.fresh()
        self._neighbours = Neighbours.of(
            np.zeros((0, 0), np.float32), np.zeros(0, np.int64), self._map.layout.whitening
        )
        self._start_outputs()

    def state(self) -> State:
        return {
            "classes": self.classes,
            "trained": self._trained,
            "scaling": self._map.scaling._asdict(),
            "layout": self._map.layout._asdict(),
            "basis": self._map.basis,
            "links": [list(link) for link in self._slow.links],
            "twins": self._twins.state(),
            "fast": vars(self._fast),
            "offsets": vars(self._offsets),
            "tiles": vars(self._tiles),
            "trees": vars(self._trees),
            "neighbours": vars(self._neighbours),
            "recent": vars(self._recent),
            "blend": vars(self._blend),
            "staleness": vars(self._staleness),
        }

    def _restore(self, state: State) -> None:
        def own(part: str) -> State:
            return {
                name: np.array(item) if isinstance(item, np.ndarray) else item for name, item in state[part].items()
            }

        self.classes, self._trained = state["classes"], state["trained"]
        self._map = FeatureMap(Scaling(**own("scaling")), Layout(**own("layout")), np.array(state["basis"]))
        self._slow = SlowChain(self._map.basis, [(np.array(mean), np.array(spread)) for mean, spread in state["links"]])
        self._twins, self._fast = Twins(state["twins"]), FastChain(**own("fast"))
        self._offsets, self._tiles = StreamOffsets(**own("offsets")), Tiles(**own("tiles"))
        self._trees, self._neighbours = Trees(**own("trees")), Neighbours(**own("neighbours"))
        self._recent, self._blend = Recent(**own("recent")), Blend(**own("blend"))
        self._staleness = Staleness(**own("staleness"))

    @property
    def categories(self) -> int:
        return len(self._map.layout.categories)

    def run(self, turn: Turn) -> None:
        """Serve the turn's predictions and learn its labels, each item knowing only those before it."""
        if not self.classes:
            return
        streams = room_for(int(turn.streams.max()) + 1)
        scores, compact, wide = self._describe(turn.cells, turn.rows)
        margins = row_products(wide, self._slow.weights)
        _write_slow_inputs(turn.rows, turn.labels, margins, turn.inputs)
        self._fast.run(turn, compact, margins)
        self._offsets.run(turn, compact, margins, streams)
        self._twins.run(turn, compact, self.classes, streams)
        if self._kernel:
            self._tiles.run(turn, scores)
            self._trees.run(turn, wide)
            self._neighbours.run(turn, compact, self.classes)
        self._recent.run(turn, margins, streams)
        self._blend.run(turn)

    def retrain(self, cells: Floats, streams: Ints, labels: Ints) -> Retraining:
        """Add a closed step to the slow chain."""
        scores, compact, wide = self._describe(cells, np.arange(len(cells)))
        before, core_set_size, new = wide @ self._slow.weights.T, 0, slice(self._trained, None)
        if self._trained < len(labels):
            core_set_size = self._slow.add_link(wide[new], streams[new], labels[new], self._blend.worth)
        self.wants_rebuild = self._staleness.judge_step(self._map, cells, scores)
        admissions, self._twins.admissions, self._trained = self._twins.admissions, 0, 0
        before, after = (by_class(margins, self.classes) for margins in (before, wide @ self._slow.weights.T))
        return Retraining(before, after, self._twins.margins(streams, compact), core_set_size, admissions)

    def add_classes(self, classes: int, cells: Floats, streams: Ints, labels: Ints, open_rows: int) -> None:
        """Each new output learns that the history belongs to other classes."""
        had, outputs, self.classes = outputs_for(self.classes), outputs_for(classes), classes
        if outputs == had:
            return
        if had == 1:
            self._start_outputs()
        else:
            self._slow.add_outputs(outputs)
            fast = FastChain.fresh(outputs, len(self._map.layout.whitening))
            fast.means[:had], fast.covariances[:had] = self._fast.means, self._fast.covariances
            self._fast = fast
            self._offsets = StreamOffsets(*(grown(array, 0, outputs) for array in vars(self._offsets).values()))
            self._trees.table = grown(self._trees.table, 0, outputs)
            self._tiles.table = grown(self._tiles.table, 0, outputs)
            self._recent.means = grown(self._recent.means, 0, outputs)
        self._staleness.blank_old_units(cells, open_rows)
        trained = np.arange(len(labels) - open_rows + self._trained)
        self._slow.rerun(self._describe(cells, trained).wide, labels[trained], self._blend.worth, had * (had > 1))

    def rebuild(self, cells: Floats, streams: Ints, labels: Ints, is_text: Mask, open_rows: int) -> None:
        """Fit a new feature map to the history, rerun the slow chain over it, and carry the fast learners over."""
        self._staleness.blank_old_units(cells, open_rows)
        older = max(len(cells) - NEWEST_FITTING_ROWS, 0)
        spread = np.random.default_rng(0).choice(older, min(older, FITTING_ROWS - NEWEST_FITTING_ROWS), replace=False)
        rows = np.concatenate((np.sort(spread), np.arange(older, len(cells))))
        sample, probes = cells[rows], rows[-2 * NEWEST_FITTING_ROWS :]
        old, outputs = self._describe(cells, probes).compact, outputs_for(self.classes)
        self._map = fit_feature_map(sample, is_text, self._kernel, outputs)
        self._staleness.note_rebuild(self._map, sample, open_rows)
        scores, compact, wide = self._describe(cells, np.arange(len(cells)))
        if scores.shape[1] > NARROW:
            linear, signs = wide[:, : 1 + scores.shape[1]], signs_for(labels, outputs).astype(np.float32)
            self._map = self._map._replace(basis=with_label_directions(self._map.basis, linear, signs))

        self._slow = SlowChain(self._map.basis, [])
        self._slow.add_outputs(outputs)
        self._slow.rerun(wide, labels, self._blend.worth)
        self._trained, self.wants_rebuild = open_rows, False
        self._carry_over(old, compact[probes])
        if self._kernel:
            scaling, layout, _ = self._map
            self._tiles.choose_sources(scores[rows], streams[rows], labels[rows], scaling.columns, layout.text_columns)
            self._neighbours = Neighbours.of(compact, labels, layout.whitening)
            self._trees = Trees.grow(wide, layout.plain_features, labels, outputs)

    def retire_streams(self, slots: Ints) -> None:
        for part in self._twins, self._offsets, self._recent:
            part.retire_streams(slots)

    def uses_columns(self, slots: Ints) -> bool:
        return bool(np.isin(slots, [*self._map.scaling.columns, *self._map.layout.text_columns]).any())

    def _describe(self, cells: Floats, rows: Ints) -> Described:
        return describe(self._map.scaling, self._map.layout, cells, rows)

    def _start_outputs(self) -> None:
        outputs, size = outputs_for(self.classes), len(self._map.layout.whitening)
        self._slow = SlowChain(self._map.basis, [])
        self._slow.add_outputs(outputs)
        self._fast, self._offsets = FastChain.fresh(outputs, size), StreamOffsets.fresh(outputs, size)
        self._trees = Trees.fresh(outputs)
        self._tiles, self._recent = Tiles.fresh(outputs), Recent.fresh(outputs)

    def _carry_over(self, old: Singles, new: Singles) -> None:
        forward, backward = regression(old, new), regression(new, old)
        self._twins.remap(forward)
        # Weights on (h/√size, 1, slow margin) follow the backward map.
        old_size, new_size = old.shape[1], new.shape[1]
        carry = np.zeros((new_size + 2, old_size + 2))
        carry[:-1, :-2] = backward / max(old_size, 1) ** 0.5
        carry[:-2] *= new_size**0.5
        carry[-2, -2] = carry[-1, -1] = 1
        unexplained = (new - old @ forward[:-1] - forward[-1]).var(axis=0) / (new.var(axis=0) + 1e-9)
        self._fast.remap(carry, np.append(unexplained.clip(0, 1), (0, 0)) + 0.02)
        self._offsets.remap(carry)


def by_class(outputs: Singles, classes: int) -> Floats:
    """Margins with a column for each class, from margins with one for each output."""
    margins = outputs[:, :classes] if classes > 2 else outputs[:, :1] * np.array([-1, 1])[:classes]
    return margins.astype(np.float64)


@compiled
def _write_slow_inputs(rows: Ints, labels: Ints, margins: Singles, inputs: Singles) -> None:
    for item in np.flatnonzero(labels < 0):
        for c, margin in enumerate(margins[item]):
            inputs[rows[item], c, SLOW_MARGIN], inputs[rows[item], c, BIAS] = margin, 1
            # The squared hinge estimates 2p − 1.
            inputs[rows[item], c, SLOW_LOG_ODDS] = np.arctanh(min(max(margin, -LARGEST_MARGIN), LARGEST_MARGIN))
