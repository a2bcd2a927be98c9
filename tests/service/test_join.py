import numpy as np
import pytest
from msgspec.structs import replace

from tests.service.drifting import START, engine, event, label


def learned(model, records):
    """The classes scored, in order."""
    return [model.classes[index] for part in model.process(records).scored for index in part.labels]


def test_a_label_joins_its_event_whichever_comes_first():
    model = engine()
    assert learned(model, [event(17), label("18", "b"), label("17", "a"), event(18), event(19)]) == ["a", "b"]
    assert model.gauges()["waiting_events"] == 1


def test_a_label_that_comes_again_is_counted_and_one_that_differs_replaces_it():
    model, records = (
        engine(),
        [event(1), label(1, "a"), label(1, "A"), label(1, "b"), event(2, "a"), label(2, "b", "a")],
    )
    scored = [pair for part in model.process(records).scored for pair in zip(part.labels, part.replaced, strict=True)]
    assert scored == [(0, -1), (1, 0), (0, -1), (1, 0)]
    assert [model.counts[f"labels_{what}"] for what in ("learned", "duplicate", "corrected")] == [2, 1, 2]


def test_the_newest_of_two_early_labels_wins():
    assert learned(engine(), [label(1, "a"), label(1, "b"), event(1)]) == ["b"]


def test_an_id_that_returns_with_other_content_starts_a_new_event():
    assert learned(engine(), [event(1), label(1, "a"), event(1, x=2.0), label(1, "b")]) == ["a", "b"]


@pytest.mark.parametrize("settings", [{}, {"label_wait": "1h", "unlabelled_as": "good"}])
def test_a_repeat_is_answered_keeps_its_label_and_is_learned_once(settings):
    model = engine(**settings)
    waiting, labelled, silent = event(1, time=START, x=1, y="a"), event(2, "fraud", time=START), event(3, time=START)
    respelled = replace(waiting, id="1", features={"y": "a", "z": None, "x": 1.0})
    first = [waiting, waiting, label(1, "fraud"), respelled, labelled, labelled, silent]
    later = [event(10 + n, time=START + 4000) for n in range(5)]
    last = [event(20 + n, time=START + 8000) for n in range(9)]
    classes = learned(model, [*first, *later, waiting, labelled, silent, *last])
    assert classes == ["fraud"] * 2 + ["good"] * 6 * bool(settings)
    assert (model.counts["events"], model.counts["events_repeated"]) == (23, 6)


def test_a_retry_is_a_repeat_though_its_record_has_a_new_timestamp():
    first, again = (replace(event(1, "a", time=START + n), states_time=False) for n in range(2))
    assert learned(engine(), [first, again]) == ["a"]
    assert learned(engine(), [event(1, "a", time=START), event(1, "a", time=START + 1)]) == ["a", "a"]


def test_a_label_that_joins_nothing_makes_no_class():
    model = engine()
    model.process([event(1, "a"), label(9, "stray"), label(2, "early")])
    assert model.classes == ["a"]
    assert learned(model, [event(2)]) == ["early"]


def test_a_class_whose_only_label_was_corrected_retires():
    model = engine(label_wait="1h", unlabelled_as="good", features="linear")
    model.process([event("x", "junk", time=START), label("x", "fraud")])
    model.process([event(n, None if n % 9 else "fraud", time=START + n) for n in range(13_000)])
    assert sorted(model.classes) == ["fraud", "good"]


def test_an_id_in_two_streams_needs_the_stream_named():
    model = engine()
    output = model.process([event(1, stream="north"), event(1, stream="south"), label(1, "a")])
    assert [(position, refusal.code) for position, refusal in output.refusals] == [(2, "ambiguous_label")]
    [scored] = model.process([label(1, "a", "south")]).scored
    assert model.names.streams[scored.streams[0]] == "south"


def test_quality_is_scored_on_the_prediction_that_was_served():
    model = engine()
    model.process([event(i, i % 2, x=float(i % 2)) for i in range(40)])
    served = model.process([event("slow", x=1.0)]).predictions.probabilities
    model.process([event(i, 1 - i % 2, x=float(i % 2)) for i in range(400)])
    np.testing.assert_array_equal(model.process([label("slow", 1)]).scored[0].probabilities, served)


def test_under_unlabelled_as_both_classes_are_scored_only_when_the_wait_ends():
    model = engine(label_wait="1h", unlabelled_as="good")
    opening = [event(i, time=START + i) for i in range(3)]
    assert learned(model, [*opening, label(1, "fraud"), event(3, time=START + 300)]) == []
    assert learned(model, [event(4 + i, time=START + 3700) for i in range(3)]) == ["good", "fraud", "good"]


def test_past_capacity_a_stated_wait_keeps_an_even_sample():
    model = engine(label_wait="10000s", unlabelled_as=0, max_waiting=2000, features="linear")
    records = []
    for i in range(40_000):
        records += [event(i, time=START + i), *([label(i, 1)] if i % 10 == 0 else [])]
    classes = learned(model, records)
    assert np.mean(classes) == pytest.approx(0.1, abs=0.012)
    assert model.gauges()["waiting_sample_rate"] == pytest.approx(0.19, abs=0.03)
    assert len(classes) == pytest.approx(0.19 * 30_000, rel=0.15)


@pytest.mark.parametrize(("delay", "least_share"), [(10, 0.99), (5000, 0.02)])
def test_by_default_labels_still_join_when_most_never_come(delay, least_share):
    model, records = engine(max_waiting=1000, features="linear"), []
    for i in range(20_000):
        records += [event(i, time=START + i), *([label(i - delay, i % 4)] if i % 2 and i >= delay else [])]
    assert len(learned(model, records)) >= least_share * (20_000 - delay) / 2
    assert model.gauges()["waiting_events"] <= 1000
    assert model.gauges()["waiting_labels"] <= 1000


def test_a_gap_in_time_does_not_end_the_waits_that_follow_it():
    model = engine(label_wait="1h", unlabelled_as="good")
    model.process([event(i, time=START) for i in range(5)])
    assert len(learned(model, [event(10 + i, time=START + 7200) for i in range(5)])) == 5
