"""Boosted trees, the main learner for a rare class. They read the cells and the traits, and learn from a casebook.

The forest is the mean of a few groves, each boosted by itself. The oldest is grown again when enough has been learned.
"""

import copy
import math
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles, State, grown, only_kept, renumbering
from driftchain.models.compiled import compiled, jitable
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.features.map_fitting import varying_columns
from driftchain.models.features.scaling import FIRST_TRAIT
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.members import casebook
from driftchain.models.online.members.case_regression import Regression, describe_case, fit_regression, no_regression
from driftchain.models.online.members.casebook import MOST_CASES, MOST_SOURCES, STREAM, Casebook
from driftchain.models.online.thinning import RARE
from driftchain.models.online.turn import Turn, outputs_for, sign_for, signs_for
from driftchain.models.solvers.boosting import BINS, DEPTH, LEAVES, RIDGE, Bins, boost

GROVES, TREES, RATE = 4, 32, 0.25
LEAST_ROWS, LEAST_ROWS_OF_ENTITIES = 250, 1000  # to start on, unless a class is rare
MOST_CELLS, MOST_CATEGORIES = 96, 48
EDGE_ROWS, BLOCK_ROWS = 512, 256
# With a rare class, a grove is grown each time the labels have grown by this share, within bounds on the work.
GROWTH, FEWEST_LABELS_PER_CASE, MOST_LABELS_PER_CASE = 0.15, 1.0, 2.0
# Otherwise the next after n labels comes in n²/RENEWAL_WORK more, so a slow stream gets far more work for each label.
RENEWAL_WORK, LEAST_GROWTH = 20_000, 0.08
CASES_PER_LOOK = 64  # for a change
LEAST_RENEWAL = 0.02  # of the cases, without which there is nothing new to learn
# A source is useless once so many rare cases have had it, if its splits have gained less than this share of all.
JUDGED_CASES, LEAST_GAIN_SHARE = 100, 0.01


class Saved(TypedDict):
    cases: casebook.Saved
    sources: Ints  # trees by nodes, into the casebook's
    bounds: Singles  # the same: a value from the first to the second goes right
    leaves: Singles  # trees by leaves by outputs, in log odds
    curvatures: Singles  # the same
    regression: State  # the fields of Regression
    gains: Floats  # of each source's splits, fading
    grown: int  # groves, ever
    seen: int  # the casebook's counts when the last was
    kept: int
    is_rare: bool
    has_entities: bool
    look_at: int  # the count of cases at which to look for a change again
    changed_at: int  # the count of labels at the last


