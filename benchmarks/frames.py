"""`backtest` on a frame or a file, against the bare engine on the same events, ready in memory.

python -m benchmarks.frames DATA_FOLDER [SET ...]
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.interfaces import seconds
from benchmarks.suite import print_row
from driftchain.service import backtest
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.model import ROUND
from driftchain.streams.batch import concatenated
from driftchain.streams.files.event_file import EventFile

SETS = {"weather_aus_full": "7d", "flights": "1d", "beijing_air": "7d", "noaa_weather": "200"}
ROUNDS = 5


def bare_engine(events, step):
    engine = Engine(EngineConfig(step=step))
    for start in range(0, len(events), ROUND):
        engine.process(events[start : start + ROUND])


def compare(file, step, scratch):
    frame = pd.read_csv(file, engine="pyarrow")
    if "time" in frame:
        frame["time"] = pd.to_datetime(frame["time"])
    frame.to_parquet(scratch / "rows.parquet")
    inputs = frame, pl.from_pandas(frame), scratch / "rows.parquet", file
    answers = [np.asarray(backtest(data, step=step).predictions["probability_1"], float) for data in inputs]
    is_same = all(np.array_equal(each, answers[-1], equal_nan=True) for each in answers)
    calls = [partial(bare_engine, concatenated(list(EventFile(file))), step)]
    calls += [partial(backtest, data, step=step) for data in inputs]
    times = np.array([[seconds(call, repeats=1) for call in calls] for _ in range(ROUNDS)]).min(axis=0)
    shares = (f"{times[0] / taken:.0%}" for taken in times[1:])
    print_row(file.name.partition(".")[0], f"{len(frame) / times[0]:,.0f}", *shares, "yes" if is_same else "no")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print_row("set", "engine, events a second", "pandas", "Polars", "Parquet", "CSV", "same answers", head=True)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        for name in options.sets:
            compare(options.data / f"{name}.csv.gz", SETS[name], Path(scratch))


if __name__ == "__main__":
    main()
