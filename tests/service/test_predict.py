"""The pure `predict`, and what the ensemble does for its members."""

import numpy as np
import pytest
from msgspec.structs import replace

from driftchain.models.features import cache
from driftchain.models.online import ensemble
from driftchain.models.online.members import Neighbours, Trees
from driftchain.streams.batch import batch_of
from driftchain.streams.event import EVENT, Event
from driftchain.streams.state.snapshots import seal, unseal
from tests.service.drifting import EventEngine, Transcript, engine, event, eventful_records, label, served_inputs

RECORDS = eventful_records(0, 3000)
UNSEEN = [replace(each, id=f"new {each.id}", time=None, label=None, kind=EVENT) for each in RECORDS[-400:] if each.time]


@pytest.mark.parametrize("records", [0, 3, 300, len(RECORDS)])
def test_it_gives_the_engines_own_answers_and_changes_nothing(records):
    (model := engine()).process(RECORDS[:records])
    asked = [each for each in UNSEEN if each.stream in model.names.streams] or UNSEEN
    before = seal(model.state())
    strange = Event(0, "elsewhere", None, {"unheard of": 1.0, "a": "text"}, "new")
    predicted = model.predict(batch_of([*asked, strange]), model.model.memory.copy())
    first = model.predict(batch_of(asked[:1]))
    assert seal(model.state()) == before
    served = model.process(asked).predictions
    assert (predicted.classes, set(predicted.steps)) == (served.classes, set(served.steps))
    np.testing.assert_array_equal(predicted.probabilities[:-1], served.probabilities)
    np.testing.assert_array_equal(first.probabilities, served.probabilities[:1])


def test_a_class_that_is_only_listed_gets_its_share_there_too():
    (model := engine()).process([*RECORDS, event("typo", "yse", a=1.0)])
    predicted = model.predict(batch_of(UNSEEN), model.model.memory.copy()).probabilities
    assert 0 < predicted[0, model.classes.index("yse")] < 0.001
    np.testing.assert_array_equal(predicted, model.process(UNSEEN).predictions.probabilities)


def test_asking_in_between_changes_no_output():
    model, asked = engine(), Transcript()
    for start in range(0, len(RECORDS), 100):
        asked.feed(model, RECORDS[start : start + 100])
        model.predict(batch_of(UNSEEN * 4))
    asked.assert_same_as(Transcript().feed(engine(), RECORDS))


def test_an_events_features_are_computed_once_for_its_answer_its_label_and_its_step(monkeypatch):
    def records(numbers):
        return [each for n in numbers for each in (event(n, x=float(n % 17)), label(n - 50, (n - 50) % 17 > 8))]

    (model := engine(step=100)).process(records(range(1400)))
    describe, rows = ensemble.describe, []
    monkeypatch.setattr(ensemble, "describe", lambda *given: rows.append(len(given[3])) or describe(*given))
    for start in range(1400, 1400 + cache.LEAST_ROWS, 128):
        model.process(records(range(start, start + 128)))
    # Only those that wait while the ring comes round are described again.
    assert cache.LEAST_ROWS <= sum(rows) < 1.1 * cache.LEAST_ROWS


def test_a_member_of_no_use_is_not_asked_but_goes_on_learning():
    x = np.random.default_rng(0).normal(size=(9000, 2)).tolist()
    (model := engine(step=500)).process([event(n, a + b > 0, x=a) for n, (a, b) in enumerate(x)] + [event("waits")])
    assert not served_inputs(model, "neighbours", 1).any() and served_inputs(model, "slow margin", 1).all()
    saved = model.state()["model"]["ensemble"]
    assert Neighbours.name in saved["rota"]["resting_until"] and saved["members"][Neighbours.name]["count"] > 4000


def test_a_member_that_a_state_lacks_starts_afresh_and_earns_its_weight(monkeypatch):
    def boxes(numbers):
        x = np.random.default_rng(numbers[0]).uniform(size=(len(numbers), 2)).tolist()
        return [event(n, int(a * 4) % 2 == (b > 0.5), x=a, y=b) for n, (a, b) in zip(numbers, x, strict=True)]

    with monkeypatch.context() as patch:
        patch.setattr(ensemble, "MEMBERS", [kind for kind in ensemble.MEMBERS if kind is not Trees])
        (older := engine()).process([*boxes(range(1500)), event("waits", x=0.1, y=0.1)])
    newer = EventEngine(older.config, unseal(seal(older.state()), dict))
    assert not newer.process([label("waits", True), *boxes(range(1500, 3000))]).faults
    blend = newer.state()["model"]["ensemble"]["blend"]
    assert newer.counts["labels_learned"] == 3001 and blend["weights"][blend["inputs"].index("trees")] > 0.1
