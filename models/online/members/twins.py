"""Each stream's TPMSVM, linear in the compact features, updated by generalized KKT as its labels arrive."""

import math
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles, grown
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.turn import Turn
from driftchain.models.solvers.plane import (
    automatic_thresholds,
    plane_bias,
    project_weights,
    select_rows,
    solve_plane,
    upper_bound,
)

RING = 192
LABELS_PER_UPDATE = 32
NU = 0.8
TOLERANCE = 3e-2
MOST_SWEEPS = 1000
CLIP = 3.0

Classes = NDArray[np.uint8]


class Saved(TypedDict):
    counts: Ints  # each stream's labels so far
    planes: Floats  # streams by classes by (w, b)/|w|; all 0 where the twin abstains
    admissions: int
    # The filled places of every stream's ring, end to end.
    samples: Singles
    labels: Classes
    weights: Floats
    in_problem: Mask


class Twins(Member):
    """Every array has a row for each stream. A ring holds the stream's newest samples; `in_problem` marks the kept."""

    name = "twins"
    inputs = (Input("twin"),)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        size = len(feature_map.expansion.whitening)
        self._samples: Singles = np.zeros((0, RING, size), np.float32)
        self._labels = np.zeros((0, RING), np.uint8)
        self._weights, self._in_problem = np.zeros((0, RING)), np.zeros((0, RING), bool)
        self._counts, self._planes = np.zeros(0, np.int64), np.zeros((0, max(classes, 2), size + 1))
        self._admissions = 0

    def state(self) -> Saved:
        filled = self._filled()
        return {
            "counts": self._counts,
            "planes": self._planes,
            "admissions": self._admissions,
            "samples": self._samples[filled],
            "labels": self._labels[filled],
            "weights": self._weights[filled],
            "in_problem": self._in_problem[filled],
        }

    def restore(self, saved: Saved) -> None:
        self.make_room(len(saved["counts"]))
        self._counts, self._planes, self._admissions = saved["counts"], saved["planes"], saved["admissions"]
        filled = self._filled()
        self._samples[filled], self._labels[filled] = saved["samples"], saved["labels"]
        self._weights[filled], self._in_problem[filled] = saved["weights"], saved["in_problem"]

    def run(self, turn: Turn, column: int) -> None:
        item, count = -1, len(turn.rows)
        while count > (item := _run_until_update(
            item + 1, turn.rows, turn.places, turn.streams, turn.labels, turn.features.compact, turn.inputs, column,
            self._samples, self._labels, self._weights, self._in_problem, self._counts, self._planes,
        )):  # fmt: skip
            self._admissions += self._solve(turn.streams[item])

    def change_classes(self, change: ClassChange) -> None:
        """A twin that still holds a sample of a retired class starts afresh."""
        labels = change.numbers[self._labels * self._filled()]
        self.retire_streams(np.flatnonzero(((labels < 0) & self._filled()).any(axis=1)))
        self._labels = labels.clip(0).astype(np.uint8)
        self._planes = grown(np.compress(change.numbers[:-1] >= 0, self._planes, 1), 0, change.classes)

    def rebuild(self, refit: Refit) -> None:
        """Carry the rings over to the new compact features, and solve them again."""
        filled, matrix, shift = self._filled(), refit.forward[:-1], refit.forward[-1]
        samples = np.zeros((*filled.shape, len(shift)), np.float32)
        samples[filled] = self._samples[filled] @ matrix.astype(np.float32) + shift
        self._samples, self._planes = samples, np.zeros((*self._planes.shape[:2], len(shift) + 1))
        for stream in np.flatnonzero(self._counts >= LABELS_PER_UPDATE).tolist():
            self._solve(stream)

    def make_room(self, streams: int) -> None:
        self._samples, self._labels = grown(self._samples, streams), grown(self._labels, streams)
        self._weights, self._in_problem = grown(self._weights, streams), grown(self._in_problem, streams)
        self._counts, self._planes = grown(self._counts, streams), grown(self._planes, streams)

    def retire_streams(self, slots: Ints) -> None:
        self._counts[slots] = self._planes[slots] = 0

    def margins(self, streams: Ints, places: Ints, compact: Singles) -> Floats:
        """Each sample's distance from its own stream's planes."""
        margins = np.zeros((len(streams), self._planes.shape[1]))
        _margins(self._planes, streams, places, compact, margins)
        return margins

    def take_admissions(self) -> int:
        admissions, self._admissions = self._admissions, 0
        return admissions

    def _solve(self, stream: int) -> int:
        ring = self._samples[stream], self._labels[stream], self._weights[stream], self._in_problem[stream]
        admissions, unconverged = _update(*ring, self._counts[stream], self._planes[stream], np.empty(ring[0].shape))
        self.unconverged += unconverged
        return admissions

    def _filled(self) -> Mask:
        return np.arange(RING) < self._counts[:, None]


