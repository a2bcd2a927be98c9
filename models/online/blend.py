"""Turns the members' outputs into calibrated probabilities, fitted online by Newton steps (Fisher scoring).

    p_c = (1 − ε) softmax(θ·inputs_c) + ε/classes

All classes share θ, so a new class needs no new weights. ε is the share of labels that look random: without it the
blend is too sure far from the boundary and, to make up for that, too timid near it. The blend learns from the inputs
as they were served, which were out of sample. A class's `standing` weighs both of its terms.

An input that is a whole answer enters as its distance from the answer that the others give under their priors. So a
weight of 2 on it replaces theirs, and while it is absent they stand alone.
"""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input
from driftchain.models.online.served import Served
from driftchain.models.online.standing import FULL, NEWCOMER, STANDING, full_standings, note_label
from driftchain.models.solvers.core_set import solve_positive

LABELS_PER_UPDATE = 16
HALF_LIFE = 20_000.0
RIDGE = 20.0
LONGEST_STEP = 0.3
# The last weight is the log odds of ε over this scale, which lets it move faster than θ under the same ridge.
NOISE_SCALE = 4.0
PRIOR_NOISE, LEAST_NOISE = -4.0, -12.0  # in log odds
# With a rare class: the ridge, and the most ε for that class's share.
RARE_RIDGE, NOISE_PER_RARE = 150.0, 0.03
# No sound member comes near this, in half log odds.
LARGEST_INPUT = 1e4
# Until it has had so many labels, the weights are more the prior's than the data's.
SETTLED_LABELS = 512
# A label counts for its worth to this power. Discounted in full, the blend would be slow to leave its prior.
DISCOUNT = 0.7
# What a label keeps of each class's recent errors, and of the two variances.
KEEP_OF_ERRORS, KEEP_OF_VARIANCES = 0.95, 0.9997
PRIOR_VARIANCE, LEAST_VARIANCE = 8.0, 1e-6

# The blend's own inputs, which come first. The second undoes the thinning of a common class, in whole log odds.
OWN_INPUTS = (Input("bias"), Input("thinning", 1.0, is_vote=True))
# The running totals: labels, and the variance of the errors in the long run and one by one.
_LABELS, _LONG_RUN_VARIANCE, _PLAIN_VARIANCE = range(3)
_RIGID = 1e9
_KEEP_PER_UPDATE = 0.5 ** (LABELS_PER_UPDATE / HALF_LIFE)


class Saved(TypedDict):
    inputs: list[str]
    weights: Floats  # one for each input, and last the one for ε
    gradient: Floats
    hessian: Floats
    exposure: Floats  # for each input, the fading sum of the log loss of the labels that it spoke on
    labels: int
    long_run_variance: float
    plain_variance: float
    recent_errors: Floats  # by class
    bias: Singles  # by output
    standings: Floats
    leans: bool
    marked: list[Floats]  # the weights and the Hessian at the mark, if there is one


