"""Quality without labels."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from driftchain.service.monitoring.expected import MOST_EVENTS
from driftchain.service.monitoring.monitor import Monitor
from tests.monitoring.observed import POSITIVE, answered, close, closed, flip, honest, names, told


def expected_of(monitor, scored):
    events = answered(np.zeros((len(scored.labels), 0)))
    monitor.see_events(replace(events, probabilities=scored.probabilities, positive=POSITIVE))
    return monitor.expected


def truth(scored):
    chances = scored.probabilities[:, 1]
    return {"accuracy": np.mean((chances > 0.5) == scored.labels), "auc": roc_auc_score(scored.labels, chances)}


def test_the_ranges_hold_the_true_figures_with_no_label_and_no_step():
    inside = []
    for seed in range(30):
        scored = honest(MOST_EVENTS, seed=seed, sharpness=0.5 + seed / 10)
        expected = expected_of(Monitor(names()), scored)
        inside += [expected[name]["low"] <= true <= expected[name]["high"] for name, true in truth(scored).items()]
        assert expected["accuracy"]["high"] - expected["accuracy"]["low"] < 0.1
        assert expected["scores"]["p90"] == pytest.approx(np.quantile(scored.probabilities[:, 1], 0.9), abs=0.01)
    assert np.mean(inside) > 0.9


def too_sure(count, seed):
    scored = honest(count, seed=seed, sharpness=1.5)
    sharp = scored.probabilities**1.4
    return replace(scored, probabilities=sharp / sharp.sum(axis=1, keepdims=True))


def test_earlier_labels_correct_probabilities_that_are_too_sure():
    taught, past, now = Monitor(names()), too_sure(20_000, 0), too_sure(MOST_EVENTS, 1)
    told(taught, past)
    close(taught, closed(past))
    naive, corrected = (expected_of(monitor, now) for monitor in (Monitor(names()), taught))
    for name, true in truth(past).items():
        assert abs(corrected[name]["value"] - true) < 0.6 * abs(naive[name]["value"] - true)


def test_the_labels_of_an_open_episode_correct_nothing():
    troubled, past, now = Monitor(names()), flip(honest(20_000), 5000, 20_000), honest(MOST_EVENTS, seed=1)
    told(troubled, past)
    close(troubled, closed(past))
    assert expected_of(troubled, now) == expected_of(Monitor(names()), now)