@jitable
def _distance(planes: Floats, c: int, samples: Singles, row: int) -> Real:
    distance = planes[c, samples.shape[1]]
    for k in range(samples.shape[1]):
        distance += planes[c, k] * samples[row, k]
    return distance


@compiled
def _margins(planes: Floats, streams: Ints, places: Ints, compact: Singles, margins: Floats) -> None:
    for item in range(len(streams)):
        for c in range(planes.shape[1] if streams[item] >= 0 else 0):
            margins[item, c] = _distance(planes[streams[item]], c, compact, places[item])


@compiled
def _run_until_update(
    start: int,
    rows: Ints,
    places: Ints,
    streams: Ints,
    labels: Ints,
    compact: Singles,
    inputs: Singles,
    column: int,
    samples: Singles,
    ring_labels: Classes,
    weights: Floats,
    in_problem: Mask,
    counts: Ints,
    planes: Floats,
) -> int:
    """Returns the item after which its stream's twin must be solved again, or the number of items."""
    classes = planes.shape[1]
    for item in range(start, len(rows)):
        stream = streams[item]
        if stream < 0:
            continue
        if labels[item] < 0:
            last = 0.0
            for c in range(classes):
                margin = min(max(_distance(planes[stream], c, compact, places[item]), -CLIP), CLIP)
                inputs[rows[item], c if classes > 2 else 0, column] = margin if classes > 2 else (margin - last) / 2
                last = margin
            continue
        at = counts[stream] % RING
        for k in range(compact.shape[1]):
            samples[stream, at, k] = compact[places[item], k]
        ring_labels[stream, at], weights[stream, at], in_problem[stream, at] = labels[item], 0.0, False
        counts[stream] += 1
        if counts[stream] % LABELS_PER_UPDATE == 0:
            return item
    return len(rows)


@compiled
def _update(
    samples: Singles, labels: Classes, weights: Floats, in_problem: Mask, count: int, planes: Floats, rows: Floats
) -> tuple[int, int]:
    """Admit the newest samples and solve each class's plane again. Counts rows admitted, and solves cut short."""
    filled, size = min(count, RING), samples.shape[1]
    own, is_new, kept = np.empty(RING, np.int64), np.empty(RING, np.bool_), np.empty(RING, np.bool_)
    distances, solution, pulls = np.empty(RING), np.empty(RING), np.empty(RING)
    everything, others = np.empty(size), np.empty(size)
    for k in range(size):
        everything[k] = 0
    for at in range(filled):
        for k in range(size):
            everything[k] += samples[at, k]
    admissions = unconverged = 0
    for c in range(len(planes)):
        # Without a plane there is nothing to judge rows by, so all are new and all are admitted.
        unjudged, n = True, 0
        for k in range(size + 1):
            unjudged &= planes[c, k] == 0
        for at in range(filled):
            own[n] = at
            n += labels[at] == c
        for k in range(size):
            others[k] = everything[k]
        for i in range(n):
            at = own[i]
            distances[i], solution[i], kept[i] = _distance(planes, c, samples, at), weights[at], in_problem[at]
            is_new[i] = unjudged or (count - 1 - at) % RING < LABELS_PER_UPDATE
            for k in range(size):
                others[k] -= samples[at, k]
        for k in range(size + 1):
            planes[c, k] = 0
        if n == 0 or n == filled:
            continue
        keep_within, admit_within = automatic_thresholds(distances[:n], is_new, kept)
        admissions += select_rows(distances[:n], solution, is_new, kept, keep_within, admit_within, NU)

        for k in range(size):
            others[k] /= filled - n
        bound, chosen = upper_bound(NU, n), 0
        for i in range(n):
            at = own[i]
            in_problem[at], weights[at] = kept[i], 0.0
            if kept[i]:
                pull = 0.0
                for k in range(size):
                    rows[chosen, k] = samples[at, k]
                    pull += samples[at, k] * others[k]
                own[chosen], solution[chosen], distances[chosen], pulls[chosen] = at, solution[i], distances[i], pull
                chosen += 1
        project_weights(solution[:chosen], distances, bound)
        total, scores, gap = solve_plane(rows[:chosen], False, pulls, solution, bound, TOLERANCE, whole(MOST_SWEEPS))
        unconverged += gap > TOLERANCE
        for i in range(chosen):
            weights[own[i]] = solution[i]

        squares = 0.0
        for k in range(size):
            squares += (total[k] - others[k]) * (total[k] - others[k])
        # Where μ lies in the class's reduced hull, there is no plane to tell them apart.
        scale = 1 / math.sqrt(squares) if squares > TOLERANCE * TOLERANCE else 0.0
        for k in range(size):
            planes[c, k] = (total[k] - others[k]) * scale
        planes[c, size] = plane_bias(solution[:chosen], scores, bound) * scale
    return admissions, unconverged
