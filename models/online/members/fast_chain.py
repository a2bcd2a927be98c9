"""A second chain that follows drift inside a step: a link for every label, on top of the slow chain's margin.

With one sample to a link the core-set loop has a closed form, which is a Kalman update when y f < 1.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.members.margin_features import fill_margin_features, margin_feature_count, weight_carry
from driftchain.models.online.turn import Turn, outputs_for, sign_for
from driftchain.models.solvers.kalman import observe

NOISE = 4e-4
PENALTY = 1.0
REBUILD_VARIANCE = 0.02  # added to every weight's, since no regression carries it over exactly


class Saved(TypedDict):
    means: Floats  # outputs by features
    covariances: Floats


class FastChain(Member):
    name = "fast chain"
    inputs = (Input("fast margin", 0.5),)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        outputs, size = outputs_for(classes), margin_feature_count(feature_map)
        self._means, self._covariances = np.zeros((outputs, size)), np.tile(np.eye(size), (outputs, 1, 1))
        self._scratch = np.empty((2, size))

    def state(self) -> Saved:
        return {"means": self._means, "covariances": self._covariances}

    def restore(self, saved: Saved) -> None:
        self._means, self._covariances = saved["means"], saved["covariances"]

    def run(self, turn: Turn, column: int) -> None:
        _run(
            turn.rows, turn.places, turn.labels, turn.margins, turn.features.compact, turn.inputs, column,
            self._means, self._covariances, self._scratch,
        )  # fmt: skip

    def change_classes(self, change: ClassChange) -> None:
        self._means = change.weights_on_margin(self._means, 0)
        signs = np.ones(self._means.shape)
        signs[:, -1] = change.flips
        covariances = change.spreads(self._covariances, 0, np.eye(self._means.shape[1]))
        self._covariances = covariances * signs[:, :, None] * signs[:, None, :]

    def rebuild(self, refit: Refit) -> None:
        carry, variances = weight_carry(refit.backward), np.append(refit.novelty, (0, 0)) + REBUILD_VARIANCE
        self._means = self._means @ carry.T
        self._covariances = carry @ self._covariances @ carry.T + np.diag(variances)
        self._scratch = np.empty((2, len(carry)))


@compiled
def _run(
    rows: Ints,
    places: Ints,
    labels: Ints,
    margins: Singles,
    compact: Singles,
    inputs: Singles,
    column: int,
    means: Floats,
    covariances: Floats,
    scratch: Floats,
) -> None:
    outputs, size = means.shape
    features, spread, decay = scratch[0], scratch[1], math.sqrt(1 - NOISE)
    for item in range(len(rows)):
        fill_margin_features(compact, places[item], features)
        for c in range(outputs):
            margin = features[size - 1] = np.float64(margins[item, c])
            for k in range(size):
                margin += means[c, k] * features[k]
            if labels[item] < 0:
                inputs[rows[item], c, column] = margin
                continue
            sign = sign_for(labels[item], c, outputs)
            if sign * margin < 1:
                observe(means, covariances, c, features, PENALTY * (sign - margin), PENALTY, spread)
            flat = covariances[c].reshape(size * size)
            for k in range(size * size):
                flat[k] *= 1 - NOISE
            for j in range(size):
                means[c, j] *= decay
                covariances[c, j, j] += NOISE
