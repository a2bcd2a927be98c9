"""A lasting offset for each stream, so that one may part from the others.

It is a logistic Kalman filter on the fast chain's features. Its covariance is diagonal, to stay small at many streams.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members.fast_chain import fill_features
from driftchain.models.online.members.tile_weights import logistic_update
from driftchain.models.online.turn import STREAM_OFFSET, Turn, sign_for

NOISE = 1e-3
# Lets a stream turn the shared answer round sooner than it can learn a rule of its own.
MARGIN_GAIN = 2.5


class StreamOffsets:
    def __init__(self, means: Singles, certainties: Singles) -> None:
        """Both are streams by outputs by features. A certainty is 1 − variance, so 0 is a new stream."""
        self.means, self.certainties = means, certainties

    @classmethod
    def fresh(cls, outputs: int, compact_size: int) -> "StreamOffsets":
        return cls(*np.zeros((2, 0, outputs, compact_size + 2), np.float32))

    def run(self, turn: Turn, compact: Singles, margins: Singles, streams: int) -> None:
        self.means, self.certainties = grown(self.means, streams), grown(self.certainties, streams)
        _run(turn.rows, turn.streams, turn.labels, compact, margins, turn.inputs, self.means, self.certainties)

    def change_classes(self, change: ClassChange) -> None:
        gains = change.spreads(self.means[:, :, -1], 1)  # on the slow margin, which changes sign itself
        self.means, self.certainties = change.means(self.means, 1), change.spreads(self.certainties, 1)
        self.means[:, :, -1] = gains

    def remap(self, carry: Floats) -> None:
        self.means = self.means @ carry.T.astype(np.float32)
        shares = carry**2 / ((carry**2).sum(axis=1, keepdims=True) + 0.05)
        self.certainties = self.certainties @ shares.T.astype(np.float32)

    def retire_streams(self, slots: Ints) -> None:
        slots = slots[slots < len(self.means)]
        self.means[slots] = self.certainties[slots] = 0


@compiled
def _run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    compact: Singles,
    margins: Singles,
    inputs: Singles,
    means: Singles,
    certainties: Singles,
) -> None:
    _, outputs, size = means.shape
    features, decay = np.empty(size), np.sqrt(1 - NOISE)
    for item, label in enumerate(labels):
        stream = streams[item]
        if stream < 0:
            continue
        fill_features(compact, item, features)
        for c in range(outputs):
            features[size - 1], offset, variance = MARGIN_GAIN * margins[item, c], 0.0, 0.0
            for k in range(size):
                offset += means[stream, c, k] * features[k]
                variance += (1 - certainties[stream, c, k]) * features[k] ** 2
            if label < 0:
                inputs[rows[item], c, STREAM_OFFSET] = offset / 2
                continue
            # A margin of the squared hinge is about half the log odds.
            move, fall = logistic_update(sign_for(label, c, outputs), 2 * margins[item, c] + offset, variance)
            for k in range(size):
                spread = (1 - certainties[stream, c, k]) * features[k]
                means[stream, c, k] = decay * (means[stream, c, k] + move * spread)
                certainties[stream, c, k] = (1 - NOISE) * (certainties[stream, c, k] + fall * spread**2)
