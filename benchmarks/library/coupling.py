"""What coupling steps and streams buys: the full chain beside models that share less, or everything.

python -m benchmarks.library.coupling
"""

import argparse
from functools import partial

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import ParameterGrid
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.library.measuring import print_table
from driftchain.models import SVCCVM
from tests.harness.drifting_samples import STEPS, STREAMS, drifting

SVM_GRID = {"gamma": [0.01, 0.03, 0.1, 0.3], "C": [0.3, 3, 30]}
CHAIN_GRID = {"gamma": [0.03, 0.1], "C": [0.3, 3], "smoothness": [30, 300], "relatedness": [30]}


def chain(train, test, parameters):
    return SVCCVM(**parameters).fit(train.X, train.y, **train.place).predict(test.X, **test.place)


def svm(train, test, parameters):
    model = SVC(**parameters) if len(set(train.y)) > 1 else DummyClassifier()
    return model.fit(train.X, train.y).predict(test.X)


def accuracy(learner, group_of, train, test, parameters):
    """With a model for each group."""
    right = 0
    for group in np.unique(group_of(test)):
        own = test.take(group_of(test) == group)
        right += np.sum(learner(train.take(group_of(train) == group), own, parameters) == own.y)
    return right / len(test.y)


METHODS = {
    "full chain": (partial(accuracy, chain, lambda data: 0 * data.step), CHAIN_GRID),
    "a chain per stream": (partial(accuracy, chain, lambda data: data.stream), CHAIN_GRID),
    "an SVM per step and stream": (partial(accuracy, svm, lambda data: data.step * STREAMS + data.stream), SVM_GRID),
    "one pooled SVM": (partial(accuracy, svm, lambda data: 0 * data.step), SVM_GRID),
}


def compare(size, noise, seeds):
    cells = []
    for score, grid in METHODS.values():
        tuning = drifting(size, noise, seed=1000), drifting(2000, noise, seed=1001)
        best = max(ParameterGrid(grid), key=partial(score, *tuning))
        scores = [score(drifting(size, noise, seed), drifting(2000, 0, 500 + seed), best) for seed in range(seeds)]
        cells.append(f"{100 * np.mean(scores):.1f} ± {100 * np.std(scores, ddof=1):.1f}")
    return [size // (STEPS * STREAMS), f"{noise:.0%}", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    rows = (compare(size, noise, seeds) for size in (1200, 4000) for noise in (0, 0.05))
    print_table(["samples per sub-dataset", "noise", *METHODS], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
