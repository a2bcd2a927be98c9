import numpy as np
import pytest

from driftchain.models.solvers.block_solve import stream_bounds
from driftchain.models.solvers.chain import Link, Step, drifted, solve_link
from tests.models.primal import solve_primal

SIZE, STREAMS, PENALTY, RELATEDNESS, NOISE = 6, 3, 2.0, 5.0, 0.05


def drifting_steps(seed, sizes, size=SIZE):
    random = np.random.default_rng(seed)
    truth = random.normal(size=size)
    for rows in sizes:
        truth += 0.3 * random.normal(size=size)
        z = np.c_[random.normal(size=(rows, size - 1)), np.ones(rows)]
        streams = np.sort(random.choice(STREAMS, rows, p=[0.7, 0.2, 0.1]))
        yield Step(z, np.sign(z @ truth + random.normal(size=rows)), stream_bounds(streams)), streams


def folded(steps, penalty, kind=np.float64, tol=1e-6):
    size = steps[0].features.shape[1]
    link = Link(np.zeros(size, kind), np.eye(size, dtype=kind))
    for step in steps:
        step = step._replace(features=step.features.astype(kind))
        link, core_set_size, converged = solve_link(drifted(link, NOISE), step, penalty, RELATEDNESS, tol)
        assert converged
    return link, core_set_size


def primal_links(steps, streams, penalty):
    lags = np.abs(np.subtract.outer(range(len(steps)), range(len(steps))))
    return solve_primal(
        np.concatenate([step.features for step in steps]),
        np.concatenate([step.signs for step in steps]),
        np.repeat(range(len(steps)), [len(step.signs) for step in steps]),
        np.concatenate(streams),
        np.linalg.inv(np.sqrt(1 - NOISE) ** lags),
        penalty,
        RELATEDNESS,
    )[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rows", "size", "penalty"), [(8, 6, PENALTY), (300, 6, PENALTY), (130, 100, 0.005)])
def test_a_link_solves_the_primal(seed, rows, size, penalty):
    """The three shapes take the three ways in which a sub-dataset's offset is eliminated."""
    steps, streams = zip(*drifting_steps(seed, [rows], size), strict=True)
    np.testing.assert_allclose(folded(steps, penalty)[0].mean, primal_links(steps, streams, penalty)[-1], atol=1e-5)


def test_folding_is_exact_while_core_sets_stay_the_same():
    # So small a penalty leaves every sample in the core set.
    steps, streams = zip(*drifting_steps(0, [5, 40, 7, 260, 3]), strict=True)
    link, core_set_size = folded(steps, 0.0005)
    assert core_set_size == 3
    np.testing.assert_allclose(link.mean, primal_links(steps, streams, 0.0005)[-1], atol=1e-7)


def test_single_precision_does_not_stray_over_many_links():
    steps = [step for step, _ in drifting_steps(0, [50, 300] * 100, 20)]
    single, double = (folded(steps, PENALTY, kind, tol=1e-3)[0] for kind in (np.float32, np.float64))
    assert single.mean.dtype == single.precision.dtype == np.float32
    np.testing.assert_allclose(single.mean, double.mean, atol=2e-3)
