"""SVC-CVM's training time against the number of samples, beside SVC-SVM and the classic CVM.

python -m benchmarks.library.scaling --noise 0.05
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.library.measuring import print_table, timed
from benchmarks.library.peers import SVCSVM, ClassicCVM
from driftchain.models import SVCCVM
from tests.harness.drifting_samples import STEPS, drifting

SHARED = {"gamma": 0.1, "smoothness": 100, "relatedness": 30}
SIZES = 2_000, 5_000, 10_000, 20_000, 100_000, 1_000_000
# Beyond these, a method outgrows the minutes that this benchmark has, or SVC-SVM's Gram matrix outgrows memory.
LARGEST = {"192 landmarks": 1_000_000, "exact": 20_000, "SVC-SVM": 20_000, "classic CVM": 5_000}
FEWER_LANDMARKS = 64, 96, 128, 144
LIBSVM_TOL = 1e-3


def train(method, data, test, C):
    """CPU seconds, accuracy and a remark."""
    if method == "SVC-SVM":
        peer = SVCSVM(data, STEPS, C=C, **SHARED)
        gram, gram_seconds = timed(peer.gram)
        seconds = timed(peer.fit, gram)[1]
        return gram_seconds + seconds, peer.accuracy(test), f"Gram {gram_seconds:.2f} s"
    if method == "classic CVM":
        peer, seconds = timed(ClassicCVM(data, STEPS, C=C, **SHARED).fit)
        return seconds, peer.accuracy(test), f"core {len(peer.core):,}"
    model = SVCCVM(C=C, landmarks=None if method == "exact" else int(method.split()[0]), tol=LIBSVM_TOL, **SHARED)
    seconds = timed(model.fit, data.X, data.y, **data.place)[1]
    return seconds, model.score(test.X, test.y, **test.place), f"core {len(model.core_set_):,}"


def choose_penalties(noise):
    """Each loss gets its own C, by samples that no table is scored on."""
    data, validation = drifting(5_000, noise, seed=2), drifting(5_000, noise, seed=3)
    squared, hinge = (
        max((0.1, 0.3, 1, 3, 10, 30), key=lambda C, method=method: train(method, data, validation, C)[1])
        for method in ("192 landmarks", "SVC-SVM")
    )
    return lambda method: hinge if method == "SVC-SVM" else squared


def train_alone(method, size, noise, C):
    """For a fresh process, so that its peak memory is this fit's."""
    test = drifting(20_000, 0, seed=1)
    with threadpool_limits(1):
        train(method, drifting(500, noise, seed=0), test, C)  # loads the compiled code
        seconds, accuracy, remark = train(method, drifting(size, noise, seed=0), test, C)
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return seconds, accuracy, f"{remark}, peak {peak * 1024 / 1e9:.2f} GB"


def side_by_side(noise, penalty, repeats):
    data, test = drifting(20_000, noise, seed=0), drifting(20_000, 0, seed=1)
    methods = ["SVC-SVM", *(f"{count} landmarks" for count in (*FEWER_LANDMARKS, 192))]
    peer = SVCSVM(data, STEPS, C=penalty("SVC-SVM"), **SHARED)
    runs = [{method: train(method, data, test, penalty(method)) for method in methods} for _ in range(repeats)]
    plain = min(timed(lambda: peer.fit(peer.plain_gram()))[1] for _ in range(repeats))
    best = {method: min(run[method] for run in runs) for method in methods}
    print(f"\nSVC-SVM with its Gram matrix from scikit-learn and NumPy: {plain:.2f} s")
    rows = (
        [method, f"{seconds:.2f}", f"{accuracy:.2%}", f"{best['SVC-SVM'][0] / seconds:.1f}", f"{plain / seconds:.1f}"]
        for method, (seconds, accuracy, _) in best.items()
    )
    print_table(["n = 20,000", "seconds", "accuracy", "times faster", "than with that Gram"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=0.0, help="the share of training labels that are flipped")
    parser.add_argument("--largest", type=int, default=SIZES[-1])
    parser.add_argument("--repeats", type=int, default=3, help="of the comparison at 20,000; the fastest counts")
    arguments = parser.parse_args()
    noise, test, results = arguments.noise, drifting(20_000, 0, seed=1), {}
    penalty = choose_penalties(noise)
    print(f"C = {penalty('exact')} for SVC-CVM and {penalty('SVC-SVM')} for SVC-SVM")
    if arguments.repeats:
        side_by_side(noise, penalty, arguments.repeats)

    sizes = [size for size in SIZES if size <= arguments.largest]
    for size, method in product(sizes, LARGEST):
        if size == SIZES[-1] <= LARGEST[method]:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results[size, method] = pool.submit(train_alone, method, size, noise, penalty(method)).result()
        elif size <= LARGEST[method]:
            results[size, method] = train(method, drifting(size, noise, seed=0), test, penalty(method))
    cells = {key: "{:.2f} s, {:.1%} ({})".format(*result) for key, result in results.items()}
    print_table(["n", *LARGEST], ([f"{size:,}", *(cells.get((size, m), "") for m in LARGEST)] for size in sizes))
    for method in LARGEST:
        logs = np.log([(size, results[size, method][0]) for size in sizes if (size, method) in results])
        if len(logs) > 1:
            print(f"{method}: time grows as n^{np.polyfit(*logs.T, 1)[0]:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
