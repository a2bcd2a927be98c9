from dataclasses import replace

import numpy as np
import pytest

from driftchain.service.monitoring.alarms import Moment
from driftchain.service.monitoring.error_watch import MAX_STREAM_ALARMS
from driftchain.service.monitoring.monitor import Monitor
from tests.monitoring.observed import close, closed, episodes, flip, honest, joined, late, names, part, told


def outline(messages):
    return [(message["kind"], message["stream"] or message["scope"]) for message in messages]


@pytest.mark.parametrize("streams", [1, 200, 20_000])
def test_honest_probabilities_raise_no_alarm_however_many_streams(streams):
    assert episodes(honest(400_000, streams)) == []


@pytest.mark.parametrize("streams", [1, 2, 24, 2000])
def test_a_change_in_all_streams_is_one_alarm_and_one_recovery(streams):
    alarm, recovery = episodes(flip(honest(20_000, streams), 8000, 9000))
    assert outline([alarm, recovery]) == [("alarm", "model"), ("recovered", "model")]
    assert (alarm["episode"], recovery["outcome"]) == (recovery["episode"], "restored")
    assert "1970-01-01T02:13:20Z" < alarm["time"] < "1970-01-01T02:14:00Z"
    assert alarm["evidence"]["accuracy"] < 0.5 < 0.8 < alarm["evidence"]["accuracy_before"]


@pytest.mark.parametrize("streams", [2, 3, 24, 200])
def test_a_change_in_one_stream_names_it(streams):
    scored = flip(honest(1000 * streams + 2000, streams), 400 * streams, 600 * streams, [1])
    assert outline(episodes(scored)) == [("alarm", "s1"), ("recovered", "s1")]


