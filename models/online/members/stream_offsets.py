"""A lasting offset for each stream, so that one may part from the others.

It is a logistic Kalman filter on the fast chain's features. Its covariance is diagonal, to stay small at many streams.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.members.margin_features import fill_margin_features, margin_feature_count, weight_carry
from driftchain.models.online.members.tile_weights import logistic_update
from driftchain.models.online.turn import Turn, outputs_for, sign_for

NOISE = 1e-3
# Lets a stream turn the shared answer round sooner than it can learn a rule of its own.
MARGIN_GAIN = 2.5
REBUILD_DOUBT = 0.05  # the share of a certainty that a rebuild costs, roughly


class Saved(TypedDict):
    means: Singles  # streams by outputs by features
    certainties: Singles  # 1 − variance, so 0 is a new stream


class StreamOffsets(Member):
    name = "stream offsets"
    inputs = (Input("stream offset", 0.2),)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        shape = 0, outputs_for(classes), margin_feature_count(feature_map)
        self._means, self._certainties = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        self._scratch = np.empty(shape[-1])

    def state(self) -> Saved:
        return {"means": self._means, "certainties": self._certainties}

    def restore(self, saved: Saved) -> None:
        self._means, self._certainties = saved["means"], saved["certainties"]

    def run(self, turn: Turn, column: int) -> None:
        _run(
            turn.rows, turn.places, turn.streams, turn.labels, turn.margins, turn.features.compact, turn.inputs, column,
            self._means, self._certainties, self._scratch,
        )  # fmt: skip

    def change_classes(self, change: ClassChange) -> None:
        self._means, self._certainties = change.weights_on_margin(self._means, 1), change.spreads(self._certainties, 1)

    def rebuild(self, refit: Refit) -> None:
        carry = weight_carry(refit.backward)
        shares = carry**2 / ((carry**2).sum(axis=1, keepdims=True) + REBUILD_DOUBT)
        self._means = self._means @ carry.T.astype(np.float32)
        self._certainties = self._certainties @ shares.T.astype(np.float32)
        self._scratch = np.empty(len(carry))

    def make_room(self, streams: int) -> None:
        self._means, self._certainties = grown(self._means, streams), grown(self._certainties, streams)

    def retire_streams(self, slots: Ints) -> None:
        self._means[slots] = self._certainties[slots] = 0


@compiled
def _run(
    rows: Ints,
    places: Ints,
    streams: Ints,
    labels: Ints,
    margins: Singles,
    compact: Singles,
    inputs: Singles,
    column: int,
    means: Singles,
    certainties: Singles,
    features: Floats,
) -> None:
    _, outputs, size = means.shape
    decay = math.sqrt(1 - NOISE)
    for item in range(len(rows)):
        stream = streams[item]
        if stream < 0:
            continue
        fill_margin_features(compact, places[item], features)
        for c in range(outputs):
            features[size - 1] = MARGIN_GAIN * margins[item, c]
            offset = variance = 0.0
            for k in range(size):
                offset += means[stream, c, k] * features[k]
                variance += (1 - certainties[stream, c, k]) * features[k] * features[k]
            if labels[item] < 0:
                inputs[rows[item], c, column] = offset / 2
                continue
            # A margin of the squared hinge is about half the log odds.
            move, fall = logistic_update(sign_for(labels[item], c, outputs), 2.0 * margins[item, c] + offset, variance)
            for k in range(size):
                spread = (1 - certainties[stream, c, k]) * features[k]
                means[stream, c, k] = decay * (means[stream, c, k] + move * spread)
                certainties[stream, c, k] = (1 - NOISE) * (certainties[stream, c, k] + fall * spread * spread)