class Blend:
    def __init__(self, inputs: Sequence[Input], saved: Saved | None = None) -> None:
        """An input that the saved state lacks starts with no weight, unless it is 0 until it has something to add."""
        self.inputs = [*OWN_INPUTS, *inputs]
        self.names = [each.name for each in self.inputs]
        self._is_whole = np.array([each.is_whole for each in self.inputs])
        self._floors = np.array([*(0.0 if each.is_regrown else -np.inf for each in self.inputs), -np.inf])
        self._totals, self.leans = np.zeros(3), saved["leans"] if saved else False
        self._bias = saved["bias"] if saved else np.ones(1, np.float32)
        self._standings = saved["standings"] if saved else full_standings(2)
        self._fit_to_classes()
        self.start_afresh()
        if saved:
            shared = [name for name in self.names if name in saved["inputs"]]
            now, then = ([*map(names.index, shared), -1] for names in (self.names, saved["inputs"]))
            self._weights[len(OWN_INPUTS) : -1] *= self._is_whole[len(OWN_INPUTS) :]
            self._weights[now], self._gradient[now] = saved["weights"][then], saved["gradient"][then]
            self._hessian[np.ix_(now, now)] = saved["hessian"][np.ix_(then, then)]
            self._exposure[now[:-1]] = saved["exposure"][then[:-1]]
            self._totals[:] = saved["labels"], saved["long_run_variance"], saved["plain_variance"]
            self._recent_errors = saved["recent_errors"]
            self._marked: list[Floats] = saved["marked"] if saved["inputs"] == self.names else []

    def start_afresh(self) -> None:
        rare_priors = self._priors + [each.rare_prior for each in self.inputs]
        priors = rare_priors if self.leans else [each.prior for each in self.inputs]
        self._weights = np.array([*priors, PRIOR_NOISE / NOISE_SCALE])
        self._gradient, self._hessian = np.zeros(len(self._weights)), self._ridge * np.eye(len(self._weights))
        self._exposure, self._recent_errors = np.zeros(len(self.inputs)), np.zeros(len(self._standings))
        self._totals[[_LONG_RUN_VARIANCE, _PLAIN_VARIANCE]] = PRIOR_VARIANCE
        self._marked = []

    def mark(self) -> None:
        self._marked = [self._weights.copy(), self._hessian.copy()]

    def go_back(self) -> None:
        """To the mark, unless the weights have come to mean something else since."""
        if self._marked:
            self._weights[:], self._hessian[:], self._gradient[:] = *self._marked, 0

    def state(self) -> Saved:
        return {
            "inputs": self.names,
            "weights": self._weights,
            "gradient": self._gradient,
            "hessian": self._hessian,
            "exposure": self._exposure,
            "labels": self.labels,
            "long_run_variance": float(self._totals[_LONG_RUN_VARIANCE]),
            "plain_variance": float(self._totals[_PLAIN_VARIANCE]),
            "recent_errors": self._recent_errors,
            "bias": self._bias,
            "standings": self._standings,
            "leans": self.leans,
            "marked": self._marked,
        }

    @property
    def labels(self) -> int:
        return int(self._totals[_LABELS])

    @property
    def is_untaught(self) -> bool:
        """With late labels, the first that come are all of events that had no answer."""
        return not self._exposure[0]

    @property
    def worth(self) -> float:
        return float(_worth(self._totals))

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._weights @ self._hessian @ self._gradient + sum(self._totals.tolist()))

    def run(self, served: Served, rows: Ints, labels: Ints, classes: int, thinning: Singles, spoiled: Mask) -> None:
        """Write each prediction's probabilities, and learn each label. An input that is not finite is left out."""
        _run(
            rows, labels, classes, served.known, served.inputs, served.probabilities, spoiled,
            self._bias, thinning, self._replaced, self._is_whole, self._floors, self.leans, self._ridge,
            self._standings, self._weights, self._gradient, self._hessian,
            self._exposure, self._totals, self._recent_errors, self._scratch, self._terms,
        )  # fmt: skip

    def limit_noise(self, rare_share: float) -> None:
        """Half of all random labels would be of the rare class, so there can be few of them."""
        self._weights[-1] = min(self._weights[-1], math.log(NOISE_PER_RARE * rare_share) / NOISE_SCALE)

    def lean(self, leans: bool) -> None:
        """A few positives cannot settle many weights. So with a rare class it keeps close to the whole answers."""
        self.leans, self._marked = leans, []
        if leans:
            self.start_afresh()
        else:
            self._hessian *= RIDGE / RARE_RIDGE

    def change_classes(self, change: ClassChange) -> None:
        """Keep the odds between two classes as a third comes, or as the third goes and leaves them a bias.

        Among three, each of the two has the one output with its own sign. That doubles every gap but the votes'.
        """
        classes, is_settled, stays = change.classes, self.labels >= SETTLED_LABELS, change.numbers[:-1] >= 0
        added = classes - int(np.count_nonzero(stays))
        self._standings = np.vstack([self._standings[stays], *[NEWCOMER if is_settled else FULL] * added])
        self._recent_errors = np.pad(self._recent_errors[stays], (0, added))
        self._bias, self._marked = change.means(self._bias, 0), []
        self._fit_to_classes()
        if change.crosses_two and self.leans and not is_settled:
            self.start_afresh()
        elif change.crosses_two and is_settled:
            scales = np.array([*(1.0 if each.is_vote else 0.5 if classes > 2 else 2.0 for each in self.inputs), 1.0])
            self._weights, self._gradient = self._weights * scales, self._gradient / scales
            self._hessian = self._hessian / np.outer(scales, scales)
            self._weights[0] *= 1 if classes > 2 else self._bias[0]
        if classes == 2:
            self._bias[0] = 1

    def exposure(self, columns: slice) -> float:
        """The log loss of the labels that the busiest of these inputs has lately spoken on."""
        return float(max(self._exposure[columns].tolist()))

    def saved_loss(self, columns: slice) -> float:
        """How much more that would be without them, if the other inputs made up for them as best they can."""
        weights = self._weights[columns]
        covariance = solve_positive(self._hessian, np.eye(len(self._hessian))[:, columns])[columns]
        return float(weights @ solve_positive(covariance, weights)) / 2

    def drop(self, columns: slice) -> None:
        """These inputs will be 0 for a while. Hand their weight to those that say most nearly the same."""
        covariance, self._marked = np.linalg.inv(self._hessian), []
        self._weights -= covariance[:, columns] @ np.linalg.solve(covariance[columns, columns], self._weights[columns])
        self._hessian[columns] = self._hessian[:, columns] = self._gradient[columns] = self._exposure[columns] = 0
        self._hessian[columns, columns] = self._ridge * np.eye(len(self._weights[columns]))

    @property
    def _ridge(self) -> float:
        return RARE_RIDGE if self.leans else RIDGE

    def _fit_to_classes(self) -> None:
        scales = [1.0 if each.is_vote or len(self._standings) == 2 else 0.5 for each in self.inputs]
        self._priors = np.array([each.prior for each in self.inputs]) * scales * ~self._is_whole
        self._replaced = self._priors * [not each.is_extra for each in self.inputs]
        self._scratch = np.empty((len(self.inputs) + 3, max(len(self.inputs) + 1, len(self._standings))))
        self._terms = np.empty((len(self._standings), len(self.inputs)))


