"""Each stream's TPMSVM, linear in the compact features, updated by generalized KKT as its labels arrive."""

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Singles, State, grown
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import TWIN, Turn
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


class Twins:
    """Every array has a row for each stream. A ring holds the stream's newest samples; `in_problem` marks the kept."""

    def __init__(self, state: State | None = None, compact_size: int = 0) -> None:
        self.samples: Singles = np.zeros((0, RING, compact_size), np.float32)
        self.labels = np.zeros((0, RING), np.uint8)
        self.weights = np.zeros((0, RING))
        self.in_problem = np.zeros((0, RING), bool)
        self.counts = np.zeros(0, np.int64)
        # Streams by classes by (w, b)/|w|; all 0 where the twin abstains.
        self.planes = np.zeros((0, 0, compact_size + 1))
        self.admissions = 0
        if state:
            self.counts, self.planes = np.array(state["counts"]), np.array(state["planes"])
            self.admissions = state["admissions"]
            for name, rows in state["rings"].items():
                ring = np.zeros((len(self.counts), RING, *rows.shape[1:]), rows.dtype)
                ring[self._filled()] = rows
                setattr(self, name, ring)

    def state(self) -> State:
        filled = self._filled()
        rings = {name: getattr(self, name)[filled] for name in ("samples", "labels", "weights", "in_problem")}
        return {"counts": self.counts, "planes": self.planes, "admissions": self.admissions, "rings": rings}

    def run(self, turn: Turn, compact: Singles, classes: int, streams: int) -> int:
        """Returns how many solves stopped short of their tolerance."""
        if streams > len(self.counts) or classes > self.planes.shape[1]:
            self.samples, self.labels = grown(self.samples, streams), grown(self.labels, streams)
            self.weights, self.in_problem = grown(self.weights, streams), grown(self.in_problem, streams)
            self.counts, self.planes = grown(self.counts, streams), grown(self.planes, streams, classes)
        rings = self.samples, self.labels, self.weights, self.in_problem, self.counts, self.planes
        admissions, unconverged = _run(turn.rows, turn.streams, turn.labels, compact, turn.inputs, *rings)
        self.admissions += admissions
        return unconverged

    def change_classes(self, change: ClassChange) -> None:
        """A twin that still holds a sample of a retired class starts afresh."""
        labels, numbers = change.numbers[self.labels * self._filled()], change.numbers[: self.planes.shape[1]]
        self.retire_streams(np.flatnonzero(((labels < 0) & self._filled()).any(axis=1)))
        self.labels = labels.clip(0).astype(np.uint8)
        self.planes = grown(np.compress(numbers >= 0, self.planes, 1), 0, change.classes)

    def margins(self, streams: Ints, compact: Singles) -> Floats:
        return _margins(self.planes, streams, compact)

    def remap(self, carry: Floats) -> None:
        """Carry the rings over to new compact features, [old, 1] @ carry, and solve them again."""
        filled, matrix, shift = self._filled(), carry[:-1], carry[-1]
        samples = np.zeros((*filled.shape, len(shift)), np.float32)
        samples[filled] = self.samples[filled] @ matrix.astype(np.float32) + shift
        self.samples, self.planes = samples, np.zeros((*self.planes.shape[:2], len(shift) + 1))
        for stream in np.flatnonzero(self.counts >= LABELS_PER_UPDATE).tolist():
            ring = self.samples[stream], self.labels[stream], self.weights[stream], self.in_problem[stream]
            _update(*ring, self.counts[stream], self.planes[stream])

    def retire_streams(self, slots: Ints) -> None:
        slots = slots[slots < len(self.counts)]
        self.counts[slots] = self.planes[slots] = 0

    def _filled(self) -> Mask:
        return np.arange(RING) < self.counts[:, None]


@compiled
def _distance(planes: Floats, c: int, samples: Singles, row: int) -> float:
    distance = planes[c, samples.shape[1]]
    for k in range(samples.shape[1]):
        distance += planes[c, k] * samples[row, k]
    return float(distance)


