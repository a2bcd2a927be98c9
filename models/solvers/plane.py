"""One TPMSVM plane: the problem, its solver, and the generalized-KKT choice of rows.

For a class of n samples, μ the mean of φ over the other classes and r = ν/c:

    a = argmin |Σ a_i φ_i − μ|²,   Σ a_i = 1,   0 ≤ a_i ≤ 1/(r n);      w = Σ a_i φ_i − μ
    g(x) = (w·φ(x) + b)/|w|,  with b such that g = 0 wherever a_i is strictly inside its bounds

Rows are given as explicit features or as their Gram matrix. Either way the solver tracks Σ a_i row_i, which is
w + μ for features and the rows' scores against w + μ for a Gram matrix.
"""

import math
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import compiled, jitable, whole

PAIRS_PER_SWEEP = 32
_ROW_BITS = 2**28 - 1
_BEFORE_ALL, _AFTER_ALL = 1 - 2**63, 2**63 - 1


@jitable
def upper_bound(nu: float, class_size: int) -> float:
    # Any bound above 1 is never reached. Capped at 1, it would make a lone support vector look held at it.
    return min(2.0, 1 / (nu * class_size))


@compiled
def project_weights(weights: Floats, scores: Floats, bound: float) -> None:
    """Make a warm start feasible: top up the lowest-scoring rows, or take from the highest. Needs len × bound ≥ 1."""
    missing, keys, key = 1.0, np.empty(len(weights), np.int64), _BEFORE_ALL
    for i in range(len(weights)):
        weights[i] = min(weights[i], bound)
        missing -= weights[i]
    count = 0
    for i in range(len(weights)):
        keys[count] = _key(scores[i] if missing > 0 else -scores[i], i)
        count += weights[i] < bound if missing > 0 else weights[i] > 0
    for _ in range(count):
        key = _next_key(keys, count, key)
        i = key & _ROW_BITS
        change = min(max(missing, -weights[i]), bound - weights[i])
        weights[i] += change
        missing -= change
        if abs(missing) < 1e-15:
            break


@jitable
def _score(rows: Floats, is_gram: bool, total: Floats, pulls: Floats, i: int) -> Real:
    if is_gram:
        return total[i] - pulls[i]
    score = 0.0
    for k in range(rows.shape[1]):
        score += rows[i, k] * total[k]
    return score - pulls[i]


@compiled
def solve_plane(
    rows: Floats, is_gram: bool, pulls: Floats, weights: Floats, bound: float, tol: float, max_sweeps: int
) -> tuple[Floats, Floats, float]:
    """Improve the feasible `weights` in place until KKT holds within `tol`. `pulls` holds each φ_i·μ.

    Returns Σ a_i row_i, the scores w·φ_i and the KKT gap left. A sweep pairs the worst violators on either side and
    solves each pair exactly, so one pass over the rows pays for many SMO steps.
    """
    count = len(rows)
    width = count if is_gram else rows.shape[1]  # a Gram matrix may have spare columns
    total, scores = np.empty(width), np.empty(count)
    for k in range(width):
        total[k] = 0
    rising, falling = np.empty(count, np.int64), np.empty(count, np.int64)
    for i in range(count):
        if weights[i] > 0:
            for k in range(width):
                total[k] += weights[i] * rows[i, k]
    sweeps = 0
    while True:
        lowest, highest = np.inf, -np.inf
        for i in range(count):
            scores[i] = _score(rows, is_gram, total, pulls, i)
            lowest = min(lowest, scores[i] if weights[i] < bound else np.inf)
            highest = max(highest, scores[i] if weights[i] > 0 else -np.inf)
        if highest - lowest <= tol or sweeps == max_sweeps:
            return total, scores, max(highest - lowest, 0.0)
        sweeps += 1

        risers = fallers = 0
        for i in range(count):
            rising[risers], falling[fallers] = _key(scores[i] - lowest, i), _key(highest - scores[i], i)
            risers += (weights[i] < bound) & (scores[i] < highest - tol)
            fallers += (weights[i] > 0) & (scores[i] > lowest + tol)
        riser = faller = _BEFORE_ALL
        for rank in range(min(min(risers, fallers), PAIRS_PER_SWEEP)):
            riser, faller = _next_key(rising, risers, riser), _next_key(falling, fallers, faller)
            i, j = riser & _ROW_BITS, faller & _ROW_BITS
            if rank and scores[j] - scores[i] <= tol:
                break
            gain = _score(rows, is_gram, total, pulls, j) - _score(rows, is_gram, total, pulls, i)
            if gain <= 0:
                continue
            if is_gram:
                distance = rows[i, i] + rows[j, j] - 2 * rows[i, j]
            else:
                distance = 0.0
                for k in range(width):
                    distance += (rows[i, k] - rows[j, k]) * (rows[i, k] - rows[j, k])
            room = bound - weights[i]
            move = min(min(gain / max(distance, 1e-300), room), weights[j])
            weights[i] = bound if move == room else weights[i] + move
            weights[j] -= move
            for k in range(width):
                total[k] += move * (rows[i, k] - rows[j, k])


