"""Events a second of the engine and of its peers, in one run, by the CPU time of one thread.

pip install -r benchmarks/requirements.txt
python -m benchmarks.speed DATA_FOLDER [--peers ...] [--jobs 2]
"""

import argparse
import gc
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers, stack
from benchmarks.suite import DataSet, print_row, scorecard, set_names

# Each peer, and the engine's `features` that it is compared with.
AGAINST = {
    **dict.fromkeys(
        ("river_forest", "river_forest_nominal", "lightgbm_refit", "lightgbm_stack", "moa_forest"), "kernel"
    ),
    "river_linear": "linear",
}


def timed(run):
    """Only the calling thread counts, which leaves Java's collector and compiler out of MOA's bill."""
    gc.collect()
    gc.freeze()  # or else collections would walk the whole data set, which no service holds
    started = time.thread_time()
    result = run()
    return result, time.thread_time() - started


def measure(folder, chosen, name):
    """For each contender, (events a second, log loss)."""
    data, found = DataSet.load(folder, name), {}
    records = data.records()
    task = peers.Task(data, records)
    for features in "kernel", "linear":
        data.score(records[:3000], features=features)  # loads the compiled code
        with threadpool_limits(1):
            outputs, seconds = timed(partial(list, data.outputs(records, features=features)))
        found[features] = len(data.events) / seconds, scorecard(outputs).log_loss
    for peer in chosen:
        run, collect = (stack.lightgbm_stack if peer == "lightgbm_stack" else getattr(peers, peer))(task)
        with threadpool_limits(1):
            answers, seconds = timed(run)
        found[peer] = len(data.events) / seconds, task.score(collect(answers)).log_loss
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--peers", nargs="*", choices=AGAINST, default=list(AGAINST))
    parser.add_argument("--jobs", type=int, default=1, help="sets measured at once, one core each")
    options = parser.parse_args()
    names, contenders, rates = options.sets or set_names(options.data), ["kernel", "linear", *options.peers], []
    print("Events a second, and log loss in brackets.\n")
    print_row("set", "driftchain", "driftchain, linear", *options.peers, head=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, found in zip(names, pool.map(partial(measure, options.data, options.peers), names), strict=True):
            rates.append([found[contender][0] for contender in contenders])
            print_row(name, *("{:,.0f} ({:.3f})".format(*found[contender]) for contender in contenders))
    means = dict(zip(contenders, np.exp(np.log(rates).mean(axis=0)), strict=True))
    print_row("geometric mean", *(f"{mean:,.0f}" for mean in means.values()))
    print_row(
        "driftchain is faster by", "", "", *(f"{means[AGAINST[peer]] / means[peer]:.1f}×" for peer in options.peers)
    )


if __name__ == "__main__":
    main()
