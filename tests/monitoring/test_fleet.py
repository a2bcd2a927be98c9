"""One seed of the drift benchmark, on the real engine."""

from driftchain.service.cli.fleet import Drift
from tests.harness.alarms import DETECTORS, alarms_after, change_hour, is_ranked_first


def first_alarms(change, horizon, *detectors):
    found = alarms_after(change, horizon, 0, {name: DETECTORS[name] for name in detectors})
    return [alarms for _, alarms in found]


def test_a_sudden_drift_is_one_alarm_and_sooner_than_adwin():
    (ours,), (adwin, *_) = first_alarms(Drift("turn", change_hour(0), 90), 2000, "driftchain", "ADWIN pooled")
    assert ours.stream is None
    assert ours.label < adwin.label


def test_a_drift_in_one_stream_names_it():
    (alarms,) = first_alarms(Drift("turn", change_hour(0), 90, stream=3), 4000, "driftchain")
    assert [alarm.stream for alarm in alarms] == ["machine-03"]


def test_a_shifted_feature_and_a_flipped_effect_are_ranked_first():
    assert is_ranked_first("shift", "feature_shift", 0) and is_ranked_first("flip", "effect_change", 0)
