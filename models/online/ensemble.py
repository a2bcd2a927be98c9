"""One model's members and their blend, on one feature map."""

import copy
import math
import traceback
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, room_for, writable
from driftchain.models.features import staleness, stream_units
from driftchain.models.features.cache import FeatureCache
from driftchain.models.features.feature_map import Expansion, FeatureMap, Features, describe
from driftchain.models.features.map_fitting import fit_feature_map
from driftchain.models.features.scaling import Scaling
from driftchain.models.online import blend, rota
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Member
from driftchain.models.online.members import MEMBERS
from driftchain.models.online.members.slow_chain import SlowChain
from driftchain.models.online.members.twins import Twins
from driftchain.models.online.refitting import fitting_rows, probe_rows, refit_on
from driftchain.models.online.served import Served
from driftchain.models.online.turn import Turn, by_class, outputs_for

# So that a turn's features stay in the processor's cache while the members take it one after another.
TURN_ITEMS = 1024


class Retraining(NamedTuple):
    margins_before: Floats
    margins_after: Floats
    stream_margins: Floats
    core_set_size: int
    twin_admissions: int


class Saved(TypedDict):
    classes: int
    trained: int  # the open step's samples that a rebuild has already learned
    scaling: State  # the fields of Scaling
    expansion: State  # those of Expansion
    basis: Any
    units: stream_units.Saved | None
    staleness: staleness.Saved
    members: dict[str, State]  # by name
    blend: blend.Saved
    spoiled: list[str]  # inputs that were left out for not being finite
    rota: rota.Saved | None


