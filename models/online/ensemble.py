"""One model's learners together: the chains, the twins and the blend, on one feature map."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, State, room_for
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import Described, Layout, describe
from driftchain.models.features.map_fitting import NARROW, FeatureMap, fit_feature_map
from driftchain.models.features.rare_columns import useless_rare_columns
from driftchain.models.features.scaling import Scaling
from driftchain.models.features.staleness import Staleness
from driftchain.models.features.stream_units import StreamUnits
from driftchain.models.features.subspace import regression, row_products, with_label_directions
from driftchain.models.online import turn as inputs
from driftchain.models.online.blend import Blend
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members.fast_chain import FastChain
from driftchain.models.online.members.neighbours import Neighbours
from driftchain.models.online.members.running_means import Recent
from driftchain.models.online.members.slow_chain import SlowChain
from driftchain.models.online.members.stream_offsets import StreamOffsets
from driftchain.models.online.members.tiles import Tiles
from driftchain.models.online.members.trees import Trees
from driftchain.models.online.members.twins import Twins
from driftchain.models.online.turn import BIAS, SLOW_LOG_ODDS, SLOW_MARGIN, Turn, outputs_for, signs_for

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
    """A learner that fails, or whose numbers stop being finite, is left out of the blend and then reset alone."""

    def __init__(self, kernel: bool, state: State | None = None) -> None:
        self._kernel, self.wants_rebuild = kernel, False
        # For the engine to collect.
        self.faults: list[str] = []
        self.unconverged = 0
        if state:
            self._restore(state)
            return
        self.classes = self._trained = 0  # the second counts the open step's samples that a rebuild has learned
        self._map = fit_feature_map(np.zeros((0, 0)), np.zeros(0, bool), kernel, 1)
        self._bias = np.ones(1, np.float32)  # each output's constant input to the blend
        self._units, self._staleness, self._blend = StreamUnits(), Staleness.fresh(), Blend.fresh()
        self._tiles = Tiles.fresh(1)
        self._reset(np.ones(inputs.INPUTS, bool))

    def state(self) -> State:
        return {
            "classes": self.classes,
            "trained": self._trained,
            "bias": self._bias,
            "units": self._units.state(),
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
        self._bias, self._units = np.array(state["bias"]), StreamUnits(state["units"])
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
        if self._units:
            scores, compact, wide = self._describe(self._units.converted(turn.cells[turn.rows], turn.streams))
        else:
            scores, compact, wide = describe(self._map.scaling, self._map.layout, turn.cells, turn.rows)
        margins = row_products(wide, self._slow.weights)
        _write_slow_inputs(turn.rows, turn.labels, margins, self._bias, turn.inputs, self._blend.spoiled)
        self._fast.run(turn, compact, margins)
        self._offsets.run(turn, compact, margins, streams)
        self.unconverged += self._twins.run(turn, compact, self.classes, streams)
        if self._kernel:
            self._tiles.run(turn, scores)
            self._trees.run(turn, wide)
            self._neighbours.run(turn, compact, self.classes)
        self._recent.run(turn, margins, streams)
        self._blend.run(turn)

    def retrain(self, cells: Floats, streams: Ints, labels: Ints) -> Retraining:
        """Add a closed step to the slow chain."""
        self.mend()
        cells = self._units.converted(cells, streams)
        scores, compact, wide = self._describe(cells)
        before, core_set_size, new = wide @ self._slow.weights.T, 0, slice(self._trained, None)
        if self._trained < len(labels):
            with self._training_slow_chain():
                core_set_size = self._slow.add_link(wide[new], streams[new], labels[new], self._blend.worth)
        units_moved = self._units.judge_step(cells, streams)
        self.wants_rebuild |= self._staleness.judge_step(self._map, cells, scores, units_moved)
        admissions, self._twins.admissions, self._trained = self._twins.admissions, 0, 0
        before, after = (by_class(margins, self.classes) for margins in (before, wide @ self._slow.weights.T))
        return Retraining(before, after, self._twins.margins(streams, compact), core_set_size, admissions)

    def mend(self) -> None:
        """Reset the learners that the blend found spoiled. Some then need a rebuild to learn again."""
        spoiled = self._blend.spoiled
        spoiled[SLOW_MARGIN] |= not np.isfinite(self._slow.weights).all()
        if spoiled.any():
            names = dict.fromkeys(inputs.SOURCES[column] for column in np.flatnonzero(spoiled).tolist())
            self.faults += [f"reset the {name}, whose numbers were not finite" for name in names]
            self._reset(spoiled)
            self.wants_rebuild |= bool(spoiled[[SLOW_MARGIN, inputs.TREES, inputs.NEIGHBOURS]].any())
            spoiled[:] = False

    def add_classes(self, classes: int, cells: Floats, streams: Ints, labels: Ints, open_rows: int) -> None:
        """The others keep all that they have learned. Each new class starts out as one that the history never had."""
        had = self.classes
        if classes <= 2:
            self.classes = classes
            return
        # A lone class was learned against a second that had yet to come.
        kept = max(had, 2)
        self._change_classes(ClassChange(kept, np.append(np.arange(kept), [-1] * (classes - kept))), len(labels))
        self._staleness.blank_old_units(cells, open_rows)
        trained = slice(len(labels) - open_rows + self._trained)
        wide = self._describe(self._units.converted(cells[trained], streams[trained])).wide
        with self._training_slow_chain():
            self._slow.rerun(wide, labels[trained], self._blend.worth, kept)

    def keep_classes(self, kept: Mask) -> None:
        """Retire the others. At least two must stay."""
        self._change_classes(ClassChange(self.classes, np.flatnonzero(kept)), 0)

    def rebuild(self, cells: Floats, streams: Ints, labels: Ints, is_text: Mask, open_rows: int) -> None:
        """Fit a new feature map to the history, rerun the slow chain over it, and carry the fast learners over."""
        self.mend()
        self.wants_rebuild = False
        self._staleness.note_rebuild(open_rows)
        try:
            self._rebuild(cells, streams, labels, is_text, open_rows)
        except Exception:
            self.faults.append(f"a rebuild failed, so the feature map stays as it was\n{traceback.format_exc()}")

    def retire_streams(self, slots: Ints) -> None:
        for part in self._twins, self._offsets, self._recent, self._tiles, self._units:
            part.retire_streams(slots)

    def uses_columns(self, slots: Ints) -> bool:
        return bool(np.isin(slots, [*self._map.scaling.columns, *self._map.layout.text_columns]).any())

    def _describe(self, cells: Floats) -> Described:
        return describe(self._map.scaling, self._map.layout, cells, np.arange(len(cells)))

    def _rebuild(self, raw: Floats, streams: Ints, labels: Ints, is_text: Mask, open_rows: int) -> None:
        # 1. Leave out of the history what would mislead.
        outputs = outputs_for(self.classes)
        units, explained = self._units.refitted(raw, streams, labels, is_text)
        self._staleness.keep_history(explained)
        self._staleness.blank_old_units(raw, open_rows)
        older = max(len(raw) - NEWEST_FITTING_ROWS, 0)
        spread = np.random.default_rng(0).choice(older, min(older, FITTING_ROWS - NEWEST_FITTING_ROWS), replace=False)
        rows = np.concatenate((np.sort(spread), np.arange(older, len(raw))))
        probes = rows[-2 * NEWEST_FITTING_ROWS :]
        old = self._describe(self._units.converted(raw[probes], streams[probes])).compact
        cells = units.converted(raw, streams)
        useless = useless_rare_columns(cells, signs_for(labels, outputs))
        cells[:, useless] = np.nan

        # 2. Do all that can fail, and change nothing yet.
        sample = cells[rows]
        fitted = fit_feature_map(sample, is_text, self._kernel, outputs)
        scaling, layout, basis = fitted
        scores, compact, wide = describe(scaling, layout, cells, np.arange(len(cells)))
        if scores.shape[1] > NARROW:
            signs = signs_for(labels, outputs).astype(np.float32)
            basis = with_label_directions(basis, wide[:, : 1 + scores.shape[1]], signs)
        slow = SlowChain.fresh(basis, outputs)
        slow.rerun(wide, labels, self._blend.worth)
        forward, backward = regression(old, compact[probes]), regression(compact[probes], old)
        if not all(np.isfinite(part).all() for part in (slow.weights, forward, backward)):
            raise FloatingPointError("the new features are not finite")

        # 3. Go over to it.
        self._map, self._units, self._slow = fitted._replace(basis=basis), units, slow
        self._trained = open_rows
        self.unconverged += slow.take_unconverged()
        self._staleness.note_map(self._map, sample, bool(useless.any()))
        self._carry_over(old, compact[probes], forward, backward)
        if self._kernel:
            self._tiles.choose_sources(scores[rows], streams[rows], labels[rows], scaling.columns, layout.text_columns)
            self._neighbours = Neighbours.of(compact, labels, layout.whitening)
            self._trees = Trees.grow(wide, layout.plain_features, labels, outputs)

    @contextlib.contextmanager
    def _training_slow_chain(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.faults.append(f"the slow chain failed, so it was reset\n{traceback.format_exc()}")
            self._reset(np.arange(inputs.INPUTS) == SLOW_MARGIN)
            self.wants_rebuild = True
        self.unconverged += self._slow.take_unconverged()
        self.mend()

    def _reset(self, which: Mask) -> None:
        """Start afresh the learners behind these inputs of the blend."""
        outputs, whitening = outputs_for(self.classes), self._map.layout.whitening
        if which[SLOW_MARGIN]:
            self._slow = SlowChain.fresh(self._map.basis, outputs)
        if which[inputs.FAST_MARGIN]:
            self._fast = FastChain.fresh(outputs, len(whitening))
        if which[inputs.STREAM_OFFSET]:
            self._offsets = StreamOffsets.fresh(outputs, len(whitening))
        if which[inputs.TWIN]:
            self._twins = Twins(compact_size=len(whitening))
        if which[inputs.TILES]:
            self._tiles.table[:] = 0
        if which[inputs.NEIGHBOURS]:
            self._neighbours = Neighbours.of(
                np.zeros((0, len(whitening)), np.float32), np.zeros(0, np.int64), whitening
            )
        if which[inputs.TREES]:
            self._trees = Trees.fresh(outputs)
        if which[inputs.RECENT : inputs.INPUTS].any():
            self._recent = Recent.fresh(outputs)

    def _change_classes(self, change: ClassChange, labels_without_new: int) -> None:
        self.mend()
        self.classes = change.classes
        self._bias = change.means(self._bias, 0)
        self._blend.change_classes(change, float(self._bias[0]))
        if change.classes == 2:
            self._bias[0] = 1
        for part in self._slow, self._fast, self._offsets, self._twins, self._neighbours, self._recent:
            part.change_classes(change)
        log_odds = -float(np.log1p(labels_without_new))
        self._tiles.change_classes(change, log_odds)
        self._trees.change_classes(change, log_odds)

    def _carry_over(self, old: Singles, new: Singles, forward: Floats, backward: Floats) -> None:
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
def _write_slow_inputs(
    rows: Ints, labels: Ints, margins: Singles, bias: Singles, inputs: Singles, spoiled: Mask
) -> None:
    for item, label in enumerate(labels):
        for c in range(margins.shape[1]):
            # The other learners build on this margin, and must not be spoiled with it.
            if not np.isfinite(margins[item, c]):
                margins[item, c], spoiled[SLOW_MARGIN] = 0, True
            if label < 0:
                margin = inputs[rows[item], c, SLOW_MARGIN] = margins[item, c]
                inputs[rows[item], c, BIAS] = bias[c]
                # The squared hinge estimates 2p − 1.
                inputs[rows[item], c, SLOW_LOG_ODDS] = np.arctanh(min(max(margin, -LARGEST_MARGIN), LARGEST_MARGIN))
