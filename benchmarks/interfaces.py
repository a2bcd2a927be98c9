"""What each way of calling driftchain costs, apart from Kafka: the commands, the River adapter and a metrics scrape.

python -m benchmarks.interfaces DATA_FOLDER
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from river import forest, linear_model, preprocessing
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.speed import timed
from benchmarks.suite import DataSet, print_row
from driftchain.service import DriftChainClassifier
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.metrics_server import MetricsServer
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.batch import batch_of
from driftchain.streams.event import Event

DRIFTCHAIN = Path(sys.executable).with_name("driftchain")


def seconds(work, repeats=3):
    """The least wall time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def commands(folder, scratch):
    (scratch / "tiny.csv").write_text("x,label\n" + "".join(f"{i % 10},{i % 10 > 4}\n" for i in range(100)))
    runs = {
        "`--help`": ["--help"],
        "`backtest`, 100 rows": ["backtest", scratch / "tiny.csv"],
        "`backtest`, weather_aus": ["backtest", folder / "weather_aus.csv.gz", "--step", "7d", "--label-delay", "1d"],
        "`backtest`, spam": ["backtest", folder / "spam.csv.gz", "--step", "200", "--label-delay", "10"],
        "`demo --seconds 0`": ["demo", "--seconds", "0"],
    }
    for name, arguments in runs.items():
        command = [DRIFTCHAIN, *arguments]
        run = partial(subprocess.run, command, cwd=scratch, check=True, capture_output=True)
        print_row(name, f"{seconds(run):.2f} s")


def first_run(scratch):
    """What an empty cache adds to a run that uses all of the engine."""
    command = [DRIFTCHAIN, "demo", "--seconds", "0"]
    cache = {"NUMBA_CACHE_DIR": str(scratch / "cache")}
    run = partial(subprocess.run, command, cwd=scratch, check=True, capture_output=True, env=os.environ | cache)
    print_row("compiling, on the first run", f"{seconds(run, repeats=1) - seconds(run, repeats=1):.0f} s")


def whole_backtest(folder):
    """A process that starts, reads the file and scores it, against a peer that has its rows ready in memory."""
    data = DataSet.load(folder, name := "weather_aus_full", settings_of="weather_aus")
    task, ours, theirs = peers.Task(data, data.records()), [], []
    # A new tree of River's fails on a row with under five features, so the forest is spared those few.
    task.order = [item for item in task.order if len(task.rows[item[0]]) >= 5]
    command = [
        DRIFTCHAIN,
        "backtest",
        folder / f"{name}.csv.gz",
        "--step",
        data.step,
        "--label-delay",
        data.label_delay,
    ]
    for _ in range(3):  # in turns, since a machine's speed wanders
        ours.append(seconds(partial(subprocess.run, command, check=True, capture_output=True), repeats=1))
        theirs.append(timed(peers.river_forest(task)[0])[1])
    print_row(f"`backtest`, {name}", f"{min(ours):.2f} s")
    print_row("River's forest on those rows, from memory", f"{min(theirs):.2f} s, or {min(theirs) / min(ours):.1f}×")


def river_loop(folder):
    events = DataSet.load(folder, "noaa_weather").events
    models = {
        "`DriftChainClassifier`": DriftChainClassifier(),
        "River's adaptive forest": forest.ARFClassifier(seed=1),
        "River's logistic regression": preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    }

    def one_at_a_time(model):
        for event in events:
            model.predict_proba_one(event.features)
            model.learn_one(event.features, event.label == 1)

    times = {name: [] for name in models}
    for _ in range(3):
        for name, model in models.items():
            times[name].append(seconds(partial(one_at_a_time, model.clone()), repeats=1))
    for name, taken in times.items():
        print_row(f"{name}, one noaa_weather event at a time", f"{len(events) / min(taken):,.0f} a second")


def scrape(streams):
    engine, status = Engine(EngineConfig()), ModelStatus("m")
    events = [Event(i, f"s{i % streams}", None, {"x": float(i % 7)}, i % 7 > 2) for i in range(40_000)]
    status.restored(engine, 0.0)
    status.committed(engine, seconds=0.0, drift=engine.process(batch_of(events)).drift)
    with MetricsServer(lambda: [status], "127.0.0.1", 0) as server:
        taken = seconds(lambda: urlopen(f"http://127.0.0.1:{server.port}/metrics").read())
    print_row(f"a scrape, {streams:,} streams", f"{1000 * taken:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data.resolve()
    print_row("call", "takes", head=True)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        commands(folder, Path(scratch))
        first_run(Path(scratch))
        scrape(10)
        scrape(10_000)
        river_loop(folder)
        whole_backtest(folder)


if __name__ == "__main__":
    main()