class Ensemble:
    """A member that fails, or whose numbers stop being finite, is left out of the blend and then reset alone."""

    def __init__(self, kernel: bool, saved: Saved | None = None) -> None:
        """A member that the saved state lacks starts afresh."""
        saved = writable(saved)
        self._kernel, self.wants_rebuild, self._streams = kernel, False, 0
        self.faults: list[str] = []  # for the engine to collect
        self.classes: int = saved["classes"] if saved else 0
        self._trained: int = saved["trained"] if saved else 0
        if saved:
            self._map = FeatureMap(Scaling(**saved["scaling"]), Expansion(**saved["expansion"]), saved["basis"])
        else:
            self._map = fit_feature_map(np.zeros((0, 0)), np.zeros(0, bool), kernel, 1)
        self._cache = FeatureCache(self._map.expansion)
        self._units = stream_units.StreamUnits(saved["units"] if saved else None)
        self._staleness = staleness.Staleness(saved["staleness"] if saved else None)
        self._rota = rota.Rota(saved["rota"] if saved else None)

        self._blend = blend.Blend([each for kind in MEMBERS for each in kind.inputs], saved["blend"] if saved else None)
        self.input_names = self._blend.names
        bounds = pairwise(accumulate((len(kind.inputs) for kind in MEMBERS), initial=1))
        self._columns = {kind.name: slice(*bound) for kind, bound in zip(MEMBERS, bounds, strict=True)}
        self._spoiled = np.isin(self.input_names, saved["spoiled"] if saved else [])
        kinds = [kind for kind in MEMBERS if kernel or not kind.is_nonlinear]
        self._members = {kind.name: kind(self._map, self.classes) for kind in kinds}
        for name, member in self._members.items():
            if saved and name in saved["members"]:
                member.restore(saved["members"][name])
            elif self.classes:
                self.wants_rebuild |= member.needs_history

    def state(self) -> Saved:
        return {
            "classes": self.classes,
            "trained": self._trained,
            "scaling": self._map.scaling._asdict(),
            "expansion": self._map.expansion._asdict(),
            "basis": self._map.basis,
            "units": self._units.state(),
            "staleness": self._staleness.state(),
            "members": {name: member.state() for name, member in self._members.items()},
            "blend": self._blend.state(),
            "spoiled": [name for name, is_spoiled in zip(self.input_names, self._spoiled, strict=True) if is_spoiled],
            "rota": self._rota.state(),
        }

    @property
    def categories(self) -> int:
        return len(self._map.expansion.categories)

    def blank_rows(self, cells: Floats, streams: Ints, classes: int) -> Served:
        return Served(cells, streams, outputs_for(self.classes), len(self.input_names), classes)

    def predict(self, served: Served) -> None:
        """Answer every row. This changes nothing in the ensemble."""
        rows = np.arange(len(served.streams))
        self._run(served, rows, served.streams, ~rows, self._spoiled.copy())

    def run(self, served: Served, rows: Ints, streams: Ints, labels: Ints) -> None:
        """Take these items in order: answer the row where the label is negative, and otherwise learn it."""
        self._run(served, rows, streams, labels, self._spoiled)

    def retrain(self, cells: Floats, streams: Ints, labels: Ints) -> Retraining:
        """Add a closed step to the slow chain."""
        self.mend()
        rows = np.arange(len(labels))
        places, _ = self._find_features(cells, streams, self._cache.close_step(len(labels)), rows, ~rows)
        scores, compact, wide = self._cache.features
        wide = wide.take(places, 0)
        before, core_set_size, new = wide @ self._slow.weights.T, 0, slice(self._trained, None)
        if self._trained < len(labels):
            link = wide[new], streams[new], labels[new], self._blend.worth
            core_set_size = self._train_slow_chain(lambda: self._slow.add_link(*link))
        self._trained = 0

        cells = self._units.converted(cells, streams)
        units_moved = self._units.judge_step(cells, streams)
        self.wants_rebuild |= self._staleness.judge_step(self._map, cells, scores.take(places, 0), units_moved)
        if self._rota.is_due(self._blend):
            costly = [member for member in self._members.values() if member.least_use]
            self._rota.review(self._blend, [(each.name, self._columns[each.name], each.least_use) for each in costly])
        twins = cast(Twins, self._members[Twins.name])
        margins = by_class(before, self.classes), by_class(wide @ self._slow.weights.T, self.classes)
        return Retraining(*margins, twins.margins(streams, places, compact), core_set_size, twins.take_admissions())

    def mend(self) -> None:
        """Reset the members that the blend found spoiled, or the blend itself."""
        if not math.isfinite(self._slow.weights.sum()):
            self._spoiled[self._columns[SlowChain.name]] = True
        if np.count_nonzero(self._spoiled):
            for name, member in list(self._members.items()):
                if self._spoiled[self._columns[name]].any():
                    self._reset(member, f"reset the {name}, whose numbers were not finite")
            self._spoiled[:] = False
        if not self._blend.is_finite:
            self._blend.start_afresh()
            self.faults.append("reset the blend, whose numbers were not finite")

    def take_unconverged(self) -> int:
        """How many solves have stopped short of their tolerance since this was last asked."""
        count = 0
        for member in self._members.values():
            count, member.unconverged = count + member.unconverged, 0
        return count

    def add_classes(
        self, classes: int, cells: Floats, streams: Ints, labels: Ints, open_rows: int
    ) -> ClassChange | None:
        """The others keep all that they have learned. Each new class starts out as one that the history never had."""
        if classes <= 2:
            self.classes = classes
            return None
        # A lone class was learned against a second that had yet to come.
        kept = max(self.classes, 2)
        change = ClassChange(kept, np.append(np.arange(kept), [-1] * (classes - kept)), len(labels))
        self._change_classes(change)
        self._staleness.blank_old_units(cells, open_rows)
        trained = np.arange(len(labels) - open_rows + self._trained)
        wide = self._describe(cells, streams, trained).wide
        self._train_slow_chain(lambda: self._slow.rerun(wide, labels[trained], self._blend.worth, kept))
        return change

    def keep_classes(self, kept: Mask) -> ClassChange:
        """Retire the others. At least two must stay."""
        self._change_classes(change := ClassChange(self.classes, np.flatnonzero(kept)))
        return change

    def rebuild(self, cells: Floats, streams: Ints, labels: Ints, is_text: Mask, open_rows: int) -> None:
        """Fit a new feature map to the history, and take every member over to it; or else change nothing."""
        self.mend()
        self.wants_rebuild = False
        self._staleness.note_rebuild(open_rows)
        try:
            units, explained = self._units.refitted(cells, streams, labels, is_text)
            self._staleness.keep_history(explained)
            self._staleness.blank_old_units(cells, open_rows)
            old = self._describe(cells, streams, probe_rows(len(labels))).compact
            cells = units.converted(cells, streams)
            refit, passes_over_rare = refit_on(
                cells, streams, labels, is_text, old, self._kernel, self.classes, self._blend.worth
            )
            members = {name: copy.copy(member) for name, member in self._members.items()}
            for member in members.values():
                member.rebuild(refit)
        except Exception:
            self.faults.append(f"a rebuild failed, so the feature map stays as it was\n{traceback.format_exc()}")
            return
        self._map, self._units, self._members = refit.feature_map, units, members
        self._trained = open_rows
        self._cache.start_over(self._map.expansion)
        self._staleness.note_map(self._map, cells[fitting_rows(len(labels))], passes_over_rare)

    def make_room(self, streams: int) -> None:
        if streams > self._streams:
            self._streams = room_for(streams)
            for member in self._members.values():
                member.make_room(self._streams)

    def retire_streams(self, slots: Ints) -> None:
        for member in self._members.values():
            member.retire_streams(slots)
        self._units.retire_streams(slots)
        self._cache.start_over(self._map.expansion)

    def uses_columns(self, slots: Ints) -> bool:
        return bool(np.isin(slots, [*self._map.scaling.columns, *self._map.expansion.text_columns]).any())

    @property
    def _slow(self) -> SlowChain:
        return cast(SlowChain, self._members[SlowChain.name])

    def _run(self, served: Served, rows: Ints, streams: Ints, labels: Ints, spoiled: Mask) -> None:
        if len(rows) > TURN_ITEMS:
            for start in range(0, len(rows), TURN_ITEMS):
                items = slice(start, start + TURN_ITEMS)
                self._run(served, rows[items], streams[items], labels[items], spoiled)
        elif self.classes:
            places, learned = self._find_features(served.cells, served.streams, served.stamps, rows, labels)
            margins = np.empty((len(rows), served.inputs.shape[1]), np.float32)
            features, resting, columns = self._cache.features, self._rota.resting_until, self._columns
            turn = Turn(rows, places, streams, labels, margins, self.classes, features, served.cells, served.inputs)
            lessons = turn.only_labels() if resting and 0 < learned < len(rows) else turn
            for name, member in self._members.items():
                if name not in resting:
                    member.run(turn, columns[name].start)
                elif learned:
                    member.run(lessons, columns[name].start)
            self._blend.run(served, rows, labels, self.classes, spoiled)

    def _find_features(self, cells: Floats, streams: Ints, stamps: Ints, rows: Ints, labels: Ints) -> tuple[Ints, int]:
        """Each item's place in the cache, and how many of the items are labels."""
        places, learned, missing, out = self._cache.find(rows, labels, stamps)
        if out:
            self._describe(cells, streams, missing, out)
        return places, learned

    def _describe(self, cells: Floats, streams: Ints, rows: Ints, out: Features | None = None) -> Features:
        if self._units:
            cells, rows = self._units.converted(cells[rows], streams[rows]), np.arange(len(rows))
        return describe(self._map.scaling, self._map.expansion, cells, rows, out)

    def _train_slow_chain(self, train: Callable[[], int | None]) -> int:
        try:
            return train() or 0
        except Exception:
            self._reset(self._slow, f"the slow chain failed, so it was reset\n{traceback.format_exc()}")
            return 0

    def _reset(self, member: Member, fault: str) -> None:
        self._members[member.name] = fresh = type(member)(self._map, self.classes)
        fresh.make_room(self._streams)
        self.wants_rebuild |= member.needs_history
        self.faults.append(fault)

    def _change_classes(self, change: ClassChange) -> None:
        self.mend()
        self.classes = change.classes
        self._blend.change_classes(change)
        for member in self._members.values():
            member.change_classes(change)