@pytest.mark.parametrize(("changed", "expected"), [([5], "s5"), (None, "model")])
def test_the_scope_is_right_when_streams_arrive_in_runs(changed, expected):
    scored = replace(honest(60_000), streams=np.arange(60_000) // 100 % 24)
    assert outline(episodes(flip(scored, 12_000, 17_000, changed))) == [("alarm", expected), ("recovered", expected)]


def test_a_second_stream_gets_its_own_episode():
    scored = flip(flip(honest(30_000), 6000, 20_000, [1]), 9000, 12_000, [2])
    assert outline(episodes(scored)) == [("alarm", "s1"), ("alarm", "s2"), ("recovered", "s2"), ("recovered", "s1")]


def test_stream_alarms_are_capped():
    scored = honest(500_000, 2000)
    for stream in range(80):
        flip(scored, 200_000 + 2000 * stream, 500_000, [stream])
    monitor, most = Monitor(names(2000)), 0
    for start in range(0, 500_000, 1000):
        told(monitor, part(scored, start, start + 1000))
        most = max(most, sum(alarm["scope"] == "stream" for alarm in monitor.open_alarms))
    assert most == MAX_STREAM_ALARMS


def test_improvement_raises_no_alarm():
    scored = joined(honest(20_000, sharpness=1), honest(20_000, seed=1, sharpness=8))
    scored.labels[30_000:] = scored.probabilities[30_000:].argmax(axis=1)
    assert episodes(scored) == []


def test_tiny_samples_raise_no_alarm():
    assert episodes(flip(honest(400), 0, 400)) == []
    scored = honest(6000, sharpness=30)
    scored.streams[3000:3040] = 24
    assert episodes(flip(flip(scored, 3000, 3040), 5000, 5003)) == []


def test_a_stream_that_was_always_noisy_raises_no_alarm():
    scored = honest(100_000)
    noisy = scored.streams == 3
    scored.labels[noisy] = np.random.default_rng(1).integers(2, size=noisy.sum())
    assert episodes(scored) == []


def test_errors_that_always_came_in_bunches_soon_stop_raising_alarms():
    scored = honest(200_000)
    for start in range(1000, 200_000, 700):
        flip(scored, start, start + 16)
    alarms = [message for message in episodes(flip(scored, 190_000, 190_500)) if message["kind"] == "alarm"]
    assert len(alarms) < 12
    assert alarms[-1]["evidence"]["threshold"] > 30
    assert "1970-01-03T04:46:40Z" < alarms[-1]["time"] < "1970-01-03T04:50:00Z"


def test_adwin_finds_a_decline_that_the_probabilities_admit_and_the_episode_settles():
    alarm, recovery = episodes(joined(honest(20_000), honest(30_000, seed=1, sharpness=1.3)))
    assert (alarm["scope"], alarm["evidence"]["test"], recovery["outcome"]) == ("model", "adwin", "settled")
    assert alarm["evidence"]["log_loss"] > 1.25 * alarm["evidence"]["log_loss_before"]


def test_hours_that_were_as_hard_the_day_before_are_no_decline():
    days = [honest(43_200, seed=half, sharpness=1.3 if half % 2 else 3.0) for half in range(6)]  # a label a second
    alarms = [each for each in episodes(joined(*days)) if each["evidence"].get("test") == "adwin"]
    assert [each["time"][:10] for each in alarms] == ["1970-01-01"]


def test_answers_from_before_the_alarm_belong_to_its_episode_whatever_their_labels_say():
    scored = flip(flip(honest(30_000), 8000, 9000), 12_000, 13_000)
    assert len(episodes(scored)) == 4
    alarm, recovery = episodes(late(scored, 6000))
    assert abs(alarm["evidence"]["since_event"] - 8000) < 20 and alarm["events"] > 14_000
    assert recovery["evidence"]["until_event"] > 14_000


def test_an_episode_stays_open_while_the_answers_are_worse_than_the_baseline():
    assert outline(episodes(flip(honest(60_000), 8000, 60_000))) == [("alarm", "model")]


def test_a_model_that_was_always_worse_than_the_baseline_is_not_normal():
    [alarm] = episodes(flip(honest(20_000, sharpness=1.0), 0, 20_000))
    assert alarm["evidence"]["log_loss"] > alarm["evidence"]["log_loss_before"] == pytest.approx(np.log(2), abs=1e-3)
    assert alarm["evidence"]["test"] == "baseline"


def test_a_decline_too_small_to_matter_raises_no_alarm():
    assert episodes(joined(honest(100_000), honest(100_000, seed=1, sharpness=2.6))) == []


def test_a_retired_stream_ends_its_episode_and_its_slot_starts_afresh():
    tables, scored = names(), flip(honest(20_000), 6000, 9000, [1])
    monitor = Monitor(tables)
    assert outline(told(monitor, part(scored, 0, 8000))) == [("alarm", "s1")]
    tables.streams[1] = "newcomer"
    monitor.retire_streams(np.array([1]), Moment(8000.0, 8000))
    recovery, _ = close(monitor, closed(part(scored, 0, 8000)))
    assert (recovery["stream"], recovery["outcome"], monitor.open_alarms) == ("s1", "silent", [])
    assert told(monitor, part(scored, 8000, 20_000)) == []


def test_the_episode_of_a_stream_that_falls_silent_ends():
    scored = flip(honest(40_000), 6000, 8000, [1])
    scored.streams[8000:][scored.streams[8000:] == 1] = 2
    monitor = Monitor(names())
    messages = told(monitor, scored) + close(monitor, closed(scored))[:-1]
    assert outline(messages) == [("alarm", "s1"), ("recovered", "s1")]
    assert messages[1]["outcome"] == "silent"


def test_streams_past_the_limit_and_events_with_no_time_still_count():
    scored = replace(flip(honest(9000), 4000, 5000), streams=np.full(9000, -1))
    scored.dates.times[:] = scored.dates.answered_at[:] = np.nan
    alarm, _ = episodes(scored)
    assert (alarm["scope"], alarm["time"], alarm["evidence"]["since"]) == ("model", None, None)


@pytest.mark.parametrize("hurt", [True, False])
def test_the_slow_chain_speaks_for_a_change_that_is_soon_relearned_but_only_if_answers_suffered(hurt):
    scored = honest(20_000, sharpness=6)
    scored.margins[8000:] = np.random.default_rng(1).normal(size=(12_000, 2))
    confident = 8000 + np.flatnonzero(scored.probabilities[8000:].max(axis=1) > 0.98)
    scored.labels[confident[: 3 * hurt]] ^= 1
    assert [each["evidence"]["test"] for each in episodes(scored) if each["kind"] == "alarm"] == ["chain_cusum"] * hurt
