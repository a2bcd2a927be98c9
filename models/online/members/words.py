"""A weight for each word and each pair of neighbouring words, on top of the slow chain.

It is a logistic Kalman filter on a hashed table, so a word that is seldom seen moves far when it is.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.features.words import FOLLOWS, HASH_BITS
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member
from driftchain.models.online.members.tile_weights import CERTAINTY, MEAN, logistic_update
from driftchain.models.online.turn import Turn, outputs_for, sign_for

PLACES = 1 << HASH_BITS
# Of the log odds that all of a text's words, and all its pairs, add before any label.
WORDS_VARIANCE, PAIRS_VARIANCE = 11.0, 3.5
NOISE, BIAS_NOISE = 2e-4, 2e-3
_BIAS = PLACES  # it keeps the classes' shares out of the common words' weights, and is no part of the output


class Saved(TypedDict):
    table: Singles  # it has no places until a word has had a label


class Words(Member):
    name = "words"
    inputs = (Input("words", 1.6, is_extra=True),)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._table = np.zeros((0, outputs_for(classes), 2), np.float32)

    def state(self) -> Saved:
        return {"table": self._table}

    def restore(self, saved: Saved) -> None:
        self._table = saved["table"]

    def run(self, turn: Turn, column: int) -> None:
        if not turn.words.shape[1]:
            return
        if not len(self._table):
            if np.isnan(turn.words[turn.rows[turn.labels >= 0]]).all():
                return
            self._table = np.zeros((PLACES + 1, *self._table.shape[1:]), np.float32)
        room = 2 * turn.words.shape[1]
        scratch = np.empty(room, np.int64), np.empty(room)
        _run(turn.rows, turn.labels, turn.margins, turn.words, self._table, turn.inputs, column, *scratch)

    def change_classes(self, change: ClassChange) -> None:
        means, certainties = change.means(self._table[:, :, MEAN], 1), change.spreads(self._table[:, :, CERTAINTY], 1)
        self._table = np.stack((means, certainties), axis=2)


@jitable
def _add(places: Ints, squares: Floats, count: int, place: int, square: float) -> Real:
    """A place is listed once, since the filter takes its features for independent."""
    at = 0
    while at < count and places[at] != place:
        at += 1
    places[at], squares[at] = place, square + (squares[at] if at < count else 0.0)
    return max(count, at + 1)


@jitable
def _find_features(words: Singles, places: Ints, sizes: Floats) -> Real:
    """Returns their number. A weight has the variance 1 at first, so a long text's words each count for less."""
    count = length = last = whole(0)
    for word in words:
        if word == word:
            place = whole(word) % PLACES
            count = _add(places, sizes, count, place, WORDS_VARIANCE)
            if whole(word) & FOLLOWS:
                count = _add(places, sizes, count, ((last * 0x9E3779B1 >> 7) + place) % PLACES, PAIRS_VARIANCE)
            last, length = place, length + 1
    for at in range(count):
        sizes[at] = math.sqrt(sizes[at] / length)
    return count


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    margins: Singles,
    words: Singles,
    table: Singles,
    inputs: Singles,
    column: int,
    places: Ints,
    sizes: Floats,
) -> None:
    outputs, decay = table.shape[1], math.sqrt(1 - NOISE)
    for item in range(len(rows)):
        count = _find_features(words[rows[item]], places, sizes)
        for c in range(outputs if count else 0):
            log_odds, bias = 0.0, table[_BIAS, c]
            variance = doubt = 1.0 - bias[CERTAINTY]
            for at in range(count):
                log_odds += sizes[at] * table[places[at], c, MEAN]
                variance += sizes[at] * sizes[at] * (1 - table[places[at], c, CERTAINTY])
            if labels[item] < 0:
                inputs[rows[item], c, column] = log_odds / 2
                continue
            # A margin of the squared hinge is about half the log odds.
            log_odds += bias[MEAN] + 2.0 * margins[item, c]
            move, fall = logistic_update(sign_for(labels[item], c, outputs), log_odds, variance)
            bias[MEAN] += move * doubt
            bias[CERTAINTY] = (1 - BIAS_NOISE) * (bias[CERTAINTY] + fall * doubt * doubt)
            for at in range(count):
                own = table[places[at], c]
                spread = sizes[at] * (1 - own[CERTAINTY])
                own[MEAN] = decay * (own[MEAN] + move * spread)
                own[CERTAINTY] = (1 - NOISE) * (own[CERTAINTY] + fall * spread * spread)
