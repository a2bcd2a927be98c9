"""The features (h/√size, 1, slow margin), on which the fast chain and the stream offsets correct the slow chain."""

import math

import numpy as np

from driftchain.models.arrays import Floats, Singles
from driftchain.models.compiled import jitable
from driftchain.models.features.feature_map import FeatureMap


def margin_feature_count(feature_map: FeatureMap) -> int:
    return len(feature_map.expansion.whitening) + 2


@jitable
def fill_margin_features(compact: Singles, place: int, features: Floats) -> None:
    """The caller sets the last, for each output."""
    size = compact.shape[1]
    scale = 1 / math.sqrt(size) if size else 0.0
    for k in range(size):
        features[k] = compact[place, k] * scale
    features[size] = 1.0


def weight_carry(backward: Floats) -> Floats:
    """The matrix that takes weights on the old features to weights on the new."""
    new_size, old_size = len(backward) - 1, backward.shape[1]
    carry = np.zeros((new_size + 2, old_size + 2))
    carry[:-1, :-2] = backward / max(old_size, 1) ** 0.5
    carry[:-2] *= new_size**0.5
    carry[-2, -2] = carry[-1, -1] = 1
    return carry