class Forest(Member):
    name = "forest"
    inputs = (
        Input("forest", 0.6, is_vote=True, is_whole=True, rare_prior=1.2, is_regrown=True),
        Input("case regression", 0.1, is_vote=True, is_whole=True, rare_prior=0.65),
    )
    is_nonlinear = takes_every_label = True
    least_use = 0.002

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._case, self._nodes = np.empty(MOST_SOURCES, np.float32), np.empty(GROVES * TREES, np.uint32)
        self._terms = np.empty(1 + MOST_SOURCES + MOST_CATEGORIES, np.float32)
        self._start(classes)

    def state(self) -> Saved:
        return {
            "cases": self._cases.state(),
            "sources": self._sources,
            "bounds": self._bounds,
            "leaves": self._leaves,
            "curvatures": self._curvatures,
            "regression": self._regression._asdict(),
            "gains": self._gains,
            "grown": self._grown,
            "seen": self._seen,
            "kept": self._kept,
            "is_rare": self._is_rare,
            "has_entities": self._has_entities,
            "look_at": self._look_at,
            "changed_at": self._changed_at,
        }

    def restore(self, saved: Saved) -> None:
        self._cases, self._gains = Casebook(self._classes, saved["cases"]), saved["gains"]
        self._sources, self._bounds, self._leaves = saved["sources"], saved["bounds"], saved["leaves"]
        self._curvatures, self._regression = saved["curvatures"], Regression(**saved["regression"])
        self._grown, self._seen, self._kept = saved["grown"], saved["seen"], saved["kept"]
        self._is_rare, self._look_at, self._changed_at = saved["is_rare"], saved["look_at"], saved["changed_at"]
        self._has_entities = saved["has_entities"]

    @property
    def has_whole_answer(self) -> bool:
        return bool(len(self._leaves))

    @property
    def columns(self) -> Ints:
        return self._cases.sources

    def useless_columns(self) -> Ints:
        if not self.has_whole_answer:
            return self.columns
        values, labels, weights = self._cases.cases()
        judged = np.count_nonzero(~np.isnan(values[labels != np.bincount(labels, weights).argmax()]), axis=0)
        useless: Ints = self.columns[(judged >= JUDGED_CASES) & (self._gains < LEAST_GAIN_SHARE * self._gains.sum())]
        return useless

    def run(self, turn: Turn, column: int) -> None:
        if not len(self._leaves):
            return
        cases, nodes = self._cases, self._nodes[: 0 if turn.is_rest else len(self._leaves)]
        cases.make_room(len(turn.rows))
        cases.seen, cases.kept = _run(
            turn.rows, turn.streams, turn.labels, turn.cells, turn.traits, turn.inputs, column,
            self._sources, self._bounds, self._leaves, self._curvatures, *self._regression,
            self._terms, self._case, nodes, *cases.arrays,
        )  # fmt: skip

    def change_classes(self, change: ClassChange) -> None:
        self._classes, self._leaves = change.classes, change.means(self._leaves, 2, change.log_odds / TREES)
        self._curvatures = change.spreads(self._curvatures, 2, RIDGE)
        self._regression = self._regression.after(change)
        self._cases.renumber_classes(change.numbers, change.classes)

    def rebuild(self, refit: Refit) -> None:
        """It starts here, but not while a class may yet prove rare: that calls for other sources."""
        count = len(refit.labels)
        is_even = count >= LEAST_ROWS and np.bincount(refit.labels).max() < (1 - RARE) * count
        if not (refit.is_rare or is_even or (len(refit.entity_traits) and count >= LEAST_ROWS_OF_ENTITIES)):
            self._start(refit.classes)
            return
        scaling, expansion, _ = refit.feature_map
        categories = np.array([*expansion.text_columns[:MOST_CELLS], *[STREAM] * bool(np.ptp(refit.streams))], np.int64)
        # A rare class has too few labels to choose among them all.
        offered = scaling.traits if refit.is_rare else varying_columns(refit.traits[refit.fitted]).nonzero()[0]
        traits = FIRST_TRAIT + np.union1d(offered, refit.entity_traits)
        sources = np.concatenate((categories, scaling.columns[scaling.columns < FIRST_TRAIT][:MOST_CELLS], traits))
        self._cases, self._is_rare = copy.copy(self._cases), refit.is_rare
        self._has_entities = bool(len(refit.entity_traits))
        self._cases.add_sources(sources, np.arange(len(sources)) < len(categories))
        self._gains = grown(self._gains, len(self._cases.sources))
        if not len(self._leaves) and len(sources):
            self._cases.start_from(refit.cells, refit.traits, refit.streams, refit.labels, refit.weights)
            self._classes = refit.classes
            self._grow()

    def close_step(self) -> None:
        cases, held = self._cases, min(self._cases.kept, MOST_CASES)
        if self._is_rare and cases.kept >= self._look_at:
            self._look_at = cases.kept + CASES_PER_LOOK
            if (since := cases.fade_if_outdated()) is not None:
                self._changed_at = cases.seen - since
                self._grow(keep=0)
        age = cases.seen - self._changed_at
        fresh = min(held, age / 2)  # about so many of the cases still count
        if self._is_rare:
            pause = max(GROWTH * age, FEWEST_LABELS_PER_CASE * fresh)
        else:
            pause = self._kept * max(self._kept / RENEWAL_WORK, LEAST_GROWTH)
        if (
            cases.seen - self._seen >= min(pause, MOST_LABELS_PER_CASE * held)
            and cases.kept - self._kept > LEAST_RENEWAL * fresh
        ):
            self._grow()

    def retire_columns(self, numbers: Ints) -> None:
        stays = ~np.isin(self._cases.sources, numbers)
        self._cases.keep_sources(stays)
        self._gains, self._sources = only_kept(self._gains, stays), renumbering(stays)[self._sources]
        self._bounds[self._sources < 0], self._sources = np.nan, self._sources.clip(0)
        regression = self._regression.only(stays[self._regression.sources])
        self._regression = regression._replace(sources=renumbering(stays)[regression.sources])
        if not stays.any():
            self._start(self._classes)

    def retire_streams(self, slots: Ints) -> None:
        self._cases.retire_streams(slots)
        is_stream, regression = self._cases.sources == STREAM, self._regression
        self._bounds[is_stream[self._sources] & np.isin(self._bounds[:, :, 0], slots)] = np.nan
        self._regression = regression.only(~(is_stream[regression.sources] & np.isin(regression.centres, slots)))

    def _start(self, classes: int) -> None:
        self._classes, self._cases, self._gains = classes, Casebook(classes), np.zeros(0)
        self._sources, self._bounds = np.zeros((0, LEAVES), np.int64), np.zeros((0, LEAVES, 2), np.float32)
        self._leaves = np.zeros((0, LEAVES, outputs_for(classes)), np.float32)
        self._curvatures, self._regression = self._leaves.copy(), no_regression()
        self._grown = self._seen = self._kept = self._look_at = self._changed_at = 0
        self._is_rare = self._has_entities = False

    def _grow(self, keep: int = GROVES - 1) -> None:
        (values, labels, weights), random = self._cases.cases(), np.random.default_rng(self._grown)
        sources, edges, is_category = _candidates(values, self._cases.is_category, random)
        if not len(sources):
            return
        bins = np.empty((len(sources), len(values)), np.uint8)
        _bin(values, sources, edges, is_category, bins)
        before = self._gains[sources] / np.bincount(sources)[sources]  # a source's categories share its gain
        gains, is_positive = before.copy(), signs_for(labels, outputs_for(self._classes)) > 0
        columns, cuts, leaves, curvatures = boost(bins, is_positive, TREES, RATE, weights, gains, self._grown)
        self._gains = (self._gains + np.bincount(sources, gains - before, len(self._gains))) / 2

        if self._is_rare or self._has_entities:
            categories = np.where(is_category, edges[:, 0], np.float32(np.nan))
            self._regression = fit_regression(values, is_positive, weights, sources, categories, self._regression)
        else:  # it would only repeat the member that is a regression
            self._regression = no_regression()
        lows = np.where(cuts < BINS - 1, edges[columns, cuts.clip(0, BINS - 2)], np.float32(np.nan))
        bounds = np.stack((lows, np.where(is_category[columns], lows, np.float32(np.inf))), axis=2)
        kept = slice(max(len(self._leaves) - keep * TREES, 0), None)
        self._sources = np.concatenate((self._sources[kept], sources[columns]))
        self._bounds = np.concatenate((self._bounds[kept], bounds))
        self._leaves = np.concatenate((self._leaves[kept], leaves.astype(np.float32)))
        self._curvatures = np.concatenate((self._curvatures[kept], curvatures))
        self._grown, self._seen, self._kept = self._grown + 1, self._cases.seen, self._cases.kept


