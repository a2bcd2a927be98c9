"""What the members are given between two of the scheduler's actions."""

import msgspec
import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import jitable
from driftchain.models.features.feature_map import Features


class Turn(msgspec.Struct, gc=False):
    """Items in order, each a prediction or a label. A prediction may use only the labels before it."""

    rows: Ints  # of each item's event, in `cells` and `inputs`
    places: Ints  # of each item's event, in `features`
    streams: Ints  # -1 for a stream with no slot, which only the shared members serve
    labels: Ints  # -1 for a prediction
    margins: Singles  # items by outputs: the slow chain's, which writes them first

    classes: int
    features: Features
    cells: Floats
    traits: Singles
    words: Singles
    inputs: Singles  # rows by outputs by the blend's inputs; a prediction writes them
    is_rest: bool = False  # the member is not being asked, so it may leave out what a return to work would undo

    def only(self, kept: Mask) -> Turn:
        items = kept.nonzero()[0]
        return msgspec.structs.replace(
            self,
            rows=self.rows[items],
            places=self.places[items],
            streams=self.streams[items],
            labels=self.labels[items],
            margins=self.margins.take(items, 0),
        )


def outputs_for(classes: int) -> int:
    """Each class is learned against the rest, but two classes need only one output: the second class's."""
    return classes if classes > 2 else 1


@jitable
def sign_for(label: Real, output: Real, outputs: int) -> Real:
    return 2.0 * (label == output + (outputs == 1)) - 1.0


def signs_for(labels: Ints, outputs: int) -> Floats:
    """Labels by outputs."""
    signs: Floats = sign_for(labels[:, None], np.arange(outputs), outputs)
    return signs


_TWO_SIGNS = np.array([-1.0, 1.0])


def by_class(outputs: Singles, classes: int) -> Floats:
    """Margins with a column for each class, from margins with one for each output."""
    return outputs.astype(np.float64) if classes > 2 else outputs * _TWO_SIGNS[:classes]
