"""TPMSVM's planes under an exact kernel, one for each class, solved at once or kept up batch by batch.

Every sample seen counts in μ and in its class's size, whether or not it is still in the problem. So each sample keeps
its kernel sum over every class, which a batch updates with one pass over (new samples × all samples).
"""

import math
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, grown
from driftchain.models.estimators.kept_gram import KeptGram
from driftchain.models.estimators.kernels import Kernel
from driftchain.models.solvers.plane import (
    automatic_thresholds,
    plane_bias,
    project_weights,
    select_rows,
    solve_plane,
    upper_bound,
)

# Rounding hides a w that is shorter than this, as a share of the samples' own length.
SHORTEST_NORMAL = 1e-6
SWEEPS_PER_ROUND = 2000
MAX_ROWS = 25_000  # of one class in the problem; their Gram matrix takes 5 GB


class Settings(NamedTuple):
    nu: float
    tol: float
    max_rounds: int
    keep_within: float | None = None  # d; automatic if None
    admit_within: float | None = None  # ε
    keeps_grams: bool = False  # for the next batch


class KernelPlanes:
    """g_c(x) = κ(x, rows) @ coefficients[:, c] + biases[c], which is 0 everywhere if the class abstains."""

    def __init__(self, kernel: Kernel, width: int, classes: int) -> None:
        self._kernel = kernel
        self.rows, self.labels = np.zeros((0, width)), np.zeros(0, np.int64)
        self.weights, self.in_problem = np.zeros(0), np.zeros(0, bool)
        self._distances = np.zeros(0)  # from the own class's plane, when the row was last looked at
        self._sums, self.coefficients = np.zeros((0, classes)), np.zeros((0, classes))
        self.biases, self.gaps = np.zeros(classes), np.zeros(classes)
        self.admitted = self.rounds = 0  # by the last batch
        self._grams: dict[int, KeptGram] = {}
        self._lengths: dict[int, float] = {}  # of each w, as a guess at the next

    def __getstate__(self) -> State:
        return vars(self) | {"_grams": {}}  # large, and the next batch can build them again

    def distances(self, rows: Floats) -> Floats:
        """Rows by classes. A class with no samples yet is infinitely far."""
        distances = self._kernel.apply(rows, self.rows, self.coefficients) + self.biases
        return np.where(np.bincount(self.labels, minlength=len(self.biases)) > 0, distances, -np.inf)

    def renumber(self, places: Ints, classes: int) -> None:
        """Make room for new classes: class c becomes `places[c]`."""
        spread = np.eye(classes)[places]
        self.labels, self._sums, self.coefficients = (
            places[self.labels],
            self._sums @ spread,
            self.coefficients @ spread,
        )
        self.biases, self.gaps = self.biases @ spread, self.gaps @ spread
        self._grams = {int(places[label]): gram for label, gram in self._grams.items()}
        self._lengths.clear()

    def add(self, rows: Floats, labels: Ints, settings: Settings) -> None:
        old = len(self.labels)
        sizes = np.bincount(np.r_[self.labels[self.in_problem], labels])
        if self._kernel.name != "linear" and sizes.max() > MAX_ROWS:
            raise ValueError(
                f"one class would have {sizes.max():,} rows in the problem, over the limit of {MAX_ROWS:,}; give "
                "IncrementalTPMSVM smaller batches, or use the linear kernel on explicit features"
            )
        has_new_class = not np.isin(labels, self.labels).all()
        self._append(rows, labels)
        self.admitted = self.rounds = 0
        for label in np.unique(self.labels).tolist():
            own = np.flatnonzero(self.labels == label)
            # A plane that is missing, or has never met one of the classes, cannot judge rows.
            if has_new_class or not self.coefficients[:, label].any():
                self.in_problem[own[own >= old]] = True
                self.admitted += int(np.count_nonzero(own >= old))
                self._update(label, own, np.zeros(len(own), bool), settings._replace(keep_within=math.inf), True)
            else:
                self._update(label, own, own >= old, settings, False)

    def _append(self, rows: Floats, labels: Ints) -> None:
        classes = len(self.biases)
        old_members, members = np.eye(classes)[self.labels], np.eye(classes)[labels]
        weights = np.hstack((old_members, self.coefficients))
        forward, backward = self._kernel.apply_both_ways(rows, self.rows, weights, members)
        sums = forward[:, :classes] + self._kernel.apply_within(rows, members)
        distances = forward[np.arange(len(labels)), classes + labels] + self.biases[labels]
        self._sums, self._distances = np.vstack((self._sums + backward, sums)), np.r_[self._distances, distances]
        self.rows, self.labels = np.vstack((self.rows, rows)), np.r_[self.labels, labels]
        count = len(self.labels)
        self.weights, self.in_problem = grown(self.weights, count), grown(self.in_problem, count)
        self.coefficients = grown(self.coefficients, count)

    def _update(self, label: int, own: Ints, is_new: Mask, settings: Settings, always: bool) -> None:
        distances, before = self._distances[own], self.in_problem[own]
        keep_within, admit_within = automatic_thresholds(distances, is_new, before)
        keep_within = keep_within if settings.keep_within is None else float(settings.keep_within)
        admit_within = admit_within if settings.admit_within is None else float(settings.admit_within)
        kept = before.copy()
        entered = select_rows(distances, self.weights[own], is_new, kept, keep_within, admit_within, settings.nu)
        if not (entered or always):
            return
        self.admitted += entered
        self.in_problem[own] = kept
        self._solve(label, own, settings)

        # Dropping rows can cost accuracy only if the new plane cuts through them. Then d was too small.
        dropped = own[before & ~kept]
        if settings.keep_within is None and len(dropped):
            now = self._kernel.apply(self.rows[dropped], self.rows, self.coefficients[:, label]) + self.biases[label]
            if (now < 0).any():
                self.in_problem[dropped] = self._distances[dropped] <= self._distances[dropped[now < 0]].max()
                self._solve(label, own, settings)

    def _solve(self, label: int, own: Ints, settings: Settings) -> None:
        others = self.labels != label
        other_count = len(others) - len(own)
        all_pulls = np.delete(self._sums, label, axis=1).sum(axis=1) / other_count
        chosen, is_gram = own[self.in_problem[own]], self._kernel.name != "linear"
        if is_gram:
            grams = self._grams if settings.keeps_grams else {}
            chosen, problem = grams.setdefault(label, KeptGram(self._kernel)).hold(chosen, self.rows)
        else:
            problem = self.rows[chosen]
        rows, pulls, weights = self.rows[chosen], all_pulls[chosen], self.weights[chosen]
        bound = upper_bound(settings.nu, len(own))
        project_weights(weights, self._distances[chosen] if weights.any() else -pulls, bound)

        mean_square = all_pulls[others].mean()  # |μ|²
        scale = math.sqrt(max(self._kernel.diagonal(rows).mean(), mean_square))
        # g is a score over |w|, so the gap that tol allows shrinks with w, which is a guess at first.
        length = max(self._lengths.get(label, scale / 16), SHORTEST_NORMAL * scale)
        for rounds in range(1, settings.max_rounds + 1):
            self.rounds = max(self.rounds, rounds)
            _, scores, gap = solve_plane(
                problem, is_gram, pulls, weights, bound, 0.9 * settings.tol * length, SWEEPS_PER_ROUND
            )
            length = math.sqrt(max(weights @ (scores - pulls) + mean_square, 0.0))
            abstains = length <= SHORTEST_NORMAL * scale
            if abstains or gap <= settings.tol * length:
                break

        self.weights[chosen], self._lengths[label] = weights, length
        per_length = 0.0 if abstains else 1 / length
        bias = plane_bias(weights, scores, bound)
        self.coefficients[:, label] = np.where(others, -1 / other_count, self.weights) * per_length
        self.biases[label], self.gaps[label] = bias * per_length, gap * per_length
        self._distances[chosen] = (scores + bias) * per_length