def _candidates(values: Singles, is_category: Mask, random: np.random.Generator) -> tuple[Ints, Singles, Mask]:
    """What a tree may split on: each number, with the edges of its bins, and each common category, as its one edge."""
    sample = np.sort(values[random.integers(len(values), size=EDGE_ROWS)].T)
    filled = np.count_nonzero(sample == sample, axis=1)
    numbers = (~is_category & (filled > 0)).nonzero()[0]
    edges = sample[numbers[:, None], np.arange(BINS - 1) * filled[numbers, None] // (BINS - 1)]
    edges[:, 0] = -np.inf  # so that the first bin holds the missing values alone
    keys = sample[is_category].view(np.uint32) + (is_category.nonzero()[0][:, None] << 32)
    keys, counts = np.unique(keys[~np.isnan(sample[is_category])], return_counts=True)
    keys = keys[np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts > 3))]]
    categories = np.repeat(keys.astype(np.uint32).view(np.float32)[:, None], BINS - 1, 1)
    sources = np.concatenate((numbers, keys >> 32))
    return sources, np.concatenate((edges, categories)), np.arange(len(sources)) >= len(numbers)


@compiled
def _bin(values: Singles, sources: Ints, edges: Singles, is_category: Mask, bins: Bins) -> None:
    """It counts the edges below each value for a block of rows at once, which vectorizes."""
    block, below = np.empty(BLOCK_ROWS, np.float32), np.empty(BLOCK_ROWS, np.int32)
    for start in range(0, len(values), BLOCK_ROWS):
        rows = min(BLOCK_ROWS, len(values) - start)
        for j in range(len(sources)):
            for i in range(rows):
                block[i] = values[np.uint64(start + i), np.uint64(sources[j])]
                below[i] = is_category[j] & (block[i] == edges[j, 0])
            for edge in range(0, 0 if is_category[j] else BINS - 1, 3):
                low, middle, high = edges[j, edge], edges[j, edge + 1], edges[j, edge + 2]
                for i in range(rows):
                    below[i] += np.int32(low <= block[i]) + np.int32(middle <= block[i]) + np.int32(high <= block[i])
            for i in range(rows):
                bins[j, np.uint64(start + i)] = below[i]


