"""Running means of the labels and of the slow chain's residuals, for each stream and for the whole model."""

from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member
from driftchain.models.online.turn import Turn, outputs_for, sign_for


class Mean(NamedTuple):
    name: str
    of_labels: bool  # or else of residuals
    by_stream: bool
    half_life: float  # in labels


MEANS = (
    Mean("stream's last residuals", of_labels=False, by_stream=True, half_life=2),
    Mean("stream's recent residuals", of_labels=False, by_stream=True, half_life=30),
    Mean("recent residuals", of_labels=False, by_stream=False, half_life=30),
    Mean("stream's last labels", of_labels=True, by_stream=True, half_life=1),
    Mean("stream's recent labels", of_labels=True, by_stream=True, half_life=30),
    Mean("recent labels", of_labels=True, by_stream=False, half_life=10),
)
_OF_LABELS, _BY_STREAM = np.array([mean.of_labels for mean in MEANS]), np.array([mean.by_stream for mean in MEANS])
_RATES = np.array([1 - 0.5 ** (1 / mean.half_life) for mean in MEANS])


class Saved(TypedDict):
    means: Floats  # row 0 is the model's, and row 1 + slot a stream's; each is outputs by MEANS


class RunningMeans(Member):
    name = "running means"
    inputs = tuple(Input(mean.name) for mean in MEANS)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._means = np.zeros((1, outputs_for(classes), len(MEANS)))

    def state(self) -> Saved:
        return {"means": self._means}

    def restore(self, saved: Saved) -> None:
        self._means = saved["means"]

    def run(self, turn: Turn, column: int) -> None:
        _run(turn.rows, turn.streams, turn.labels, turn.margins, turn.inputs, column, self._means)

    def change_classes(self, change: ClassChange) -> None:
        has_labels = np.abs(self._means).sum(axis=1, keepdims=True) * _OF_LABELS > 0
        self._means = change.means(self._means, 1)
        # Every label so far has been against a new class.
        self._means[:, change.is_new] = -1.0 * has_labels

    def make_room(self, streams: int) -> None:
        self._means = grown(self._means, 1 + streams)

    def retire_streams(self, slots: Ints) -> None:
        self._means[1 + slots] = 0


@compiled
def _run(
    rows: Ints, streams: Ints, labels: Ints, margins: Singles, inputs: Singles, column: int, means: Floats
) -> None:
    outputs = means.shape[1]
    for item in range(len(rows)):
        for c in range(outputs):
            sign = sign_for(labels[item], c, outputs)
            residual = sign - margins[item, c] if sign * margins[item, c] < 1 else 0.0
            for k in range(len(_RATES)):
                if _BY_STREAM[k] and streams[item] < 0:
                    continue
                owner = 1 + streams[item] if _BY_STREAM[k] else 0
                if labels[item] < 0:
                    inputs[rows[item], c, column + k] = means[owner, c, k]
                else:
                    means[owner, c, k] += _RATES[k] * ((sign if _OF_LABELS[k] else residual) - means[owner, c, k])
