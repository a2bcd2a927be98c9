"""Running means of the labels and of the slow chain's residuals, for each stream and for the whole model."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import RECENT, Turn, sign_for

# In labels: of residuals twice by stream and once for the model, then of labels in the same way.
HALF_LIVES = (2.0, 30.0, 30.0, 1.0, 30.0, 10.0)
FIRST_OF_LABELS = 3


class Recent:
    def __init__(self, means: Floats) -> None:
        """Row 0 is the model's, and row 1 + slot a stream's; each is outputs by means."""
        self.means = means

    @classmethod
    def fresh(cls, outputs: int) -> "Recent":
        return cls(np.zeros((1, outputs, len(HALF_LIVES))))

    def run(self, turn: Turn, margins: Singles, streams: int) -> None:
        self.means = grown(self.means, 1 + streams)
        _run(turn.rows, turn.streams, turn.labels, margins, turn.inputs, self.means)

    def change_classes(self, change: ClassChange) -> None:
        has_labels = np.abs(self.means[:, :, FIRST_OF_LABELS:]).sum(axis=1, keepdims=True) > 0
        self.means = change.means(self.means, 1)
        # Every label so far has been against a new class.
        self.means[:, change.is_new, FIRST_OF_LABELS:] = -1.0 * has_labels

    def retire_streams(self, slots: Ints) -> None:
        self.means[1 + slots[1 + slots < len(self.means)]] = 0


@compiled
def _run(rows: Ints, streams: Ints, labels: Ints, margins: Singles, inputs: Singles, means: Floats) -> None:
    rates, outputs = 1 - 0.5 ** (1 / np.array(HALF_LIVES)), means.shape[1]
    for item, label in enumerate(labels):
        for c in range(outputs):
            sign = sign_for(label, c, outputs)
            residual = sign - margins[item, c] if sign * margins[item, c] < 1 else 0.0
            for k in range(len(rates)):
                owner = 0 if k % 3 == 2 else 1 + streams[item]
                if owner == 0 and k % 3 != 2:
                    continue
                if label < 0:
                    inputs[rows[item], c, RECENT + k] = means[owner, c, k]
                else:
                    means[owner, c, k] += rates[k] * ((residual if k < FIRST_OF_LABELS else sign) - means[owner, c, k])
