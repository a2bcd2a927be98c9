"""Seeded input for the engine's tests, and a way to compare what comes out."""

import numpy as np

from driftchain.models.online.ensemble import Ensemble
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.streams.batch import batch_of
from driftchain.streams.event import EVENT_OR_LABEL, LABEL, Event

START = 1_700_002_800.0  # on the hour
POISON = 666.0


def event(id, label=None, stream="a", time=None, **features):
    return Event(id, stream, time, features or {"x": 1.0}, label)


def label(id, value, stream=None):
    return Event(id, stream or "topic", None, {}, value, LABEL, names_stream=stream is not None)


class EventEngine(Engine):
    """Takes lists of events as well as batches."""

    def process(self, records):
        return super().process(batch_of(records) if isinstance(records, list) else records)


def served_inputs(model, name, newest):
    """What the first output of one member's input was, for the newest events."""
    rows = model.store.ledger.entries["row"][-newest:]
    return model._served.inputs[rows, 0, model.model.ensemble.input_names.index(name)]


def engine(**settings):
    return EventEngine(EngineConfig(**settings))


def fail_on_poison(monkeypatch):
    """Plant a bug: a cell that holds POISON makes the engine raise, once it is half way through its batch."""
    run = Ensemble.run

    def run_or_fail(ensemble, served, rows, *items):
        samples = run(ensemble, served, rows, *items)
        if (served.cells[rows] == POISON).any():
            raise ZeroDivisionError
        return samples

    monkeypatch.setattr(Ensemble, "run", run_or_fail)


def eventful_records(seed, count=5000):
    """A bit of everything: late classes, columns and streams, gaps, wrong times, and labels early, late and twice."""
    random, ordered = np.random.default_rng(seed), []
    for i in range(count):
        x, colour = random.normal(size=4).tolist(), str(random.choice(["red", "green", "blue"]))
        features = {"a": x[0], "b": float(np.exp(x[1])), "twin of a": x[0] + 0.1 * x[2], "colour": colour}
        if random.random() < 0.1:
            features["b"] = None
        if i > count // 3:
            features["late"] = x[3]
        score = x[0] * np.cos(i / 900) + x[1] * np.sin(i / 900) + (colour == "red") + 0.3 * random.normal()
        answer = "rare" if i > count // 2 and x[3] > 1 else "yes" if score > 0 else "no"
        time = START + 20 * i + (3e7 if i % 997 == 500 else 0)
        record = Event(i, f"s{random.integers(3 + i // 800)}", time, features)
        ordered.append((i, record))
        chance = random.random()
        if chance < 0.3:
            record.label, record.kind = answer, EVENT_OR_LABEL
        elif chance < 0.9:
            for delay in random.integers(-5, 200, 1 + (chance < 0.35)):
                message = Event(str(i), "labels", None, {"source": "x"}, answer, EVENT_OR_LABEL, names_stream=False)
                ordered.append((max(i + delay, 0) + 0.5, message))
    return [record for _, record in sorted(ordered, key=lambda pair: pair[0])]


class Transcript:
    def __init__(self):
        self.answers, self.probabilities, self.drift, self.refusals = [], [], [], []
        self.flags, self.reasons = [], []

    def feed(self, engine, records):
        return self.note(records, engine.process(records))

    def note(self, records, output):
        predictions = output.predictions
        for row, position in enumerate(predictions.positions):
            listed = zip(predictions.classes, predictions.probabilities[row], strict=True)
            known = dict(sorted((str(label), probability) for label, probability in listed if probability))
            self.answers.append((records[position].id, list(known), predictions.steps[row]))
            self.probabilities.append(list(known.values()))
        self.flags += [] if predictions.flagged is None else predictions.flagged.tolist()
        self.reasons += predictions.reasons or []
        self.drift += output.drift
        self.refusals += [(records[position].id, refusal.code) for position, refusal in output.refusals]
        return self

    def assert_same_as(self, other):
        assert (self.answers, self.refusals) == (other.answers, other.refusals)
        np.testing.assert_allclose(np.concatenate(self.probabilities), np.concatenate(other.probabilities), atol=1e-9)
        assert (self.flags, self.reasons) == (other.flags, other.reasons)
        assert self.drift == other.drift


def chances(model, records, of):
    """Each event's probability of one class."""
    predictions = model.process(records).predictions
    return predictions.probabilities[:, predictions.classes.index(of)]
