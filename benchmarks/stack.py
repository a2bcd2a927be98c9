"""The strongest peer: a regularised LightGBM refit, River's linear models and running class shares, stacked.

python -m benchmarks.stack DATA_FOLDER [--sets ...]

A conditional logit on the logarithms of their served probabilities joins them. It is told the classes.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.accuracy import served_probabilities
from benchmarks.protocol import AllRows
from benchmarks.suite import DataSet, print_row, set_names

REGULARISED = {
    "learning_rate": 0.06,
    "num_leaves": 15,
    "min_child_samples": 40,
    "reg_lambda": 5.0,
    "colsample_bytree": 0.7,
    "max_bin": 63,
}
# Half-lives in labels, and whether each stream has its own.
SHARES = (2, True), (30, True), (10, False), (1000, False)
FLOOR = 0.01  # of a part's probabilities
NEWEST_LABELS, RIDGE = 10_000, 50.0
# It is refitted after this share of the rows so far, within two bounds.
REFIT_SHARE, FEWEST_ROWS, MOST_ROWS = 0.02, 100, 500


def class_shares(task, half_life, per_stream):
    owners, classes, keep = task.streams * per_stream, len(task.classes), 0.5 ** (1 / half_life)
    shares, served = np.full((owners.max() + 1, classes), 1 / classes), task.no_answers()
    for row, is_label in task.order:
        own = shares[owners[row]]
        if is_label:
            own *= keep
            own[task.labels[row]] += 1 - keep
        else:
            served[row] = own
    return served


def parts_of(task):
    """Rows by classes by parts: the logarithms of what each served."""
    learners = peers.lightgbm_refit(task, **REGULARISED), peers.river_linear(task), peers.river_linear(task, True)
    served = [collect(run()) for run, collect in learners] + [class_shares(task, *each) for each in SHARES]
    return np.log(np.stack(served, axis=2).clip(FLOOR))


def fitted(logs, labels, start, prior):
    rows = np.arange(len(labels))

    def loss_and_slope(weights):
        fit = log_softmax(logs @ weights, axis=1)
        errors = np.exp(fit)
        errors[rows, labels] -= 1
        gap = weights - prior
        return RIDGE * gap @ gap / 2 - fit[rows, labels].sum(), RIDGE * gap + np.tensordot(errors, logs, 2)

    return minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x


def stacked(task, logs):
    prior = weights = np.full(logs.shape[2], 1 / logs.shape[2])
    probabilities, known, refit_at = task.no_answers(), 0, FEWEST_ROWS
    for row, is_label in task.order:
        known += is_label  # labels come in the order of their events
        if is_label:
            continue
        if row >= refit_at and known:
            newest = slice(max(known - NEWEST_LABELS, 0), known)
            weights = fitted(logs[newest], task.labels[newest], weights, prior)
            refit_at = row + np.clip(REFIT_SHARE * row, FEWEST_ROWS, MOST_ROWS)
        probabilities[row] = softmax(logs[row] @ weights)
    return probabilities


def lightgbm_stack(task):
    return lambda: stacked(task, parts_of(task)), np.asarray


def compare(data):
    task = peers.Task(data, records := data.records())
    data.score(records[:3000])  # loads the compiled code
    started = time.thread_time()
    ours, _ = served_probabilities(data, records)
    middle = time.thread_time()
    theirs = stacked(task, parts_of(task))
    speed = (time.thread_time() - middle) / (middle - started)
    cells = []
    for rows in slice(None), ours[np.arange(len(ours)), task.labels] > 0:
        for probabilities in ours, theirs:
            (card := AllRows()).add(probabilities[rows], task.labels[rows])
            cells.append(f"{card.log_loss:.4f}")
    print_row(data.name, *cells, f"{speed:.0f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    options = parser.parse_args()
    print_row("set", "log loss", "the stack's", "once the class has had a label", "the stack's", "faster by", head=True)
    with threadpool_limits(1):
        for name in options.sets or set_names(options.data):
            compare(DataSet.load(options.data, name))


if __name__ == "__main__":
    main()
