import pytest

from tests.service.drifting import START, engine, event


def steps_served(times, **settings):
    records = [event(i, i % 2, time=time) for i, time in enumerate(times)]
    return engine(features="linear", **settings).process(records).predictions.steps.tolist()


EVERY_MINUTE = [START + 60 * i for i in range(300)]


def test_a_step_closes_when_event_time_leaves_its_slice():
    assert steps_served(EVERY_MINUTE) == [i // 60 for i in range(300)]


def test_a_step_waits_for_enough_labels():
    assert steps_served([START + 86_400 * i for i in range(100)]) == [i // 32 for i in range(100)]


def test_a_full_step_closes():
    assert steps_served([START] * 5000) == [i // 2048 for i in range(5000)]


def test_a_bare_number_counts_labels():
    assert steps_served(EVERY_MINUTE, step=10) == [i // 10 for i in range(300)]


@pytest.mark.parametrize("wrong", [START + 365 * 86_400, 0.0, START * 1000])
@pytest.mark.parametrize("position", [0, 1, 2, 100])
def test_a_lone_wrong_time_neither_closes_a_step_nor_stalls_later_ones(wrong, position):
    times = [wrong if i == position else time for i, time in enumerate(EVERY_MINUTE)]
    assert steps_served(times) == steps_served(EVERY_MINUTE)


def test_steps_go_on_after_a_run_of_times_far_ahead():
    times = [START + 3e7 if 40 <= i < 50 else time for i, time in enumerate(EVERY_MINUTE)]
    assert steps_served(times)[-1] >= 4


def test_an_idle_tick_closes_a_step_that_holds_enough_labels():
    model = engine()
    model.process([event(i, i % 2, time=START) for i in range(31)])
    assert model.tick().drift == []
    model.process([event(31, 1, time=START)])
    assert [message["kind"] for message in model.tick().drift] == ["step"]
    assert (model.step, model.can_close_step) == (1, False)
