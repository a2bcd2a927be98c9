"""Turns the learners' outputs into calibrated probabilities, fitted online by Newton steps (Fisher scoring).

    p_c = (1 − ε) softmax(θ·inputs_c) + ε/classes

All classes share θ, so a new class needs no new weights. ε is the share of labels that look random: without it the
blend is too sure far from the boundary and, to make up for that, too timid near it. The blend learns from the inputs
as they were served, which were out of sample. A class's `standing` weighs both of its terms.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.online import turn
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.standing import FULL, NEWCOMER, STANDING, full_standings, note_label
from driftchain.models.online.turn import INPUTS, Turn

LABELS_PER_UPDATE = 8
HALF_LIFE = 20_000.0
RIDGE = 20.0
LONGEST_STEP = 0.2
# The last weight is the log odds of ε over this scale, which lets it move faster than θ under the same ridge.
NOISE_SCALE = 4.0
PRIOR = {
    turn.SLOW_MARGIN: 0.5,
    turn.SLOW_LOG_ODDS: 0.1,
    turn.FAST_MARGIN: 0.5,
    turn.STREAM_OFFSET: 0.2,
    turn.TILES: 0.2,
    turn.NEIGHBOURS: 0.15,
    turn.TREES: 0.4,
    INPUTS: -4 / NOISE_SCALE,
}
_PRIOR_WEIGHTS = np.array([PRIOR.get(column, 0.0) for column in range(INPUTS + 1)])
# No sound learner comes near this, in half log odds.
LARGEST_INPUT = 1e4
# Until it has had so many labels, the weights are more the prior's than the data's.
SETTLED_LABELS = 512


class Blend:
    def __init__(
        self,
        weights: Floats,
        gradient: Floats,
        hessian: Floats,
        labels: Ints,
        errors: Floats,
        spoiled: Mask,
        standings: Floats,
    ) -> None:
        self.weights, self.gradient, self.hessian, self.labels = weights, gradient, hessian, labels
        # The errors' long-run variance, their plain variance, and then each class's recent sum.
        self.errors = errors
        # The inputs that have been left out for not being finite, and last whether the blend has had to start afresh.
        self.spoiled = spoiled
        self.standings = standings

    @classmethod
    def fresh(cls) -> "Blend":
        size = INPUTS + 1
        blend = cls(
            np.zeros(size),
            np.zeros(size),
            np.zeros((size, size)),
            np.zeros(1, np.int64),
            np.zeros(2),
            np.zeros(size, bool),
            full_standings(2),
        )
        _start_afresh(blend.weights, blend.gradient, blend.hessian, blend.errors)
        return blend

    def change_classes(self, change: ClassChange, bias: float) -> None:
        """Keep the odds between two classes as a third comes, or as the third goes and leaves them this `bias`.

        Among three, each of the two has the one output with its own sign. That doubles every gap but the votes'.
        """
        classes, is_settled = change.classes, self.labels[0] >= SETTLED_LABELS
        kept = self.standings[change.numbers[:-1] >= 0]
        self.standings = np.vstack([kept, *[NEWCOMER if is_settled else FULL] * (classes - len(kept))])
        if not (change.crosses_two and is_settled):
            return
        scales = np.full(INPUTS + 1, 0.5 if classes > 2 else 2.0)
        scales[[turn.NEIGHBOURS, INPUTS]] = 1
        self.weights, self.gradient = self.weights * scales, self.gradient / scales
        self.hessian = self.hessian / np.outer(scales, scales)
        self.weights[turn.BIAS] *= 1 if classes > 2 else bias

    @property
    def worth(self) -> float:
        return _worth(self.errors)

    def run(self, items: Turn) -> None:
        self.errors = grown(self.errors, 2 + items.probabilities.shape[1])
        _run(items.rows, items.labels, items.known, items.inputs, items.probabilities, *vars(self).values())


@compiled
def _start_afresh(weights: Floats, gradient: Floats, hessian: Floats, errors: Floats) -> None:
    errors[:] = hessian[:] = gradient[:] = 0
    errors[:2] = 8
    for j in range(INPUTS + 1):
        weights[j], hessian[j, j] = _PRIOR_WEIGHTS[j], RIDGE


@compiled
def _leave_out_spoiled(inputs: Singles, row: int, spoiled: Mask) -> None:
    for c in range(inputs.shape[1]):
        for k in range(INPUTS):
            if not abs(inputs[row, c, k]) < LARGEST_INPUT:
                inputs[row, c, k], spoiled[k] = 0, True


@compiled
def _keep_finite(weights: Floats, gradient: Floats, hessian: Floats, errors: Floats, spoiled: Mask) -> None:
    if not np.isfinite(weights.sum() + gradient.sum() + hessian.sum() + errors.sum()):
        _start_afresh(weights, gradient, hessian, errors)
        spoiled[INPUTS] = True


@compiled
def _worth(errors: Floats) -> float:
    """What a label is worth beside an independent one. Streams that share a day's weather err together."""
    return float(errors[1] / max(errors[0], errors[1]))


