import random
from itertools import chain

import pytest

from driftchain.service.engine.config import EngineConfig
from driftchain.service.replay import parked_labels
from driftchain.service.replay.label_delay import delay_labels
from driftchain.streams.batch import batch_of
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Event


def labelled(times):
    return [Event(row, "s", time, {"x": 1.0}, row % 2) for row, time in enumerate(times)]


def delayed(events, delay, **limits):
    """The result must not depend on how the input is cut into batches."""

    def in_batches_of(size):
        batches = [batch_of(events[start : start + size]) for start in range(0, len(events), size)]
        return list(chain.from_iterable(delay_labels(batches, delay, EngineConfig(**limits))))

    records = in_batches_of(len(events))
    assert records == in_batches_of(7 if len(events) > 60 else 1)
    return records


def known_to_each(events, delay, **limits):
    """For each event, the ids whose labels came before it."""
    known, seen = set(), []
    for record in delayed(events, delay, **limits):
        if record.kind == LABEL:
            assert record.label == events[record.id].label
            known.add(record.id)
        else:
            assert record.label is None
            seen.append(set(known))
    assert known == {event.id for event in events}
    return seen


def test_a_label_is_known_from_its_time_plus_the_delay():
    rng = random.Random(0)
    times = sorted(float(rng.choice([rng.randrange(100), rng.randrange(5000)])) for _ in range(300))
    expected = [{row for row, then in enumerate(times) if then + 10 <= now} for now in times]
    assert known_to_each(labelled(times), "10s") == expected


def test_in_a_file_that_is_sorted_by_stream_labels_are_just_as_late():
    assert known_to_each(labelled([*map(float, range(30))] * 2), "10s")[45] == {*range(20), *range(30, 36)}


def test_labels_that_are_packed_away_come_back_the_same(monkeypatch):
    events = labelled([*map(float, range(200))])
    unpacked = delayed([*events, events[150]], "90s")
    monkeypatch.setattr(parked_labels, "LEFT_AS_THEY_ARE", 0)
    assert delayed([*events, events[150]], "90s") == unpacked
    assert sum(record.kind == LABEL for record in unpacked) == 200


def test_a_delay_in_rows():
    assert known_to_each(labelled([None] * 5), "2") == [set(), set(), {0}, {0, 1}, {0, 1, 2}]


@pytest.mark.parametrize("delay", [None, "0", "0s"])
def test_no_delay_leaves_labels_in_place(delay):
    assert delayed(labelled([1.0]), delay) == labelled([1.0])


@pytest.mark.parametrize("wrong", [3e7, None])
@pytest.mark.parametrize("row", [0, 20])
def test_a_lone_wrong_time_releases_no_label_early(row, wrong):
    times = list(map(float, range(50)))
    clean = known_to_each(labelled(times), "10s")
    times[row] = wrong
    for known, allowed in zip(known_to_each(labelled(times), "10s"), clean, strict=True):
        assert known - {row} <= allowed
    assert row in known


@pytest.mark.parametrize("run", [4, 300])
def test_a_run_of_wrong_times_releases_no_label_early(run):
    times = list(map(float, range(1200)))
    clean = known_to_each(labelled(times), "10s")
    times[100 : 100 + run] = [3e7] * run
    wrong = set(range(100, 100 + run))
    for known, allowed in zip(known_to_each(labelled(times), "10s"), clean, strict=True):
        assert known - wrong <= allowed


def test_a_real_gap_releases_every_label():
    times = [float(row) + 3e7 * (row >= 100) for row in range(120)]
    assert known_to_each(labelled(times), "10s")[100] == set(range(100))


def test_a_repeated_row_is_passed_on_and_its_label_is_sent_once():
    records = delayed(labelled([0.0]) * 2, "1s")
    assert [(record.kind == LABEL, record.label) for record in records] == [(False, None), (False, None), (True, 0)]


@pytest.mark.parametrize(
    ("events", "delay", "limits", "words"),
    [
        (labelled([0.0]), "90d", {}, "--label-wait"),
        (labelled([0.0] * 11), "1s", {"max_waiting": 10}, "--max-waiting"),
        (labelled([0.0]) + labelled([0.5]), "1s", {}, "the id '0' comes again"),
        (labelled([None] * 9), "1d", {}, "--time"),
        (labelled([0.0]), "soon", {}, "not a length of time"),
    ],
)
def test_a_delay_that_would_lose_labels_is_refused(events, delay, limits, words):
    with pytest.raises(UserError, match=words):
        delayed(events, delay, **limits)
