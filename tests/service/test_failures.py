"""A failure inside the engine stops no model."""

import numpy as np
import pytest
from msgspec.structs import replace

from driftchain.models.online import refitting
from driftchain.models.online.ensemble import Ensemble
from driftchain.models.online.members import slow_chain
from driftchain.models.solvers import chain
from driftchain.service.engine import safeguard
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.safeguard import guarded
from driftchain.service.monitoring.divergence import Divergence
from driftchain.streams.batch import batch_of
from driftchain.streams.event import Event
from driftchain.streams.state.snapshots import seal, unseal
from tests.service.commands import as_json, sample_rows, write_csv
from tests.service.drifting import POISON, Transcript, engine, eventful_records, fail_on_poison

PARTS = {
    "fast chain": "means",
    "stream offsets": "means",
    "tiles": "table",
    "trees": "table",
    "neighbours": "points",
    "running means": "means",
    "blend": "hessian",
    "slow chain": "means",
}


def array_of(state, part):
    ensemble = state["model"]["ensemble"]
    return (ensemble if part == "blend" else ensemble["members"])[part][PARTS[part]]


def sloped(numbers):
    x = np.random.default_rng(numbers[0]).normal(size=(len(numbers), 2)).tolist()
    return batch_of(
        [Event(n, f"s{n % 3}", None, {"a": a, "b": b}, int(a > b)) for n, (a, b) in zip(numbers, x, strict=True)]
    )


def accuracy(output):
    return np.concatenate([part.probabilities.argmax(axis=1) == part.labels for part in output.scored]).mean()


@pytest.fixture
def model():
    trained = engine(step=100)
    trained.process(sloped(range(2100)))
    return trained


@pytest.mark.parametrize("part", PARTS)
def test_a_member_whose_numbers_are_not_finite_is_reset_alone(model, part):
    array_of(state := unseal(seal(model.state()), dict), part)[:] = np.nan
    model = Engine(model.config, state)
    output = model.process(sloped(range(2100, 3100)))
    assert output.faults == [f"reset the {part}, whose numbers were not finite"]
    assert np.isfinite(output.predictions.probabilities).all() and accuracy(output) > 0.96
    assert all(np.isfinite(array_of(model.state(), each)).all() for each in PARTS)
    assert model.counts["learner_faults"] == 1


@pytest.mark.parametrize(("owner", "name"), [(slow_chain, "solve_link"), (refitting, "fit_feature_map")])
def test_a_solver_that_raises_costs_no_record(model, monkeypatch, owner, name):
    def fail(*_):
        raise np.linalg.LinAlgError

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        output = model.process(sloped(range(2100, 4500)))
    assert "LinAlgError" in output.faults[0] and accuracy(output) > 0.95
    assert accuracy(output := model.process(sloped(range(4500, 5500)))) > 0.96 and not output.faults


def test_a_solve_that_stops_short_is_counted(model, monkeypatch):
    assert model.counts["solves_unconverged"] == 0
    solve = chain.core_set_loop
    monkeypatch.setattr(chain, "core_set_loop", lambda *problem, tol: solve(*problem, tol=-9, max_rounds=2))
    model.process([replace(event, label=1 - event.label) for event in sloped(range(2100, 2400))])
    assert model.counts["solves_unconverged"] == 3


@pytest.mark.parametrize("places", [[0], [400, 401, 1199], range(300, 330)], ids=["first", "a few", "a burst"])
def test_a_record_that_fails_is_rejected_and_changes_nothing(monkeypatch, places):
    monkeypatch.setattr(safeguard, "FAILURES_TO_GO_BACK_FOR", 5)
    fail_on_poison(monkeypatch)
    sound = eventful_records(0, 800)[:1200]
    records = list(sound)
    for place in places:
        records.insert(place, Event(f"bad {place}", "s0", None, {"a": POISON}, "yes"))
    model, served = engine(), Transcript()
    process = guarded(model)
    for start in range(0, len(records), 250):
        served.note(batch := records[start : start + 250], process(batch_of(batch)))
    assert served.refusals == [(f"bad {place}", "internal_error") for place in places]
    served.refusals = []
    served.assert_same_as(Transcript().feed(engine(), sound))


def test_a_monitor_that_fails_at_every_step_starts_afresh_and_the_model_stays(model, monkeypatch):
    see, broken = Divergence.see, model.state()["monitor"]["divergence"]["streams"]
    broken[:] = -5

    def fail_if_broken(divergence, step):
        assert (divergence.state()["streams"] >= 0).all()
        return see(divergence, step)

    monkeypatch.setattr(Divergence, "see", fail_if_broken)
    output = guarded(model)(sloped(range(2100, 2600)))
    assert not output.refusals and accuracy(output) > 0.96
    assert [message["step"] for message in output.drift if message["kind"] == "step"] == list(range(21, 26))
    assert "so the monitor starts afresh" in output.faults[0]


def test_a_state_on_which_every_record_fails_gives_way_to_a_new_model(model):
    state = model.state()
    state["model"]["ensemble"]["members"]["stream offsets"] = {"means": np.zeros(3), "certainties": np.zeros(3)}
    output = guarded(broken := Engine(model.config, state))(sloped(range(2100, 2600)))
    assert not output.refusals and len(output.predictions.positions) == 500
    assert "so the model starts afresh" in output.faults[0] and broken.step == 26


def test_records_that_only_a_trained_model_fails_on_do_not_cost_that_model(model, monkeypatch):
    run = Ensemble.run

    def run_or_fail(trained, served, rows, *items):
        assert not (trained.classes and (served.cells[rows] == POISON).any())
        return run(trained, served, rows, *items)

    monkeypatch.setattr(Ensemble, "run", run_or_fail)
    output = guarded(model)(
        batch_of([*(Event(n, "s0", None, {"a": POISON}) for n in range(10)), *sloped(range(2100, 2200))])
    )
    assert len(output.refusals) == 10 and accuracy(output) > 0.96


def test_backtest_rejects_the_row_and_goes_on(tmp_path, monkeypatch):
    fail_on_poison(monkeypatch)
    rows = sample_rows(600)
    rows[400]["x"] = POISON
    summary = as_json("backtest", write_csv(tmp_path / "rows.csv", rows), "--report", tmp_path / "report.html")
    assert (summary["events"], summary["scored"], summary["rejected"]) == (599, 598, 1)


def test_an_alarm_that_is_open_when_the_monitor_starts_afresh_gets_its_recovery(monkeypatch):
    def events(numbers, sign):
        return batch_of([Event(n, "s", None, {"x": n % 7 - 3.5}, sign * (n % 7 - 3.5) > 0) for n in numbers])

    model = engine(step=200)
    model.process(events(range(3000), 1)), model.process(events(range(3000, 3100), -1))
    [alarm], broken = model.open_alarms, model.monitor.state()["divergence"]["streams"]
    see, broken[:] = Divergence.see, -5

    def fail_if_broken(divergence, step):
        assert (divergence.state()["streams"] >= 0).all()
        return see(divergence, step)

    monkeypatch.setattr(Divergence, "see", fail_if_broken)
    recovery = guarded(model)(events(range(3100, 3600), -1)).drift[0]
    assert (recovery["kind"], recovery["episode"], recovery["outcome"]) == ("recovered", alarm["episode"], "replaced")