@compiled
def _note_errors(errors: Floats, shares: Floats, classes: int, label: int) -> None:
    for c in range(classes):
        error = shares[c] - (c == label)
        errors[0] += error * (error + 2 * errors[2 + c])
        errors[1] += error * error
        errors[2 + c] = 0.95 * (errors[2 + c] + error)
    errors[0], errors[1] = 0.9997 * errors[0] + 1e-6, 0.9997 * errors[1] + 1e-6


@compiled
def _softmax(inputs: Singles, row: int, classes: int, weights: Floats, standings: Floats, out: Floats) -> None:
    """With two classes the first scores 0 and the second has the one output."""
    first = int(classes == 2)
    out[0] = total = 0.0
    top = 0.0 if first else -np.inf
    for c in range(first, classes):
        score = 0.0
        for k in range(INPUTS):
            score += weights[k] * inputs[row, c - first, k]
        out[c], top = score, max(top, score)
    for c in range(classes):
        out[c] = standings[c, STANDING] * (np.exp(out[c] - top) if out[c] < top else 1.0)
        total += out[c]
    for c in range(classes):
        out[c] /= total


@compiled
def _noise(weights: Floats) -> float:
    return float(1 / (1 + np.exp(-NOISE_SCALE * weights[INPUTS])))


@compiled
def _newton_step(weights: Floats, gradient: Floats, hessian: Floats) -> None:
    step, keep = np.linalg.solve(hessian, gradient), 0.5 ** (LABELS_PER_UPDATE / HALF_LIFE)
    # Labels that arrive together are often wrong together, and a full step would overshoot.
    scale = min(1.0, LONGEST_STEP / np.sqrt((step * step).sum() + 1e-300))
    for j in range(INPUTS + 1):
        weights[j] -= scale * step[j]
        gradient[j] = 0
        for k in range(INPUTS + 1):
            hessian[j, k] *= keep
        hessian[j, j] += (1 - keep) * RIDGE
    # At either end ε would have no slope to come back on.
    weights[INPUTS] = min(max(weights[INPUTS], -12 / NOISE_SCALE), 0.0)


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    known: Ints,
    inputs: Singles,
    probabilities: Floats,
    weights: Floats,
    gradient: Floats,
    hessian: Floats,
    learned: Ints,
    errors: Floats,
    spoiled: Mask,
    standings: Floats,
) -> None:
    _keep_finite(weights, gradient, hessian, errors, spoiled)
    shares, mean, slope = np.empty(probabilities.shape[1]), np.empty(INPUTS), np.empty(INPUTS + 1)
    noise = _noise(weights)
    for item, label in enumerate(labels):
        row = rows[item]
        classes = known[row]
        if label < 0:
            _leave_out_spoiled(inputs, row, spoiled)
        if classes:
            _softmax(inputs, row, classes, weights, standings, shares)
        claims = standings[: max(classes, 2), STANDING].sum()
        if label < 0:
            # Laplace's rule: n labels cannot justify more certainty than this. A lone class leaves room for another.
            doubt = max(2 / (learned[0] + 2), noise * (classes > 1))
            for c in range(classes):
                probabilities[row, c] = (1 - doubt) * shares[c] + doubt * standings[c, STANDING] / claims
            continue

        learned[0] += 1
        if label < classes and classes > 1:
            first = int(classes == 2)
            worth = _worth(errors) ** 0.7  # discounted in full, the blend is slow to leave its prior
            mean[:] = 0
            for c in range(first, classes):
                for j in range(INPUTS):
                    mean[j] += shares[c] * inputs[row, c - first, j]
            for c in range(first, classes):
                claim = standings[c, STANDING] / claims
                probability = (1 - noise) * shares[c] + noise * claim
                for j in range(INPUTS):
                    slope[j] = (1 - noise) * shares[c] * (inputs[row, c - first, j] - mean[j])
                slope[INPUTS] = NOISE_SCALE * noise * (1 - noise) * (claim - shares[c])
                # Of two classes, the first has the opposite slope, so the second's terms stand for both.
                information = worth / (probability * (1 - probability) if first else probability)
                surprise = information * ((c == label) - first * probability)
                for j in range(INPUTS + 1):
                    gradient[j] -= surprise * slope[j]
                    for k in range(INPUTS + 1):
                        hessian[j, k] += information * slope[j] * slope[k]
            _note_errors(errors, shares, classes, label)
            for c in range(classes):
                shares[c] = (1 - noise) * shares[c] + noise * standings[c, STANDING] / claims
            note_label(standings, shares, classes, label)
        if learned[0] % LABELS_PER_UPDATE == 0:
            _keep_finite(weights, gradient, hessian, errors, spoiled)
            _newton_step(weights, gradient, hessian)
            _keep_finite(weights, gradient, hessian, errors, spoiled)
            noise = _noise(weights)