@jitable
def _as_input(log_odds: Real, outputs: int) -> Real:
    """Among many classes the blend's softmax needs the logarithms of probabilities, and not of odds."""
    return (log_odds if outputs == 1 else min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds)))) / 2


@compiled
def _run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    cells: Floats,
    traits: Singles,
    inputs: Singles,
    column: int,
    splits: Ints,
    bounds: Singles,
    leaves: Singles,
    curvatures: Singles,
    term_sources: Ints,
    centres: Singles,
    gains: Singles,
    coefficients: Singles,
    terms: Singles,
    case: Singles,
    nodes: NDArray[np.uint32],
    sources: Ints,
    counts: Floats,
    seen: int,
    kept: int,
    kept_values: Singles,
    kept_labels: Ints,
    kept_weights: Singles,
    kept_scores: Singles,
) -> tuple[int, int]:
    """A label that the casebook keeps also moves its leaves, as far as it would have when they were fitted.

    There are `nodes` for each tree, or none if the trees are to be left alone.
    """
    outputs, groves = leaves.shape[2], len(nodes) / TREES
    for item in range(len(rows)):
        row, label, weight, served = rows[item], labels[item], 0.0, 0.0
        if label >= 0:
            seen, output = seen + 1, label if outputs > 1 else 0
            served = sign_for(label, output, outputs) * inputs[row, output, column]
            rarest = casebook.count_label(counts, seen, label)
            mistake = math.exp(2 * inputs[row, rarest, column]) if outputs > 1 else 1 / (1 + math.exp(2 * served))
            weight = casebook.weight_of(counts, seen, label, rarest, mistake if served else 0.0)
            if not weight:
                continue
        # A label that comes with its event finds the case and its leaves as the answer left them.
        is_at_hand = label >= 0 and item > 0 and rows[item - 1] == row and labels[item - 1] < 0
        for j in range(0 if is_at_hand else len(sources)):
            case[j] = casebook.value_of(sources[j], cells, traits, row, streams[item])
        if label < 0:
            describe_case(case, term_sources, centres, gains, terms)
        for c in range(len(coefficients) * (label < 0)):
            total = np.float32(0)
            for j in range(coefficients.shape[1]):
                total += coefficients[c, j] * terms[j]
            inputs[row, c, column + 1] = _as_input(total, outputs)
        for tree in range(0 if is_at_hand else len(nodes)):
            nodes[tree] = 1
        for _ in range(0 if is_at_hand else DEPTH):  # level by level, so that the trees' loads overlap
            for tree in range(len(nodes)):
                node = nodes[tree]
                value = case[np.uint64(splits[tree, node])]
                nodes[tree] = 2 * node + ((value >= bounds[tree, node, 0]) & (value <= bounds[tree, node, 1]))
        for c in range(outputs):
            total = np.float32(0)
            for tree in range(len(nodes)):
                total += leaves[tree, np.uint32(nodes[tree] - LEAVES), c]
            if label < 0:
                inputs[row, c, column] = _as_input(total / groves, outputs)
                continue
            probability = 1 / (1 + math.exp(-total / groves))
            error, bend = (sign_for(label, c, outputs) + 1) / 2 - probability, probability * (1 - probability)
            for tree in range(len(nodes)):
                leaf = np.uint32(nodes[tree] - LEAVES)
                curvatures[tree, leaf, c] += weight * bend
                leaves[tree, leaf, c] += RATE * weight * error / curvatures[tree, leaf, c]
        if label >= 0:
            at, kept = kept % MOST_CASES, kept + 1
            kept_labels[at], kept_weights[at], kept_scores[at] = label, weight, served
            for j in range(len(sources)):
                kept_values[at, j] = case[j]
    return seen, kept
