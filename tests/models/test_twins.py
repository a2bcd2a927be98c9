import numpy as np
import pytest

from driftchain.models.online.members import twins
from tests.models.members import Bench


def bench_on(samples, labels, classes):
    return Bench(twins.Twins, np.pad(samples, ((0, 0), (0, 1))), np.zeros(len(labels), np.int64), labels, classes)


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 2), (2, 3), (3, 5)])
def test_each_plane_satisfies_kkt_on_its_kept_rows_after_every_update(seed, classes):
    random, count, dropped = np.random.default_rng(seed), 30 * twins.LABELS_PER_UPDATE, 0
    centres = 2 * random.normal(size=(classes, 4)) + np.cumsum(0.02 * random.normal(size=(count, classes, 4)), axis=0)
    labels = np.arange(count) % classes
    bench = bench_on(centres[np.arange(count), labels] + random.normal(size=(count, 4)), labels, classes)
    for events in np.split(np.arange(count), 30):
        twin = bench.learn(events).member.state()
        samples, ring = twin["samples"].astype(float), twin["labels"]
        dropped += (~twin["in_problem"]).sum()
        for c, plane in enumerate(twin["planes"][0]):
            kept = (ring == c) & twin["in_problem"]
            weights, bound = twin["weights"][kept], min(1, 1 / (twins.NU * (ring == c).sum()))
            assert weights.sum() == pytest.approx(1)
            assert 0 <= weights.min() <= weights.max() <= bound + 1e-12
            # Dropped rows still count in μ.
            normal = weights @ samples[kept] - samples[ring != c].mean(axis=0)
            np.testing.assert_allclose(plane[:-1], normal / np.linalg.norm(normal), atol=1e-9)
            scaled = (samples[kept] @ plane[:-1] + plane[-1]) * np.linalg.norm(normal)
            assert (scaled[weights < bound - 1e-12] >= -twins.TOLERANCE).all()
            assert (scaled[weights > 1e-12] <= twins.TOLERANCE).all()
    assert dropped > 0


def test_a_twin_abstains_until_it_has_seen_two_classes():
    bench = bench_on(np.random.default_rng(0).normal(size=(64, 2)), np.zeros(64, np.int64), 2)
    assert not bench.learn(np.arange(64)).predict(np.arange(64)).any()
