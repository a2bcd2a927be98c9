"""The memory that many entities take, and the longest pause while a snapshot of them is sealed and events go on.

python -m benchmarks.entities [MILLIONS ...]
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.suite import print_row
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.checkpoints import SEALED_AT_A_TIME
from driftchain.service.runtime.saving import begin_saving, load_engine
from driftchain.streams.batch import Batch, Coded, cells_of_table, coded

BATCH = 4096


class Cards:
    """Payments that carry their labels. Half are by new cards."""

    def __init__(self):
        self._random, self._events = np.random.default_rng(0), 0

    def take(self):
        random, ids = self._random, np.arange(self._events, self._events + BATCH)
        self._events += BATCH
        cards = np.where(ids % 2, random.integers(ids + 1), ids) // 2
        texts = {0: coded([f"card-{card}" for card in cards.tolist()]), 1: Coded(cards % 8, list("ABCDEFGH"))}
        cells = cells_of_table(["card", "country", "amount", "x", "y"], random.lognormal(size=(BATCH, 5)), texts)
        labels, zeros = Coded((random.random(BATCH) < 0.01) * 1, [0, 1]), np.zeros(BATCH, np.int64)
        return Batch(ids.tolist(), Coded(zeros, ["all"]), 1.7e9 + ids / 50, cells, labels, zeros, zeros < 0, zeros == 0)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main():
    engine, cards = Engine(EngineConfig()), Cards()
    for _ in range(25):
        engine.process(cards.take())
    before = resident_megabytes()
    heads = (
        "memory added, MB",
        "events a second",
        "longest pause, ms",
        "snapshot, MB",
        "memory by its end, MB",
        "restore, s",
    )
    print_row("entities", *heads, head=True)
    for millions in map(float, sys.argv[1:] or (0.1, 1, 5)):
        spans = []
        while engine.gauges()["entities"] < millions * 1e6:
            batch = cards.take()
            spans.append(timed(lambda batch=batch: engine.process(batch))[1])
        count, held = engine.gauges()["entities"], resident_megabytes() - before
        sealing, pause = timed(lambda: begin_saving(engine, None))
        engine.shelf.hold("snapshot", engine.pages)  # it only names them
        is_whole, peak = False, held
        while not is_whole:
            engine.process(cards.take())
            is_whole, seconds = timed(lambda sealing=sealing: sealing.advance(SEALED_AT_A_TIME))
            pause, peak = max(pause, seconds), max(peak, resident_megabytes() - before)
        restored, seconds = timed(
            lambda sealing=sealing: load_engine(sealing.sealed, shelf=engine.shelf)[0].gauges()["entities"]
        )
        assert restored == count
        figures = count, held, BATCH / np.mean(spans[-100:]), 1000 * pause, len(sealing.sealed) / 1e6, peak
        print_row(*(f"{figure:,.0f}" for figure in figures), f"{seconds:.1f}")
        del sealing


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
