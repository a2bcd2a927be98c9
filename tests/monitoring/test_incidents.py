"""A real engine on a feed of orders whose rule changes, with labels that are late or rare."""

import numpy as np
import pytest

from driftchain.service.monitoring.dates import seconds_of
from tests.harness.incidents import DAY, HOUR, RULE, Orders, outline

STEP = 400


@pytest.mark.parametrize("hours", [0, 2, pytest.param(50, marks=pytest.mark.slow)])
def test_one_change_is_one_episode_dated_by_its_events(hours):
    at = 8000 + 2 * hours * STEP
    orders = Orders(at + 14_000 + 4 * hours * STEP, delay=hours * HOUR).change_rule(at)
    alarm, recovery = orders.episodes()
    assert (alarm["about"], alarm["scope"], recovery["outcome"]) == ("answers", "model", "restored")
    assert abs(seconds_of(alarm["evidence"]["since"]) - orders.times[at]) < HOUR / 2
    assert seconds_of(recovery["evidence"]["until"]) > orders.times[at] + orders.delay


def test_a_change_is_found_in_labels_that_come_in_no_order():
    orders = Orders(24_000, delay=15 * HOUR, is_delay_random=True).change_rule(22_000)
    [alarm] = orders.episodes()
    assert abs(alarm["evidence"]["since_event"] - 22_000) < STEP


def test_the_answers_follow_a_reversed_rule_as_soon_as_its_late_labels_come():
    orders = Orders(26_000, delay=10 * HOUR).change_rule(12_000, -RULE)
    predictions = orders.play().predictions
    said = predictions.probabilities[:, predictions.classes.index("fraud")] > 0.5
    # From here, the labels that come are still those of answers that were reversed.
    assert np.mean((said == orders.labels)[18_000:20_000]) > 0.7


@pytest.mark.slow
def test_the_collapse_of_a_rare_class_is_caught_within_a_few_positives():
    orders = Orders(100_000, rate=0.01, per_hour=100, delay=5 * DAY).change_rule(40_000)
    alarm, *rest = orders.episodes()
    evidence = alarm["evidence"]
    assert (evidence["test"], evidence["positive"]) == ("ranking", "fraud")
    assert evidence["positives"] <= 40 and evidence["auc"] < 0.7 < 0.8 < evidence["auc_before"]
    assert abs(evidence["since_event"] - 40_000) < 1500
    assert [each["kind"] for each in rest] == ["recovered"]


@pytest.mark.slow
def test_a_rare_class_that_comes_far_more_often_than_predicted_is_named():
    orders = Orders(44_000, rate=0.01).raise_odds(40_000, 8)
    assert outline(orders.episodes()[:1]) == [("alarm", None, "rate")]


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_daily_and_weekly_cycles_raise_nothing(rate):
    assert Orders(200_000, rate=rate, delay=HOUR, has_cycles=True).episodes() == []


def test_a_step_says_which_events_its_scores_are_about():
    orders = Orders(12_000, delay=5 * HOUR, is_delay_random=True)
    fixed, random = (each.play().drift[-1] for each in (Orders(12_000, delay=5 * HOUR), orders))
    assert fixed["covers"]["age_seconds"] == pytest.approx(5.5 * HOUR, abs=0.6 * HOUR)
    assert seconds_of(fixed["time"]) - seconds_of(fixed["covers"]["to"]) == pytest.approx(5 * HOUR, abs=300)
    assert fixed["covers"]["complete"] > 0.99
    assert 0.3 < random["covers"]["complete"] < 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "at"), [(3007, 13_041), (3033, 15_405)])
def test_a_member_that_catches_up_long_after_a_reversal_raises_no_second_alarm(seed, at):
    messages = Orders(at + 19_200, seed, delay=2 * HOUR).change_rule(at, -RULE).episodes()
    assert [each["kind"] for each in messages] == ["alarm", "recovered"]
