"""One model's members and their blend, on one feature map."""

import copy
import math
import traceback
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
from msgspec.structs import replace

from driftchain.models.arrays import Floats, Ints, Mask, Singles, State, predictions_of, room_for, writable
from driftchain.models.features import staleness, stream_units
from driftchain.models.features.cache import FeatureCache
from driftchain.models.features.feature_map import Expansion, FeatureMap, Features, describe
from driftchain.models.features.map_fitting import fit_feature_map
from driftchain.models.features.scaling import FIRST_TRAIT, Scaling
from driftchain.models.online import blend, rota, thinning
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Member
from driftchain.models.online.members import MEMBERS
from driftchain.models.online.members.slow_chain import SlowChain
from driftchain.models.online.members.twins import Twins
from driftchain.models.online.refitting import History, fitting_rows, probe_rows, refit_on
from driftchain.models.online.served import Served
from driftchain.models.online.turn import Turn, by_class, outputs_for

# So that a turn's features stay in the processor's cache while the members take it one after another.
TURN_ITEMS = 1024
_ZERO = np.zeros(1, np.int64)  # numpy compares with an array faster than with a number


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
    thinning: thinning.Saved | None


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
        self.thinning = thinning.Thinning(saved["thinning"] if saved else None)
        self._thinned_by = self.thinning.log_odds(self.classes)
        self.input_names = self._blend.names
        bounds = pairwise(accumulate((len(kind.inputs) for kind in MEMBERS), initial=len(blend.OWN_INPUTS)))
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
            "thinning": self.thinning.state(),
        }

    @property
    def categories(self) -> int:
        return len(self._map.expansion.categories)

    @property
    def labels(self) -> int:
        return self._blend.labels

    @property
    def is_rare(self) -> bool:
        """Whether one class is nearly all."""
        return self.thinning.is_rare

    @property
    def columns(self) -> Ints:
        """The columns and traits that answers depend on, numbered as in `Scaling`."""
        own = [member.columns for member in self._members.values()]
        used = np.unique(np.concatenate([self._map.scaling.columns, self._map.expansion.text_columns, *own]))
        return used[used >= 0]

    def useless_traits(self) -> Ints:
        useless = np.concatenate([member.useless_columns() for member in self._members.values()])
        return np.setdiff1d(useless[useless >= FIRST_TRAIT], self._map.scaling.columns) - FIRST_TRAIT

    def blank_rows(self, cells: Floats, streams: Ints, classes: int, traits: int = 0) -> Served:
        return Served(cells, streams, outputs_for(self.classes), len(self.input_names), classes, traits)

    def predict(self, served: Served) -> None:
        """Answer every row. This changes nothing in the ensemble."""
        rows, labels, _ = predictions_of(len(served.streams))
        self._run(served, rows, served.streams, labels, None, self._spoiled.copy())

    def run(self, served: Served, rows: Ints, streams: Ints, labels: Ints) -> Ints:
        """Take these items in order: answer the row where the label is negative, and otherwise learn it.

        Returns the items that are samples for the history.
        """
        kept = self.thinning.kept_items(labels)
        self._run(served, rows, streams, labels, kept, self._spoiled)
        return (labels >= _ZERO if kept is None else kept & (labels >= _ZERO)).nonzero()[0]

    def review_thinning(self, counts: Ints) -> Mask | None:
        """As `Thinning.review`. The history must lose those rows before the rebuild that this calls for."""
        if rare_share := self.thinning.rare_share(counts, False):
            self._blend.limit_noise(rare_share)
        self.wants_rebuild |= bool(rare_share) != self.is_rare and int(counts.sum()) >= thinning.FEWEST_LABELS
        if (halved := self.thinning.review(counts)) is not None:
            self.wants_rebuild, self._thinned_by = True, self.thinning.log_odds(self.classes)
        return halved

    def retrain(self, cells: Floats, streams: Ints, labels: Ints, traits: Singles) -> Retraining:
        """Add a closed step to the slow chain."""
        self.mend()
        rows = np.arange(len(labels))
        places, _ = self._find_features(cells, traits, streams, self._cache.close_step(len(labels)), rows, ~rows)
        scores, compact, wide = self._cache.features
        wide = wide.take(places, 0)
        before, core_set_size, new = wide @ self._slow.weights.T, 0, slice(self._trained, None)
        if self._trained < len(labels):
            link = wide[new], streams[new], labels[new], self._blend.worth
            core_set_size = self._guarded(self._slow, lambda: self._slow.add_link(*link))
        self._trained = 0

        cells = self._units.converted(cells, streams)
        units_moved = self._units.judge_step(cells, streams)
        self.wants_rebuild |= self._staleness.judge_step(self._map, cells, scores.take(places, 0), units_moved)
        for name, member in list(self._members.items()):
            if member.has_whole_answer and name not in self._rota.resting_until:
                self._guarded(member, member.close_step)
        if not self._blend.leans and self._rota.is_due(self._blend):
            costly = [member for member in self._members.values() if member.least_use]
            self._rota.review(self._blend, [(each.name, self._columns[each.name], each.least_use) for each in costly])
        twins = cast(Twins, self._members[Twins.name])
        margins = by_class(before, self.classes), by_class(wide @ self._slow.weights.T, self.classes)
        return Retraining(*margins, twins.margins(streams, places, compact), core_set_size, twins.take_admissions())

    def review_blend(self, was_misled: bool) -> None:
        """Call after each step. If its labels misled the blend, that forgets them."""
        if was_misled:
            self._blend.go_back()
        self._blend.mark()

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
        self, classes: int, cells: Floats, streams: Ints, labels: Ints, traits: Singles, open_rows: int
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
        wide = self._describe(cells, traits, streams, trained).wide
        self._guarded(self._slow, lambda: self._slow.rerun(wide, labels[trained], self._blend.worth, kept))
        return change

    def keep_classes(self, kept: Mask) -> ClassChange:
        """Retire the others. At least two must stay."""
        self._change_classes(change := ClassChange(self.classes, np.flatnonzero(kept)))
        return change

    def rebuild(
        self,
        cells: Floats,
        streams: Ints,
        labels: Ints,
        traits: Singles,
        is_text: Mask,
        entity_traits: Ints,
        open_rows: int,
    ) -> None:
        """Fit a new feature map to the history, and take every member over to it; or else change nothing."""
        self.mend()
        self.wants_rebuild = False
        self._staleness.note_rebuild(open_rows)
        rare_share = self.thinning.rare_share(np.bincount(labels, minlength=self.classes), self._blend.is_untaught)
        self.thinning.is_rare = bool(rare_share)
        try:
            units, explained = self._units.refitted(cells, streams, labels, is_text)
            self._staleness.keep_history(explained)
            self._staleness.blank_old_units(cells, open_rows)
            old = self._describe(cells, traits, streams, probe_rows(len(labels))).compact
            weights = self.thinning.weights(labels)
            history, cells = (
                History(cells, streams, labels, traits, weights, is_text, self.is_rare, entity_traits),
                units.converted(cells, streams),
            )
            refit, passes_over_rare = refit_on(history, cells, old, self._kernel, self.classes, self._blend.worth)
            members = {name: copy.copy(member) for name, member in self._members.items()}
            for member in members.values():
                member.rebuild(refit)
        except Exception:
            self.faults.append(f"a rebuild failed, so the feature map stays as it was\n{traceback.format_exc()}")
            return
        self._map, self._units, self._members = refit.feature_map, units, members
        self._trained = open_rows
        leans = self.is_rare and any(member.has_whole_answer for member in members.values())
        if leans != self._blend.leans:
            self._blend.lean(leans)
            self._rota.start_over(name for name, member in members.items() if leans and member.needs_common_classes)
        if rare_share:
            self._blend.limit_noise(rare_share)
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

    def retire_columns(self, columns: Ints, traits: Ints) -> None:
        numbers = np.append(columns, FIRST_TRAIT + traits)
        for member in self._members.values():
            member.retire_columns(numbers)
        self.wants_rebuild |= bool(
            np.isin(numbers, [*self._map.scaling.columns, *self._map.expansion.text_columns]).any()
        )

    @property
    def _slow(self) -> SlowChain:
        return cast(SlowChain, self._members[SlowChain.name])

    def _run(self, served: Served, rows: Ints, streams: Ints, labels: Ints, kept: Mask | None, spoiled: Mask) -> None:
        if len(rows) > TURN_ITEMS:
            for start in range(0, len(rows), TURN_ITEMS):
                items = slice(start, start + TURN_ITEMS)
                self._run(
                    served, rows[items], streams[items], labels[items], None if kept is None else kept[items], spoiled
                )
        elif self.classes:
            margins, cells, traits = (
                np.empty((len(rows), served.inputs.shape[1]), np.float32),
                served.cells,
                served.traits,
            )
            whole = Turn(
                rows,
                rows,
                streams,
                labels,
                margins,
                self.classes,
                self._cache.features,
                cells,
                traits,
                served.words,
                served.inputs,
            )
            thinned = whole if kept is None else whole.only(kept)
            thinned.places, learned = self._find_features(
                cells, traits, served.streams, served.stamps, thinned.rows, thinned.labels
            )
            thinned.features, resting, columns = self._cache.features, self._rota.resting_until, self._columns
            lessons = thinned.only(thinned.labels >= 0) if resting and 0 < learned < len(thinned.rows) else thinned
            for name, member in self._members.items():
                if name not in resting:
                    member.run(whole if kept is None or member.takes_every_label else thinned, columns[name].start)
                elif learned:
                    member.run(
                        replace(lessons, is_rest=True) if member.takes_every_label else lessons, columns[name].start
                    )
            self._blend.run(served, rows, labels, self.classes, self._thinned_by, spoiled)

    def _find_features(
        self, cells: Floats, traits: Singles, streams: Ints, stamps: Ints, rows: Ints, labels: Ints
    ) -> tuple[Ints, int]:
        """Each item's place in the cache, and how many of the items are labels."""
        places, learned, missing, out = self._cache.find(rows, labels, stamps)
        if out:
            self._describe(cells, traits, streams, missing, out)
        return places, learned

    def _describe(
        self, cells: Floats, traits: Singles, streams: Ints, rows: Ints, out: Features | None = None
    ) -> Features:
        if self._units:
            cells, traits, rows = self._units.converted(cells[rows], streams[rows]), traits[rows], np.arange(len(rows))
        return describe(self._map.scaling, self._map.expansion, cells, rows, out, traits)

    def _guarded(self, member: Member, train: Callable[[], int | None]) -> int:
        try:
            return train() or 0
        except Exception:
            self._reset(member, f"the {member.name} failed, so it was reset\n{traceback.format_exc()}")
            return 0

    def _reset(self, member: Member, fault: str) -> None:
        self._members[member.name] = fresh = type(member)(self._map, self.classes)
        fresh.make_room(self._streams)
        self.wants_rebuild |= member.needs_history or member.has_whole_answer
        self.faults.append(fault)

    def _change_classes(self, change: ClassChange) -> None:
        self.mend()
        self.classes = change.classes
        self._blend.change_classes(change)
        self.thinning.renumber_classes(change.numbers)
        self._thinned_by = self.thinning.log_odds(self.classes)
        for member in self._members.values():
            member.change_classes(change)
