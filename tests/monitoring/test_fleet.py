"""One seed of the drift benchmark, on the real engine."""

from argparse import Namespace

from benchmarks import drift
from driftchain.service.cli.fleet import Drift


def first_alarms(change, horizon, *detectors):
    found = drift.alarms_after(change, horizon, 0, {name: drift.DETECTORS[name] for name in detectors})
    return [alarms for _, alarms in found]


def test_a_sudden_drift_is_one_alarm_and_sooner_than_adwin():
    (ours,), (adwin, *_) = first_alarms(Drift("turn", drift.change_hour(0), 90), 2000, "driftchain", "ADWIN pooled")
    assert ours.stream is None
    assert ours.label < adwin.label


def test_a_drift_in_one_stream_names_it():
    (alarms,) = first_alarms(Drift("turn", drift.change_hour(0), 90, stream=3), 4000, "driftchain")
    assert [alarm.stream for alarm in alarms] == ["machine-03"]


def test_a_shifted_feature_and_a_flipped_effect_are_ranked_first(capsys):
    drift.features(Namespace(seeds=1))
    assert capsys.readouterr().out.count("| 1/1 |") == 2
