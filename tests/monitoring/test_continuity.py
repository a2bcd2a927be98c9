import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from driftchain.service.monitoring.messages import AlarmMessage, RecoveredMessage, StepMessage
from driftchain.service.monitoring.monitor import Monitor
from driftchain.streams.state.snapshots import Snapshot, seal, unseal
from tests.monitoring.observed import answered, close, closed, flip, honest, joined, names, part, told

STEP, STEPS = 150, 400


def play(piece, restart):
    """A run with every kind of message, in calls of `piece` labels."""
    scored = joined(honest(40_000), honest(20_000, seed=1, sharpness=1.3))
    flip(flip(scored, 5000, 6000), 12_000, 16_000, [3])
    cells = np.random.default_rng(0).normal(size=(STEP * STEPS, 4))
    cells[:9000, 3] = np.nan
    monitor, messages = Monitor(names()), []
    for number in range(STEPS):
        first, last = number * STEP, (number + 1) * STEP
        for start in range(first, last, piece):
            stop = min(start + piece, last)
            # Large batches show a new column early.
            monitor.see_events(answered(cells[start:stop, : 4 if stop + 20 * piece > 9000 else 3], start))
            messages += told(monitor, part(scored, start, stop))
            if restart and start == first and number % 7 == 0:
                monitor = Monitor(names(), unseal(seal(Snapshot({}, monitor.state())), Snapshot).state)
        step = closed(part(scored, first, last), number, cells[first:last])
        messages += close(monitor, replace(step, margins_after=step.margins_after + cells[first:last, :2] / 9))
    return messages


@pytest.fixture(scope="module")
def whole():
    return play(STEP, restart=False)


@pytest.mark.parametrize(("piece", "restart"), [(7, False), (101, True)])
def test_neither_batches_nor_restarts_change_a_message(whole, piece, restart):
    assert play(piece, restart) == whole


def test_messages_are_strict_json_of_their_published_types(whole):
    types = {"step": StepMessage, "alarm": AlarmMessage, "recovered": RecoveredMessage}
    for message in whole:
        assert msgspec.json.decode(json.dumps(message, allow_nan=False), type=types[message["kind"]]) == message
    assert [each["evidence"]["test"] for each in whole if each["kind"] == "alarm"] == ["cusum", "cusum", "adwin"]
    assert sum(each["kind"] == "recovered" for each in whole) == 3


def test_a_step_message_stays_small_with_many_streams_and_columns():
    monitor, rng = Monitor(names(20_000, 1000)), np.random.default_rng(0)
    for number in range(5):
        scored, cells = honest(2048, 200, seed=number), rng.normal(size=(2048, 1000))
        monitor.see_events(answered(cells))
        told(monitor, scored)
        (message,) = close(monitor, closed(scored, number, cells, before=cells[:, :2]))
    assert [len(message[name]) for name in ("stream_divergence", "feature_shift", "effect_change")] == [10, 5, 5]
    assert len(json.dumps(message)) < 2500
