"""Drives one member as the ensemble would, on features of its own."""

import copy

import numpy as np

from driftchain.models.arrays import writable
from driftchain.models.features.feature_map import describe
from driftchain.models.features.map_fitting import fit_feature_map
from driftchain.models.online.refitting import History, probe_rows, refit_on
from driftchain.models.online.turn import Turn, outputs_for

STREAMS = 4


class Bench:
    """The last column is text. `cells` and `streams` are by event, and the first `history` events fit the map."""

    def __init__(self, kind, cells, streams, labels, classes=2, history=256):
        self.cells, self.streams, self.labels, self.classes = cells, streams, labels, classes
        # Members that start only for a rare class are told that there is one.
        self.traits, self.is_rare = np.zeros((len(cells), 0), np.float32), True
        self.words = (np.digitize(cells[:, :1], np.linspace(-3, 3, 13)) + np.float32(1)).astype(np.float32)
        self.is_text = np.arange(cells.shape[1]) == cells.shape[1] - 1
        self._take_map(fit_feature_map(cells[:history], self.is_text, True, outputs_for(classes)))
        self.member = kind(self.map, classes)
        self.member.make_room(STREAMS)

    def rebuild(self, events):
        old = self.features.compact[events][probe_rows(len(events))]
        samples = self.cells[events], self.streams[events], self.labels[events], self.traits[events]
        history = History(*samples, np.ones(len(events)), self.is_text, self.is_rare, np.zeros(0, int))
        refit, _ = refit_on(history, self.cells[events], old, True, self.classes, 1.0)
        self._take_map(refit.feature_map)
        self.member.rebuild(refit)
        return self

    def run(self, events, labels):
        """The inputs of the items that are predictions: by item, output and input."""
        outputs, width = outputs_for(self.classes), len(self.member.inputs)
        inputs = np.zeros((len(self.cells), outputs, 1 + width + 1), np.float32)
        margins = np.zeros((len(events), outputs), np.float32)
        turn = Turn(
            events,
            events,
            self.streams[events],
            labels,
            margins,
            self.classes,
            self.features,
            self.cells,
            self.traits,
            self.words,
            inputs,
        )
        self.member.run(turn, 1)
        assert not inputs[:, :, [0, -1]].any(), "it wrote to another member's input"
        return inputs[events[labels < 0], :, 1:-1]

    def predict(self, events):
        return self.run(events, np.full(len(events), -1))

    def learn(self, events):
        self.run(events, self.labels[events])
        return self

    def prequential(self, events):
        """Predict each event, then learn it."""
        return self.run(events.repeat(2), np.column_stack((np.full(len(events), -1), self.labels[events])).ravel())

    def restored(self):
        twin = copy.copy(self)
        twin.member = type(self.member)(self.map, self.classes)
        twin.member.restore(writable(self.member.state()))
        twin.member.make_room(STREAMS)
        return twin

    def _take_map(self, feature_map):
        self.map = feature_map
        self.features = describe(feature_map.scaling, feature_map.expansion, self.cells, np.arange(len(self.cells)))


def sample(count, classes=2, seed=0):
    """Cells, streams and labels. The class follows the first column, and streams differ in their mix of classes."""
    random = np.random.default_rng(seed)
    streams, cells = random.integers(STREAMS, size=count), random.normal(size=(count, 4))
    cells[:, 0] += streams - 1.5
    cells[:, -1] = random.integers(3, size=count)
    cells[random.random(count) < 0.1, 1] = np.nan
    scores = cells[:, 0] + 0.2 * random.normal(size=count)
    return cells, streams, np.digitize(scores, np.quantile(scores, np.arange(1, classes) / classes))
