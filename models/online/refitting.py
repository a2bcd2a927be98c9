"""Fits a new feature map to the history, with all that the members need to go over to it."""

import functools
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.features.feature_map import describe
from driftchain.models.features.map_fitting import NARROW, fit_feature_map
from driftchain.models.features.rare_columns import useless_rare_columns
from driftchain.models.features.scaling import FIRST_TRAIT
from driftchain.models.features.subspace import regression, with_label_directions
from driftchain.models.features.trait_choice import chosen_traits
from driftchain.models.online.member import Refit
from driftchain.models.online.turn import outputs_for, signs_for

FITTING_ROWS = 1024
NEWEST_FITTING_ROWS = 256
PROBE_ROWS = 512


@functools.lru_cache(maxsize=1)
def fitting_rows(count: int) -> Ints:
    """The newest, and a sample of the others."""
    older = max(count - NEWEST_FITTING_ROWS, 0)
    spread = np.random.default_rng(0).choice(older, min(older, FITTING_ROWS - NEWEST_FITTING_ROWS), replace=False)
    return np.concatenate((np.sort(spread), np.arange(older, count)))


def probe_rows(count: int) -> Ints:
    """Those on which the old features are compared with the new."""
    return fitting_rows(count)[-PROBE_ROWS:]


class History(NamedTuple):
    """The newest labelled samples, oldest first."""

    cells: Floats
    streams: Ints
    labels: Ints
    traits: Singles
    weights: Floats  # how many labels each stands for
    is_text: Mask  # by column
    is_rare: bool
    entity_traits: Ints


def refit_on(
    history: History, cells: Floats, old: Singles, kernel: bool, classes: int, worth: float
) -> tuple[Refit, bool]:
    """`cells` are the history's in their common units, and `old` holds the old compact features of the probe rows.

    Also says whether rare columns were found useless.
    """
    sent, streams, labels, traits, weights, is_text, is_rare, entity_traits = history
    rows, outputs = fitting_rows(len(labels)), outputs_for(classes)
    signs = signs_for(labels, outputs)
    useless = useless_rare_columns(cells, signs)
    cells[:, useless] = np.nan
    chosen = chosen_traits(cells, is_text, traits, signs, worth)
    sample: Floats = np.hstack((cells[rows], traits[np.ix_(rows, chosen)]))
    feature_map = fit_feature_map(sample, grown(is_text, sample.shape[1]), kernel, outputs)
    numbers = np.append(np.arange(cells.shape[1]), FIRST_TRAIT + chosen)
    feature_map.scaling.columns[:] = numbers[feature_map.scaling.columns]
    features = describe(feature_map.scaling, feature_map.expansion, cells, np.arange(len(cells)), None, traits)
    if (columns := features.scores.shape[1]) > NARROW:
        basis = with_label_directions(feature_map.basis, features.wide[:, : 1 + columns], signs.astype(np.float32))
        feature_map = feature_map._replace(basis=basis)

    new = features.compact[probe_rows(len(labels))]
    forward, backward = regression(old, new), regression(new, old)
    if not np.isfinite(forward.sum() + backward.sum()):
        raise FloatingPointError("the new features are not finite")
    novelty = ((new - old @ forward[:-1] - forward[-1]).var(axis=0) / (new.var(axis=0) + 1e-9)).clip(0, 1)
    described = feature_map, features, streams, labels, classes
    refit = Refit(*described, sent, traits, weights, is_rare, entity_traits, rows, worth, forward, backward, novelty)
    return refit, bool(useless.any())