@jitable
def _key(score: float, row: int) -> Any:
    """A whole number that sorts as the score does, with the row in its low bits."""
    bits = np.float64(score).view(np.int64)
    return (bits ^ (bits >> 63 & _AFTER_ALL)) & ~_ROW_BITS | row


@jitable
def _next_key(keys: Ints, count: int, last: int) -> Any:
    """One step of a selection sort. Few are ever needed, and a minimum of integers vectorizes."""
    start = np.uint64(last + 1)
    least = np.uint64(keys[0]) - start
    for at in range(count):
        step = np.uint64(keys[at]) - start  # those up to the last wrap round to the far end
        least = step if step < least else least
    return whole(start + least)


@compiled
def plane_bias(weights: Floats, scores: Floats, bound: float) -> float:
    """b from the free rows, or else the middle of the interval that KKT allows, or its finite end."""
    free, free_sum, floor, ceiling = 0, 0.0, -np.inf, np.inf
    for i in range(len(weights)):
        if weights[i] <= 1e-9 * bound:
            ceiling = min(ceiling, scores[i])
        elif weights[i] >= (1 - 1e-9) * bound:
            floor = max(floor, scores[i])
        else:
            free += 1
            free_sum += scores[i]
    if free:
        return -free_sum / free
    return -floor if ceiling == np.inf else -(floor + ceiling) / 2


@compiled
def automatic_thresholds(distances: Floats, is_new: Mask, in_problem: Mask) -> tuple[float, float]:
    """d, halfway from the old rows' mean distance to their largest, and ε, 3/8 of the new rows' mean positive one."""
    old, old_sum, farthest, beyond, beyond_sum = 0, 0.0, 0.0, 0, 0.0
    for i in range(len(distances)):
        if is_new[i]:
            beyond += distances[i] > 0
            beyond_sum += max(distances[i], 0.0)
        elif in_problem[i]:
            old += 1
            old_sum += distances[i]
            farthest = max(farthest, distances[i])
    return (max(old_sum / max(old, 1), 0.0) + farthest) / 2, 0.375 * beyond_sum / max(beyond, 1)


@compiled
def select_rows(
    distances: Floats,
    weights: Floats,
    is_new: Mask,
    in_problem: Mask,
    keep_within: float,
    admit_within: float,
    nu: float,
) -> int:
    """Update `in_problem` over all of a class's rows, and return how many entered it.

    Old rows stay if they are support vectors or lie within d of the plane; new ones are admitted within ε. With fewer
    than r n rows the weights cannot sum to 1, so the nearest of the others make up that number.
    """
    entered = kept = 0
    for i in range(len(distances)):
        if is_new[i]:
            in_problem[i] = distances[i] <= admit_within
            entered += in_problem[i]
        else:
            in_problem[i] = in_problem[i] and (weights[i] > 0 or distances[i] <= keep_within)
        kept += in_problem[i]
    outside, count, key = np.empty(len(distances), np.int64), 0, _BEFORE_ALL
    for i in range(len(distances)):
        outside[count] = _key(distances[i], i)
        count += not in_problem[i]
    for _ in range(math.ceil(nu * len(distances) - 1e-9) - kept):
        key = _next_key(outside, count, key)
        in_problem[key & _ROW_BITS] = True
        entered += 1
    return entered
