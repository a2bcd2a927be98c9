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
WORDS_VARIANCE, PAIRS_VARIANCE = 8.0, 2.0
NOISE, BIAS_NOISE = 2e-4, 2e-3
# Two more places: the bias beside the words, and the one that would do without them. The output is the difference.
_BIAS, _BIAS_ALONE = PLACES, PLACES + 1
FAMILIAR = 8  # labels for one whole text
_PULL, _SETTLED = 0.05, 0.5
_TEXT, _COUNT = range(2)
_TEXTS_COUNTED, _MOST_COUNTED = 1 << 14, 255
_SPREAD, _LOW_BITS = 0x9E3779B1, (1 << 30) - 1


class Saved(TypedDict):
    table: Singles  # it has no places until a word has had a label
    seen: Ints  # the commonest whole texts, by their hash


class Words(Member):
    name = "words"
    inputs = (Input("words", 1.6, is_extra=True),)

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._table = np.zeros((0, outputs_for(classes), 2), np.float32)
        self._seen = np.zeros((0, 2), np.int64)

    def state(self) -> Saved:
        return {"table": self._table, "seen": self._seen}

    def restore(self, saved: Saved) -> None:
        self._table, self._seen = saved["table"], saved["seen"]

    def run(self, turn: Turn, column: int) -> None:
        if not turn.words.shape[1]:
            return
        if not len(self._table):
            if np.isnan(turn.words[turn.rows[turn.labels >= 0]]).all():
                return
            self._table = np.zeros((PLACES + 2, *self._table.shape[1:]), np.float32)
            self._seen = np.zeros((_TEXTS_COUNTED, 2), np.int64)
        room = 2 * turn.words.shape[1]
        scratch = np.empty(room, np.int64), np.empty(room)
        _run(turn.rows, turn.labels, turn.margins, turn.words, self._table, self._seen, turn.inputs, column, *scratch)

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
def _novelty(seen: Ints, text: int, is_label: bool) -> Real:
    """1 for a text that is new. One that keeps coming is a category, which the other members learn better."""
    own = seen[text % len(seen)]
    count = own[_COUNT] * (own[_TEXT] == text)
    if is_label and (own[_TEXT] == text or own[_COUNT] == 0):
        own[_TEXT], own[_COUNT] = text, min(count + 1, _MOST_COUNTED)
    elif is_label:
        own[_COUNT] -= 1
    return 1 / (1 + (count / FAMILIAR) ** 4)


@jitable
def _find_features(words: Singles, seen: Ints, is_label: bool, places: Ints, sizes: Floats) -> Real:
    """Returns their number. A weight has the variance 1 at first, so a long text's words each count for less."""
    count = end = whole(0)
    while end < len(words):
        start, text, end = end, whole(0), end + 1
        if words[start] != words[start]:
            continue
        while end < len(words) and words[end] == words[end] and whole(words[end]) & FOLLOWS:
            end += 1
        for at in range(start, end):
            text = (text + whole(words[at])) * _SPREAD >> 11 & _LOW_BITS
        novelty = _novelty(seen, text, is_label) if end > start + 1 else 1.0
        for at in range(start, end):
            place = whole(words[at]) % PLACES
            count = _add(places, sizes, count, place, novelty * WORDS_VARIANCE)
            if at > start:
                pair = ((whole(words[at - 1]) % PLACES * _SPREAD >> 7) + place) % PLACES
                count = _add(places, sizes, count, pair, novelty * PAIRS_VARIANCE)
    length = 0
    for word in words:
        length += word == word
    for at in range(count):
        sizes[at] = math.sqrt(sizes[at] / length)
    return count


@jitable
def _step(sign: float, log_odds: float, variance: float) -> tuple[float, float]:
    """Doubt must not soften the probability here, or a rare class's would seem too high for every new word."""
    return logistic_update(sign, log_odds * math.sqrt(1 + variance * math.pi / 8), variance)


@jitable
def _update(weight: Singles, size: float, move: float, fall: float, noise: float) -> None:
    spread = size * (1 - weight[CERTAINTY])
    weight[MEAN] += move * spread
    weight[CERTAINTY] = (1 - noise) * (weight[CERTAINTY] + fall * spread * spread)


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    margins: Singles,
    words: Singles,
    table: Singles,
    seen: Ints,
    inputs: Singles,
    column: int,
    places: Ints,
    sizes: Floats,
) -> None:
    outputs = table.shape[1]
    for item in range(len(rows)):
        count = _find_features(words[rows[item]], seen, labels[item] >= 0, places, sizes)
        novelty = 0.0
        for at in range(count):
            novelty = min(novelty + sizes[at] * sizes[at] / WORDS_VARIANCE, 1.0)
        for c in range(outputs if count else 0):
            bias, alone = table[_BIAS, c], table[_BIAS_ALONE, c]
            log_odds, variance = np.float64(bias[MEAN]), 1.0 - bias[CERTAINTY]
            for at in range(count):
                log_odds += sizes[at] * table[places[at], c, MEAN]
                variance += sizes[at] * sizes[at] * (1 - table[places[at], c, CERTAINTY])
            if labels[item] < 0:
                inputs[rows[item], c, column] = novelty * (log_odds - alone[MEAN]) / 2
                continue
            # A margin of the squared hinge is about half the log odds.
            sign, offset = sign_for(labels[item], c, outputs), 2.0 * margins[item, c]
            move, fall = _step(sign, offset + alone[MEAN], 1.0 - alone[CERTAINTY])
            _update(alone, 1.0, move, fall, BIAS_NOISE)
            if alone[CERTAINTY] < _SETTLED:  # or the first texts' words would take up the classes' shares
                bias[MEAN], bias[CERTAINTY] = alone[MEAN], alone[CERTAINTY]
                continue
            move, fall = _step(sign, offset + log_odds, variance)
            _update(bias, 1.0, move, fall, BIAS_NOISE)
            # What familiar texts once took of the bias must not stay behind for the next new one.
            bias[MEAN] += _PULL * (1 - novelty) * (alone[MEAN] - bias[MEAN])
            for at in range(count):
                _update(table[places[at], c], sizes[at], move, fall, NOISE)
