import numpy as np
import pytest

from driftchain.models.online.members import twins
from driftchain.models.online.turn import INPUTS, Turn


def learn(twin, samples, labels, classes):
    rows = np.arange(len(labels))
    inputs = np.zeros((len(rows), classes, INPUTS), np.float32)
    twin.run(Turn(rows, np.zeros_like(rows), labels, None, None, inputs, None), samples, classes, streams=1)


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 2), (2, 3), (3, 5)])
def test_each_plane_satisfies_kkt_on_its_kept_rows_after_every_update(seed, classes):
    random, twin = np.random.default_rng(seed), twins.Twins()
    twin.remap(np.zeros((1, 4)))
    centres, dropped = 2 * random.normal(size=(classes, 4)), 0
    for _ in range(30):
        centres += 0.1 * random.normal(size=centres.shape)
        labels = random.permutation(np.arange(twins.LABELS_PER_UPDATE) % classes)
        learn(twin, (centres[labels] + random.normal(size=(len(labels), 4))).astype(np.float32), labels, classes)

        filled = min(twin.counts[0], twins.RING)
        samples, ring = twin.samples[0, :filled].astype(float), twin.labels[0, :filled]
        dropped += (~twin.in_problem[0, :filled]).sum()
        for c, plane in enumerate(twin.planes[0]):
            kept = (ring == c) & twin.in_problem[0, :filled]
            weights, bound = twin.weights[0, :filled][kept], min(1, 1 / (twins.NU * (ring == c).sum()))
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
    twin, samples = twins.Twins(), np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    twin.remap(np.zeros((1, 2)))
    learn(twin, samples, np.zeros(64, np.int64), 2)
    assert not twin.margins(np.zeros(64, np.int64), samples).any()
