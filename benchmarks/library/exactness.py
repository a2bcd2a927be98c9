"""The largest difference between the library's decisions and CVXOPT's on the primal, over seeds and kernels.

python -m benchmarks.library.exactness
"""

import argparse

from benchmarks.library.measuring import print_table
from tests.models.against_primal import CHAIN_CASES, KERNELS, PATHS, PLANE_CASES, chain_errors, plane_error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    runs = [(seed, kernel) for seed in range(parser.parse_args().seeds) for kernel in KERNELS]
    rows = []
    for name, case in CHAIN_CASES.items():
        errors = [chain_errors(*run, **case) for run in runs]
        rows.append([name, *(f"{max(error[path] for error in errors):.0e}" for path in PATHS)])
    print_table(["SVCCVM", *PATHS], rows)
    rows = [[name, f"{max(plane_error(*run, **case) for run in runs):.0e}"] for name, case in PLANE_CASES.items()]
    print_table(["TPMSVM", "exact"], rows)


if __name__ == "__main__":
    main()
