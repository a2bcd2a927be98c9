"""What every member promises. One that is added to MEMBERS is tested here with no further work."""

import copy
from itertools import pairwise

import numpy as np
import pytest

from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members import MEMBERS
from driftchain.streams.state.snapshots import seal
from tests.models.members import Bench, sample

EVENTS = np.arange(1200)
PAST, NEXT, LATER = EVENTS[:600], EVENTS[600:900], EVENTS[900:]


@pytest.fixture(params=MEMBERS, ids=lambda kind: kind.name)
def kind(request):
    return request.param


def trained(kind, classes):
    return Bench(kind, *sample(len(EVENTS), classes), classes).learn(PAST[:300]).rebuild(PAST[:300]).learn(PAST[300:])


@pytest.fixture(params=[2, 3], ids="{} classes".format)
def bench(request, kind):
    return trained(kind, request.param)


def lead_of_true_class(bench, events):
    """For each input, how often it favours the true class over the first other."""
    inputs, labels = bench.predict(events), bench.labels[events]
    by_class = inputs if bench.classes > 2 else np.concatenate((-inputs, inputs), axis=1)
    rows = np.arange(len(events))
    return (by_class[rows, labels] > by_class[rows, (labels == 0).astype(int)]).mean(axis=0)


def test_names_are_unique():
    names = [each.name for kind in MEMBERS for each in kind.inputs]
    assert len(set(names)) == len(names) and len({kind.name for kind in MEMBERS}) == len(MEMBERS)


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_one_that_has_learned_nothing_favours_no_class(kind, classes):
    inputs = Bench(kind, *sample(300), classes).predict(EVENTS[:50])
    assert np.isfinite(inputs).all()
    assert not (np.ptp(inputs, axis=1) if classes > 2 else inputs).any()


def test_it_learns(bench):
    assert lead_of_true_class(bench.learn(NEXT), LATER).max() > 0.7


def test_predicting_changes_no_state(bench):
    before = seal(bench.member.state())
    assert bench.predict(NEXT).any()
    assert seal(bench.member.state()) == before


def test_its_outputs_do_not_depend_on_how_turns_are_cut(bench):
    whole, ends = bench.restored().prequential(NEXT), [0, 1, 2, 35, 36, 170, len(NEXT)]
    np.testing.assert_array_equal(np.concatenate([bench.prequential(NEXT[a:b]) for a, b in pairwise(ends)]), whole)


def test_a_prediction_uses_no_later_label(bench):
    np.testing.assert_array_equal(bench.restored().predict(NEXT[:1]), bench.prequential(NEXT)[:1])


def test_resting_costs_it_nothing_that_it_would_have_learned(bench):
    rested = bench.restored().learn(NEXT)
    bench.prequential(NEXT)
    np.testing.assert_array_equal(rested.predict(LATER), bench.predict(LATER))


def test_a_restored_copy_carries_on_alike(bench):
    twin = bench.learn(NEXT).restored()
    np.testing.assert_array_equal(twin.prequential(LATER), bench.prequential(LATER))
    assert seal(twin.member.state()) == seal(bench.member.state())


def test_a_rebuild_that_is_dropped_leaves_its_answers_as_they_were(bench):
    before, trial = bench.predict(LATER), copy.copy(bench)
    trial.member = copy.copy(bench.member)
    trial.rebuild(NEXT)
    np.testing.assert_array_equal(bench.predict(LATER), before)


def test_a_stream_with_no_slot_is_served_and_learned(bench):
    bench.streams[NEXT] = -1
    assert np.isfinite(bench.prequential(NEXT)).all()


def test_a_retired_stream_leaves_nothing_to_the_next(kind):
    bench = trained(kind, 2)
    bench.member.retire_streams(np.array([0]))
    bench.streams[NEXT] = 0
    heir = bench.predict(NEXT)
    bench.streams[NEXT] = -1
    np.testing.assert_allclose(heir, bench.predict(NEXT), atol=0.05)


def test_a_class_that_comes_and_goes_leaves_the_others_as_they_were(kind):
    bench = trained(kind, 2)
    before = bench.predict(NEXT)
    for had, sources in (2, [0, 1, -1]), (3, [0, 1]):
        bench.member.change_classes(ClassChange(had, np.array(sources), len(PAST)))
        bench.classes = len(sources)
        assert lead_of_true_class(bench, NEXT).max() > 0.7
    np.testing.assert_allclose(bench.predict(NEXT), before, atol=1e-5)
