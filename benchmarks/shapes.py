"""The engine's cost on generated input of extreme shapes, and how it grows with the number of events.

python -m benchmarks.shapes
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.suite import print_row
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.streams.batch import batch_of
from driftchain.streams.event import Event

USUAL = {"events": 50_000, "columns": 20, "streams": 50, "classes": 2, "step": 2048, "batch": 1000}
SHAPES = [
    {},
    {"events": 100_000},
    {"events": 1_000_000},
    {"columns": 5},
    {"columns": 500},
    {"streams": 1},
    {"streams": 10_000},
    {"classes": 30},
    {"step": 32},
    {"step": 32, "classes": 30, "events": 10_000},
    {"step": 16_384},
    {"batch": 1, "events": 10_000},
]


def measure(shape):
    """Events a second, the slowest call in ms, and the process's peak memory in MB."""
    events, columns, streams, classes, step, batch = (USUAL | shape).values()
    random, names, calls = np.random.default_rng(0), [f"x{column}" for column in range(columns)], []
    truth, config = random.normal(size=(columns, classes)), EngineConfig(step=step, max_step_labels=max(step, 2048))

    def generate(start, count):
        cells = random.normal(size=(count, columns))
        labels = (cells @ truth + random.normal(size=(count, classes))).argmax(axis=1).tolist()
        return batch_of(
            [
                Event(start + i, f"s{(start + i) % streams}", None, dict(zip(names, row, strict=True)), labels[i])
                for i, row in enumerate(cells.tolist())
            ]
        )

    Engine(config).process(generate(0, 2500))  # loads the compiled code
    engine = Engine(config)
    with threadpool_limits(1):
        for start in range(0, events, batch):
            records, started = generate(start, batch), time.thread_time()
            engine.process(records)
            calls.append(time.thread_time() - started)
    return events / sum(calls), 1000 * max(calls), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"Unless stated: {USUAL}\n")
    print_row("shape", "events a second", "slowest call, ms", "peak memory, MB", head=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for shape, figures in zip(SHAPES, pool.map(measure, SHAPES), strict=True):
            name = ", ".join(f"{key} {value:,}" for key, value in shape.items()) or "usual"
            print_row(name, *(f"{figure:,.0f}" for figure in figures))


if __name__ == "__main__":
    main()