@jitable
def _worth(totals: Floats) -> Real:
    """What a label is worth beside an independent one. Streams that share a day's weather err together."""
    return totals[_PLAIN_VARIANCE] / max(totals[_LONG_RUN_VARIANCE], totals[_PLAIN_VARIANCE])


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    classes_now: int,
    known: Ints,
    inputs: Singles,
    probabilities: Floats,
    spoiled: Mask,
    bias: Singles,
    thinning: Singles,
    priors: Floats,
    is_whole: Mask,
    floors: Floats,
    leans: bool,
    ridge: float,
    standings: Floats,
    weights: Floats,
    gradient: Floats,
    hessian: Floats,
    exposure: Floats,
    totals: Floats,
    recent_errors: Floats,
    scratch: Floats,
    terms: Floats,
) -> None:
    count = inputs.shape[2]
    shares, mean, slope = scratch[0], scratch[1], scratch[2]
    noise = 1 / (1 + math.exp(-NOISE_SCALE * weights[count]))
    for item in range(len(rows)):
        row, label = rows[item], labels[item]
        if label < 0:
            known[row] = classes_now
            for c in range(inputs.shape[1]):
                inputs[row, c, 0], inputs[row, c, 1] = bias[c], thinning[c]
                for k in range(count):
                    if not abs(inputs[row, c, k]) < LARGEST_INPUT:
                        inputs[row, c, k], spoiled[k] = 0, True

        # The softmax. With two classes the first scores 0 and the second has the one output.
        classes = known[row]
        first = 1 if classes == 2 else 0
        is_lesson = not leans  # or else only a row that had a whole answer is
        for c in range(classes - first):
            others = 0.0
            for k in range(count):
                others += priors[k] * inputs[row, c, k]
            for k in range(count):
                has_answer = is_whole[k] & (inputs[row, c, k] != 0)
                terms[c, k], is_lesson = inputs[row, c, k] - has_answer * others / 2, is_lesson | has_answer
        shares[0] = total = 0.0
        top = 0.0 if first else -math.inf
        for c in range(first, classes):
            score = 0.0
            for k in range(count):
                score += weights[k] * terms[c - first, k]
            shares[c], top = score, max(top, score)
        claims = standings[1, STANDING] if classes < 2 else 0.0  # a lone class leaves room for another
        for c in range(classes):
            shares[c] = standings[c, STANDING] * (math.exp(shares[c] - top) if shares[c] < top else 1.0)
            total += shares[c]
            claims += standings[c, STANDING]
        for c in range(classes):
            shares[c] /= total

        if label < 0:
            # Laplace's rule: n labels cannot justify more certainty than this.
            doubt = max(2 / (totals[_LABELS] + 2), noise * (classes > 1))
            for c in range(classes):
                probabilities[row, c] = (1 - doubt) * shares[c] + doubt * standings[c, STANDING] / claims
            continue

        totals[_LABELS] += 1
        if label < classes and classes > 1 and is_lesson:
            discount = math.pow(_worth(totals), DISCOUNT)
            for j in range(count):
                mean[j] = 0
            for c in range(first, classes):
                for j in range(count):
                    mean[j] += shares[c] * terms[c - first, j]
            for c in range(classes):
                share, claim = shares[c], standings[c, STANDING] / claims
                probability = shares[c] = (1 - noise) * share + noise * claim
                error = share - (c == label)
                totals[_LONG_RUN_VARIANCE] += error * (error + 2 * recent_errors[c])
                totals[_PLAIN_VARIANCE] += error * error
                recent_errors[c] = KEEP_OF_ERRORS * (recent_errors[c] + error)
                # Of two classes, the first has the opposite slope, so the second's terms stand for both.
                if c < first:
                    continue
                for j in range(count):
                    slope[j] = (1 - noise) * share * (terms[c - first, j] - mean[j])
                slope[count] = NOISE_SCALE * noise * (1 - noise) * (claim - share)
                information = discount / (probability * (1 - probability) if first else probability)
                surprise = information * ((c == label) - first * probability)
                for j in range(count + 1):
                    gradient[j] -= surprise * slope[j]
                    scale = information * slope[j]
                    for k in range(count + 1 if scale else 0):
                        hessian[j, k] += scale * slope[k]
            for variance in range(_LONG_RUN_VARIANCE, _PLAIN_VARIANCE + 1):
                totals[variance] = KEEP_OF_VARIANCES * totals[variance] + LEAST_VARIANCE
            loss = -discount * math.log(shares[label])
            for j in range(count):
                exposure[j] += loss * (inputs[row, 0, j] != 0)
            note_label(standings, shares, classes, label)
        if totals[_LABELS] % LABELS_PER_UPDATE == 0:
            _newton_step(weights, floors, gradient, hessian, ridge, scratch)
            for j in range(count):
                exposure[j] *= _KEEP_PER_UPDATE
            noise = 1 / (1 + math.exp(-NOISE_SCALE * weights[count]))


