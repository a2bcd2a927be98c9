"""Seeded tables of every shape, scale and pattern of gaps. None may make a learner fail, even in a contained way."""

import numpy as np
import pytest

from driftchain.streams.event import Event
from tests.service.drifting import engine


def table(random):
    rows, width = random.choice([40, 150, 600]), random.choice([1, 2, 7, 33, 40, 41, 42, 70, 170])
    rank = random.choice([1, 3, width])
    values = random.normal(size=(rows, rank)) @ random.normal(size=(rank, width))
    values = random.choice([lambda v: v, np.round, np.sign, np.exp, lambda v: v * (v > 2)])(values.clip(-50, 50))
    values = values * 10.0 ** random.choice([0, 0, -300, -9, 9, 90, 280], width) + random.choice([0, 0, 1e9], width)
    if random.random() < 0.3:
        values = values[random.integers(random.choice([1, 2, 5]), size=rows)]
    gaps = [
        random.random((rows, width)) < random.choice([0.02, 0.5, 0.98]),
        random.random((rows, 1)) < random.choice([0.02, 0.5]),
        np.arange(rows)[:, None] < random.choice([1, 2, 17, 100]),
        np.arange(rows)[:, None] < random.integers(rows, size=width),
        np.arange(rows)[:, None] % width != np.arange(width),
    ]
    for pattern in random.permutation(len(gaps))[: random.integers(3)]:
        values = np.where(gaps[pattern], np.nan, values)
    return values


def events(seed):
    random = np.random.default_rng(seed)
    values = table(random)
    streams = random.integers(random.choice([1, 2, 5, 200]), size=len(values))
    values[streams == 0] *= random.choice([1, 1, 1e-4, 1e4])
    labels = np.minimum(random.geometric(random.choice([0.3, 0.6, 0.98]), len(values)), random.choice([2, 3, 12]))
    return [
        Event(n, f"s{streams[n]}", None, {f"c{j}": cell for j, cell in enumerate(row)}, int(labels[n]))
        for n, row in enumerate(values.tolist())
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 500), marks=pytest.mark.slow)], ids=str)
def test_every_event_gets_sound_probabilities(seeds):
    for seed in seeds:
        model, records = engine(step=[7, 33, 200][seed % 3], features="kernel" if seed % 4 else "linear"), events(seed)
        output = model.process(records)
        probabilities = output.predictions.probabilities
        assert not output.faults, (seed, output.faults[0])
        assert len(probabilities) == len(records) and ((probabilities >= 0) & (probabilities < 1)).all(), seed
        totals = probabilities[np.count_nonzero(probabilities, axis=1) > 1].sum(axis=1)
        assert totals == pytest.approx(np.ones(len(totals))), seed