@compiled
def _margins(planes: Floats, streams: Ints, compact: Singles) -> Floats:
    margins = np.zeros((len(streams), planes.shape[1]))
    for item, stream in enumerate(streams):
        if stream >= 0:
            for c in range(planes.shape[1]):
                margins[item, c] = _distance(planes[stream], c, compact, item)
    return margins


@compiled
def _run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    compact: Singles,
    inputs: Singles,
    samples: Singles,
    ring_labels: Classes,
    weights: Floats,
    in_problem: Mask,
    counts: Ints,
    planes: Floats,
) -> tuple[int, int]:
    admissions = unconverged = 0
    for item, label in enumerate(labels):
        stream = streams[item]
        if stream < 0:
            continue
        if label < 0:
            classes, own = planes.shape[1], planes[stream]
            for c in range(classes):
                margin = min(max(_distance(own, c, compact, item), -CLIP), CLIP)
                if classes > 2:
                    inputs[rows[item], c, TWIN] = margin
                else:
                    inputs[rows[item], 0, TWIN] += (c - 0.5) * margin
            continue
        place = counts[stream] % RING
        for k in range(compact.shape[1]):
            samples[stream, place, k] = compact[item, k]
        ring_labels[stream, place], weights[stream, place], in_problem[stream, place] = label, 0.0, False
        counts[stream] += 1
        if counts[stream] % LABELS_PER_UPDATE == 0:
            admitted, unsolved = _update(
                samples[stream],
                ring_labels[stream],
                weights[stream],
                in_problem[stream],
                counts[stream],
                planes[stream],
            )
            admissions, unconverged = admissions + admitted, unconverged + unsolved
    return admissions, unconverged


@compiled
def _update(
    samples: Singles, labels: Classes, weights: Floats, in_problem: Mask, count: int, planes: Floats
) -> tuple[int, int]:
    """Admit the newest samples and solve each class's plane again. Counts rows admitted, and solves cut short."""
    filled, size = min(count, RING), samples.shape[1]
    sums, everything = np.zeros((len(planes), size)), np.zeros(size)
    for i in range(filled):
        for k in range(size):
            sums[labels[i], k] += samples[i, k]
            everything[k] += samples[i, k]
    admissions = unconverged = 0
    for c in range(len(planes)):
        own, plane = np.flatnonzero(labels[:filled] == c), planes[c]
        if len(own) == 0 or len(own) == filled:
            plane[:] = 0
            continue
        distances, is_new = np.empty(len(own)), np.empty(len(own), np.bool_)
        own_weights, kept = weights[own], in_problem[own]
        # Without a plane there is nothing to judge rows by, so all are new and all are admitted.
        unjudged = not plane.any()
        for i, place in enumerate(own):
            distances[i] = _distance(planes, c, samples, int(place))
            is_new[i] = unjudged or (count - 1 - place) % RING < LABELS_PER_UPDATE
        keep_within, admit_within = automatic_thresholds(distances, is_new, kept)
        admissions += select_rows(distances, own_weights, is_new, kept, keep_within, admit_within, NU)

        others = (everything - sums[c]) / (filled - len(own))
        chosen = own[kept]
        rows, pulls = np.empty((len(chosen), size)), np.zeros(len(chosen))
        for i, place in enumerate(chosen):
            for k in range(size):
                rows[i, k] = samples[place, k]
                pulls[i] += rows[i, k] * others[k]
        bound, solution = upper_bound(NU, len(own)), own_weights[kept]
        project_weights(solution, distances[kept], bound)
        total, scores, gap = solve_plane(rows, False, pulls, solution, bound, TOLERANCE, MOST_SWEEPS)
        unconverged += gap > TOLERANCE
        for i, place in enumerate(own):
            in_problem[place], weights[place] = kept[i], 0.0
        for i, place in enumerate(chosen):
            weights[place] = solution[i]

        length = np.sqrt(((total - others) ** 2).sum())
        # μ lies in the class's reduced hull, so there is no plane to tell them apart.
        scale = 1 / length if length > TOLERANCE else 0.0
        for k in range(size):
            plane[k] = (total[k] - others[k]) * scale
        plane[size] = plane_bias(solution, scores, bound) * scale
    return admissions, unconverged
