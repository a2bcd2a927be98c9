import numpy as np
import pytest

from driftchain.models.online.members import fast_chain
from driftchain.models.online.turn import INPUTS, Turn
from driftchain.models.solvers.block_solve import stream_bounds
from driftchain.models.solvers.chain import Chain, Step
from tests.models.primal import solve_primal

SIZE, STREAMS, PENALTY, RELATEDNESS = 6, 3, 2.0, 5.0


def drifting_steps(seed, sizes):
    random = np.random.default_rng(seed)
    truth = random.normal(size=SIZE)
    for size in sizes:
        truth += 0.3 * random.normal(size=SIZE)
        z = np.c_[random.normal(size=(size, SIZE - 1)), np.ones(size)]
        streams = np.sort(random.choice(STREAMS, size, p=[0.7, 0.2, 0.1]))
        yield Step(z, np.sign(z @ truth + random.normal(size=size)), stream_bounds(streams)), streams


def new_chain(window):
    return Chain(np.zeros(SIZE), np.eye(SIZE), RELATEDNESS, window)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("sizes", "window"), [([8], 1), ([300], 1), ([30, 2, 45, 9], 4), ([12, 20, 7], 10)])
def test_with_nothing_folded_the_chain_solves_the_primal(seed, sizes, window):
    noise, chain = 0.05, new_chain(window)
    steps, streams = zip(*drifting_steps(seed, sizes), strict=True)
    for step in steps:
        retrained = chain.add_step(step, noise, PENALTY)

    lags = np.abs(np.subtract.outer(range(len(sizes)), range(len(sizes))))
    links, offsets = solve_primal(
        np.concatenate([step.features for step in steps]),
        np.concatenate([step.signs for step in steps]),
        np.repeat(range(len(sizes)), sizes),
        np.concatenate(streams),
        np.linalg.inv(np.sqrt(1 - noise) ** lags),
        PENALTY,
        RELATEDNESS,
    )
    np.testing.assert_allclose(retrained.link, links[-1], atol=1e-5)
    np.testing.assert_allclose(retrained.offsets, offsets[-1][np.unique(streams[-1])], atol=1e-5)


@pytest.mark.parametrize("window", [1, 2])
def test_folding_is_exact_while_core_sets_stay_the_same(window):
    # So small a penalty leaves every sample in the core set.
    folding, whole = (Chain(np.zeros(SIZE), np.eye(SIZE), RELATEDNESS, links) for links in (window, 9))
    for step, _ in drifting_steps(0, [5, 40, 7, 260, 3]):
        folded, exact = folding.add_step(step, 0.05, 0.0005), whole.add_step(step, 0.05, 0.0005)
        assert exact.core_set_size == len(step.signs)
        np.testing.assert_allclose(folded.link, exact.link, atol=1e-10)
        np.testing.assert_allclose(folded.offsets, exact.offsets, atol=1e-10)


def test_the_fast_chain_is_the_chain_with_one_sample_to_a_link():
    random, count = np.random.default_rng(0), 200
    compact, labels = random.normal(size=(count, SIZE - 2)).astype(np.float32), random.integers(2, size=count)
    labels[compact[:, 0] > 0.3] = 1
    fast, general = fast_chain.FastChain.fresh(1, SIZE - 2), Chain(np.zeros(SIZE), np.eye(SIZE), relatedness=np.inf)
    rows, no_margins = np.arange(count), np.zeros((count, 1), np.float32)
    fast.run(Turn(rows, rows, labels, None, None, np.zeros((count, 1, INPUTS), np.float32), None), compact, no_margins)
    for row, label in zip(compact.astype(float), labels, strict=True):
        step = Step(np.array([[*row / 2, 1, 0]]), np.array([2.0 * label - 1]), np.array([0, 1]))
        link = general.add_step(step, fast_chain.NOISE, fast_chain.PENALTY).link
    np.testing.assert_allclose(fast.means[0], np.sqrt(1 - fast_chain.NOISE) * link, atol=1e-9)