@jitable
def _newton_step(
    weights: Floats, floors: Floats, gradient: Floats, hessian: Floats, ridge: float, rest: Floats
) -> None:
    """Solves by Gaussian elimination, which at this size is several times faster than a call to LAPACK."""
    size = len(weights)
    for j in range(size):
        for k in range(size):
            rest[j, k] = hessian[j, k]
            hessian[j, k] *= _KEEP_PER_UPDATE
        hessian[j, j] += (1 - _KEEP_PER_UPDATE) * ridge
        if weights[j] <= floors[j] and gradient[j] > 0:  # it stays there, and the others move as if it had to
            rest[j, j] *= _RIGID
    for j in range(size):
        inverse = 1 / rest[j, j]
        for i in range(j + 1, size):
            ratio = rest[i, j] * inverse
            gradient[i] -= ratio * gradient[j]
            for k in range(size if ratio else 0):
                rest[i, k] -= ratio * rest[j, k]
    length = 1e-300
    for j in range(size - 1, -1, -1):
        gradient[j] /= rest[j, j]
        length += gradient[j] * gradient[j]
        for i in range(j):
            gradient[i] -= rest[i, j] * gradient[j]
    # Weights that have stopped being finite could serve nothing. So they stay, until the ensemble mends the rest.
    if length < math.inf:
        # Labels that arrive together are often wrong together, and a full step would overshoot.
        scale = min(1.0, LONGEST_STEP / math.sqrt(length))
        for j in range(size):
            weights[j] = max(weights[j] - scale * gradient[j], floors[j])
            gradient[j] = 0
        # At either end ε would have no slope to come back on.
        weights[size - 1] = min(max(weights[size - 1], LEAST_NOISE / NOISE_SCALE), 0.0)
