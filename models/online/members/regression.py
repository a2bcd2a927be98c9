"""A softmax regression on the columns' plain scores, with a share ε of labels that are taken to be random.

    p_c = (1 − ε) softmax(w·x)_c + ε/classes

Each class's weights have a Kalman filter. Unlike the chain's hinge, this loss gives up on a label far on the wrong
side. So under noisy labels a straight boundary is found ever more exactly.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.turn import Turn, outputs_for
from driftchain.models.solvers.kalman import observe

WEIGHT_VARIANCE = 0.12
BIAS_VARIANCE = 1.0
# What each label adds to the variance: of every weight, for its prior's; and of their common scale, for its square.
DRIFT = 3e-5
SCALE_DRIFT = 3e-5
LABELS_PER_DRIFT = 32
# In log odds for one standard deviation. A sharper boundary would have too few labels near it to move by.
STEEPEST = 100.0
FIRST_NOISE, LEAST_NOISE, MOST_NOISE = 0.02, 0.002, 0.4
NOISE_RATE = 5e-4
# A class that a label surprises less than this is left as it is, which saves most of the work.
LEAST_ERROR = 0.003
# A rebuild learns again as many of the newest samples as make so many steps on a covariance's entries.
RERUN_WORK = 2_000_000
FEWEST_RERUN_ROWS = 4096


class Saved(TypedDict):
    means: Floats  # outputs by the directions and the bias
    covariances: Floats
    noise: float
    labels: int


class Regression(Member):
    name = "regression"
    inputs = (Input("regression", 0.2, is_vote=True, is_regrown=True),)
    needs_common_classes = True
    least_use = 0.0005

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._noise = FIRST_NOISE
        self._start(feature_map, outputs_for(classes))

    def state(self) -> Saved:
        return {"means": self._means, "covariances": self._covariances, "noise": self._noise, "labels": self._labels}

    def restore(self, saved: Saved) -> None:
        self._means, self._covariances = saved["means"], saved["covariances"]
        self._noise, self._labels = saved["noise"], saved["labels"]

    def run(self, turn: Turn, column: int) -> None:
        self._take(turn.rows, turn.places, turn.labels, turn.features.scores, turn.inputs, column)

    def change_classes(self, change: ClassChange) -> None:
        # Among three classes each of two has the one output with its own sign, which doubles their gap.
        scale = (0.5 if change.classes > 2 else 2.0) if change.crosses_two else 1.0
        self._means = change.means(self._means, 0) * scale
        self._covariances = change.spreads(self._covariances, 0, self._prior)
        self._make_scratch()

    def rebuild(self, refit: Refit) -> None:
        self._start(refit.feature_map, outputs_for(refit.classes))
        rows = np.arange(len(refit.labels))[-max(RERUN_WORK // self._covariances.size, FEWEST_RERUN_ROWS) :]
        self._take(rows, rows, refit.labels[rows], refit.features.scores, np.zeros((0, 0, 0), np.float32), 0)

    def _start(self, feature_map: FeatureMap, outputs: int) -> None:
        whitening = feature_map.expansion.whitening
        lengths = np.linalg.norm(whitening, axis=1, keepdims=True)
        self._directions = (whitening / np.maximum(lengths, 1e-6)).astype(np.float32)
        self._prior = np.diag([*[WEIGHT_VARIANCE] * len(whitening), BIAS_VARIANCE])
        self._means, self._covariances = np.zeros((outputs, len(self._prior))), np.tile(self._prior, (outputs, 1, 1))
        self._labels = 0
        self._make_scratch()

    def _make_scratch(self) -> None:
        (outputs, size), scores = self._means.shape, self._directions.shape[1]
        self._scratch = np.empty(scores, np.float32), np.empty(size), np.empty(size), np.empty(max(outputs, 2))

    def _take(self, rows: Ints, places: Ints, labels: Ints, scores: Singles, inputs: Singles, column: int) -> None:
        self._noise, self._labels = _run(
            rows, places, labels, scores, inputs, column, self._directions, self._means, self._covariances,
            self._noise, self._labels, *self._scratch,
        )  # fmt: skip


@compiled
def _run(
    rows: Ints,
    places: Ints,
    labels: Ints,
    scores: Singles,
    inputs: Singles,
    column: int,
    directions: Singles,
    means: Floats,
    covariances: Floats,
    noise: float,
    count: int,
    known: Singles,
    features: Floats,
    spread: Floats,
    shares: Floats,
) -> tuple[float, int]:
    (outputs, size), classes = means.shape, len(shares)
    first = classes - outputs  # of two classes, the first scores 0
    features[size - 1] = 1
    for item in range(len(rows)):
        place, label = places[item], labels[item]
        for k in range(len(known)):
            known[k] = scores[place, k] if scores[place, k] == scores[place, k] else np.float32(0)
        for j in range(size - 1):
            feature = np.float32(0)
            for k in range(len(known)):
                feature += directions[j, k] * known[k]
            features[j] = feature

        shares[0] = total = 0.0
        top = 0.0 if first else -math.inf
        for c in range(outputs):
            score = 0.0
            for k in range(size):
                score += means[c, k] * features[k]
            shares[first + c], top = score, max(top, score)
        for c in range(classes):
            shares[c] = math.exp(shares[c] - top) if shares[c] != top else 1.0
            total += shares[c]
        for c in range(classes):
            shares[c] /= total
        floor = noise / classes

        if label < 0:
            against = (1 - noise) * shares[0] + floor if first else 1 / classes
            for c in range(outputs):
                inputs[rows[item], c, column] = math.log(((1 - noise) * shares[first + c] + floor) / against) / 2
            continue

        trust = (1 - noise) * shares[label] / ((1 - noise) * shares[label] + floor)  # that the label is not random
        for c in range(outputs):
            share = shares[first + c]
            error = (label == first + c) - share
            if abs(error) < LEAST_ERROR:
                continue
            slope, probability = (1 - noise) * share * (1 - share), (1 - noise) * share + floor
            information = slope * slope / (probability * (1 - probability))
            observe(means, covariances, c, features, trust * error, information, spread)
        noise, count = min(max(noise + NOISE_RATE * (1 - trust - noise), LEAST_NOISE), MOST_NOISE), count + 1
        for c in range(0 if count % LABELS_PER_DRIFT else outputs):
            steepness = 0.0
            for j in range(size - 1):
                steepness += means[c, j] * means[c, j]
            kept = min(STEEPEST / math.sqrt(steepness), 1.0)
            for j in range(size):
                means[c, j] *= kept
            for j in range(size):
                for k in range(size):
                    covariances[c, j, k] += LABELS_PER_DRIFT * SCALE_DRIFT * means[c, j] * means[c, k]
                covariances[c, j, j] += LABELS_PER_DRIFT * DRIFT * WEIGHT_VARIANCE
    return noise, count
