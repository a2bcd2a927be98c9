"""The incremental TPMSVM paper's experiment on UCI Balance and Letter, and the same on all of Letter.

python -m benchmarks.library.incremental DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.library.measuring import print_table, timed
from benchmarks.library.peers import StrictKKTSVM
from driftchain.models import TPMSVM, IncrementalTPMSVM

# The positive and negative classes, how many of each come first and in each increment, and the test rows.
PAPER = {
    "balance_scale": ("RB", "L", (40, 40), (29, 24), 280),
    "letter": ("ABC", "DE", (150, 100), (90, 60), 800),
}
NU_GRID = {"nu": [0.05, 0.1, 0.2]}
TOL = 1e-3  # LIBSVM's default


def read(folder, name, positive, negative):
    table = pd.read_csv(folder / f"{name}.csv.gz")
    table = table[table.label.isin([*positive, *negative])]
    return table.drop(columns=["stream", "label"]).to_numpy(float), np.where(table.label.isin([*positive]), 1, -1)


def paper_split(y, first, increment, tests, random):
    classes = [random.permutation(np.flatnonzero(y == sign)) for sign in (1, -1)]
    parts = [np.split(rows, a + b * np.arange(6)) for rows, a, b in zip(classes, first, increment, strict=True)]
    *batches, rest = map(np.concatenate, zip(*parts, strict=True))
    return batches, random.permutation(rest)[:tests]


def tuned(model, grid, X, y):
    gammas = [scale / X.shape[1] for scale in (0.1, 0.3, 1, 3, 6, 12)]
    return GridSearchCV(model, {"gamma": gammas} | grid, cv=3, refit=False).fit(X, y).best_params_


def twins(parameters):
    return {
        "full refit": TPMSVM(**parameters),
        "generalized KKT": IncrementalTPMSVM(**parameters),
        "strict KKT": IncrementalTPMSVM(kkt="strict", **parameters),
    }


def run(model, X, y, batches, test, first_scored=0):
    """CPU seconds, accuracy and rows in the problem, for each batch."""
    results = np.full((len(batches), 3), np.nan)
    for index, batch in enumerate(batches):
        if hasattr(model, "partial_fit"):
            results[index, 0] = timed(model.partial_fit, X[batch], y[batch])[1]
            results[index, 2] = len(getattr(model, "kept_", ()))
        elif index >= first_scored:
            seen = np.concatenate(batches[: index + 1])
            results[index, ::2] = timed(model.fit, X[seen], y[seen])[1], len(seen)
        if index >= first_scored:
            results[index, 1] = model.score(X[test], y[test])
    return results


def paper_table(folder, name, seeds):
    raw, y = read(folder, name, *PAPER[name][:2])
    runs = []
    for seed in range(seeds):
        batches, test = paper_split(y, *PAPER[name][2:], np.random.default_rng(seed))
        X, train = StandardScaler().fit(raw[batches[0]]).transform(raw), np.concatenate(batches)
        models = twins(tuned(TPMSVM(tol=TOL), NU_GRID, X[train], y[train]) | {"tol": TOL})
        models["strict-KKT SVM"] = StrictKKTSVM(**tuned(SVC(), {"C": [1, 10, 100]}, X[train], y[train]))
        runs.append([run(model, X, y, batches, test) for model in models.values()])
    rows = (
        [index, *(f"{accuracy:.1%}, {1000 * seconds:.1f} ms" for seconds, accuracy, _ in means)]
        for index, means in enumerate(np.mean(runs, axis=0).swapaxes(0, 1))
    )
    print_table([name, *models], rows)


def whole_letter(folder, seeds, tol):
    raw, y = read(folder, "letter", "ABCDEFGHIJKLM", "NOPQRSTUVWXYZ")
    runs = {}
    for seed in range(seeds):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [2000])
        batches = np.array_split(train, 21)
        X = StandardScaler().fit(raw[batches[0]]).transform(raw)
        parameters = tuned(TPMSVM(tol=TOL), NU_GRID, X[train[:2000]], y[train[:2000]]) | {"tol": tol}
        print(parameters)
        models = twins(parameters) | {"generalized KKT, d = 0": IncrementalTPMSVM(keep_within=0, **parameters)}
        for method in list(models):
            runs.setdefault(method, []).append(run(models.pop(method), X, y, batches, test, first_scored=20))

    refit, rows = np.array(runs["full refit"])[:, -1, 0], []
    for method, results in runs.items():
        times, (seconds, accuracy, kept) = np.array(results)[:, :, 0], np.mean(results, axis=0)[-1]
        each = ", ".join(f"{ratio:.1f}" for ratio in refit / times[:, -1])
        usual = np.mean(refit / np.nanmedian(times[:, -5:], axis=1))
        rows.append([method, f"{seconds:.2f}", each, f"{usual:.1f}", f"{accuracy:.2%}", f"{kept:,.0f}"])
    print_table(["20th increment", "seconds", "times faster", "median of the last five", "accuracy", "rows kept"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=20, help="for the paper's tables")
    parser.add_argument("--letter-seeds", type=int, default=3)
    parser.add_argument("--tol", type=float, default=TOL, help="for all of Letter")
    arguments = parser.parse_args()
    X = np.random.default_rng(0).normal(size=(200, 2))
    run(IncrementalTPMSVM(), X, X[:, 0] > 0, np.split(np.arange(200), 4), slice(None))  # loads the compiled code
    for name in PAPER if arguments.seeds else ():
        paper_table(arguments.data, name, arguments.seeds)
    if arguments.letter_seeds:
        whole_letter(arguments.data, arguments.letter_seeds, arguments.tol)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
