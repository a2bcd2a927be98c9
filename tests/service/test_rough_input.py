"""Input that has hurt users elsewhere, from JSON bytes through the engine to the answers."""

import json
import math
import random

import numpy as np
import pytest

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.saving import save_engine
from driftchain.streams.messages import drift_message, prediction_messages
from tests.service.commands import sample_rows
from tests.streams.decoding import batch_from

ROWS = sample_rows(1500)


class Run:
    def __init__(self, records, **config):
        self.engine, events = Engine(EngineConfig(**config)), batch_from(records)
        output = self.engine.process(events)
        self.counts, self.refusals = self.engine.counts, [refusal for _, refusal in output.refusals]
        self.answers = list(map(json.loads, prediction_messages(events, output.predictions)))
        self.drift = [json.loads(drift_message(message)) for message in output.drift]
        for answer in self.answers:
            # msgspec writes NaN as null, which fails here too.
            assert min(answer["probabilities"].values(), default=0) >= 0
            assert sum(answer["probabilities"].values()) <= 1 + 1e-6

    def late_accuracy(self):
        pairs = zip(self.answers[-500:], ROWS[-500:], strict=True)
        return np.mean([answer["prediction"] == row["label"] for answer, row in pairs])


@pytest.fixture(scope="module")
def clean():
    run = Run(ROWS)
    assert run.late_accuracy() > 0.88
    return run


def changed(places, **fields):
    return [row | fields if place in places else row for place, row in enumerate(ROWS)]


@pytest.mark.parametrize("value", [math.nan, math.inf, None, 1e308, -1e308, 1e-30])
@pytest.mark.parametrize("places", [{0}, {1, 40, 300, 900}], ids=["first", "later"])
def test_a_wild_value_does_no_lasting_harm(clean, value, places):
    assert Run(changed(places, x=value)).late_accuracy() >= clean.late_accuracy() - 0.015


def test_numbers_as_text_are_the_same_numbers(clean):
    assert Run([row | {"x": str(row["x"])} for row in ROWS]).answers == clean.answers


@pytest.mark.parametrize(
    "rows",
    [changed(range(700, 1500), new=1.5, other="a"), changed(range(1500), same=7), changed({0, 50, 700}, features={})],
    ids=["an unseen column", "a constant column", "no features in some"],
)
def test_odd_columns_do_no_harm(clean, rows):
    assert Run(rows).late_accuracy() >= clean.late_accuracy() - 0.02


def test_with_no_features_at_all_the_answer_is_the_class_balance():
    run = Run([{"time": row["time"], "label": row["label"]} for row in ROWS])
    share = np.mean([row["label"] for row in ROWS])
    assert np.mean([answer["probabilities"]["1"] for answer in run.answers[-500:]]) == pytest.approx(share, abs=0.05)


@pytest.mark.slow
def test_a_column_of_100_000_ids_takes_bounded_memory(clean):
    engine, sizes = Engine(EngineConfig(step=2048)), []
    for start in range(0, 100_000, 10_000):
        records = (ROWS[at % 1500] | {"token": f"t{at}", "time": at} for at in range(start, start + 10_000))
        output = engine.process(batch_from(records))
        assert np.isfinite(output.predictions.probabilities).all()
        sizes.append(len(save_engine(engine)))
    assert sizes[-1] < 1.2 * sizes[5]
    assert np.mean([(s.probabilities.argmax(axis=1) == s.labels).mean() for s in output.scored]) > 0.88


def test_500_of_one_class_give_no_false_certainty():
    run = Run([row | {"label": "ok" if place < 500 else "fault"} for place, row in enumerate(ROWS[:1000])])
    assert run.answers[0]["prediction"] is None
    assert max(answer["probabilities"]["ok"] for answer in run.answers[1:501]) < 1
    assert run.answers[1]["probabilities"]["ok"] < 0.9
    assert np.mean([answer["prediction"] == "fault" for answer in run.answers[600:]]) > 0.95


def test_hours_with_no_labels_report_no_quality():
    run = Run(changed(range(300, 900), label=None))
    steps = [message for message in run.drift if message["kind"] == "step"]
    assert not [step for step in steps if "2026-03-01T06:30" < step["time"] < "2026-03-01T15"]
    assert min(step["quality"]["accuracy"] for step in steps) > 0.5


def test_one_rule_for_labels():
    labels = [0, False, "0", -1, 1.0, None, True, "1", "Spam", " spam", "", -0.0, "NA"]
    run = Run([{"x": 1, "label": label} for label in labels] + [{"x": 1}])
    assert list(run.answers[-1]["probabilities"]) == ["0", "-1", "1.0", "Spam"]
    assert run.counts["labels_learned"] == 10


def test_labels_that_look_alike_are_one_class():
    run = Run([{"x": 1, "label": label} for label in ("d\xe9j\xe0 vu", "de\u0301ja\u0300\xa0vu", "d\xe9j\xe0  vu")])
    assert len(run.engine.classes) == 1


def test_a_new_label_on_every_row_is_rejected_past_the_limit():
    run = Run([row | {"label": f"c{place}"} for place, row in enumerate(ROWS[:100])])
    assert (len(run.answers), len(run.refusals)) == (64, 36)
    assert "max_classes" in run.refusals[0].reason


def test_a_label_before_its_event_twice_or_too_late():
    def event(place):
        return ROWS[place] | {"id": place, "label": None}

    records = [{"id": "0", "label": 0}, event(0), event(1), event(2), {"id": 1, "label": 1}, {"id": 1, "label": 0}]
    records += [*map(event, range(3, 100)), {"id": 2, "label": 1}, *map(event, range(100, 200))]
    run = Run(records, label_wait="1h")
    assert len(run.answers) == 200
    counted = [run.counts[f"labels_{what}"] for what in ("learned", "corrected", "too_late")]
    assert counted == [2, 1, 1]


@pytest.mark.parametrize("time", ["2027-03-01T00:00:00Z", 0, 1772323200000 * 10, None])
@pytest.mark.parametrize("place", [0, 700])
def test_after_a_wrong_time_steps_close_as_usual(clean, time, place):
    run = Run(changed({place}, time=time))
    assert [answer["step"] for answer in run.answers[800:]] == [answer["step"] for answer in clean.answers[800:]]
    assert run.late_accuracy() >= clean.late_accuracy() - 0.015


def test_times_in_mixed_spellings_change_nothing(clean):
    def respelled(place, time):
        day, clock = time[:10], time[11:19]
        spellings = [(1772323200 + 60 * place) * 1000, f"{day} {clock}", f"{int(day[8:])} Mar 2026 {clock} GMT"]
        return random.Random(place).choice(spellings)

    assert (
        Run([row | {"time": respelled(place, row["time"])} for place, row in enumerate(ROWS)]).answers == clean.answers
    )


def test_past_capacity_an_even_sample_waits_in_full():
    rng, records = random.Random(0), []
    for id in range(20_000):
        records.append({"id": id, "time": 1772323200 + 10 * id, "x": rng.random()})
        if rng.random() < 0.2:
            records.append({"id": id, "label": "fraud"})
    run = Run(records, label_wait="10h", unlabelled_as="good", max_waiting=900)
    assert 0.15 < run.engine.gauges()["waiting_sample_rate"] < 0.3
    assert np.mean([answer["probabilities"]["fraud"] for answer in run.answers[-5000:]]) == pytest.approx(0.2, abs=0.04)
