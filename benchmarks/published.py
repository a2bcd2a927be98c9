"""Accuracy on the standard sets of stream learning, beside the best figures in print.

python -m benchmarks.published DATA_FOLDER

The folder's published.csv has a row for each figure: set, delay, accuracy, method and source.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.suite import DataSet, print_row


def accuracy(data, delay):
    """In percent, test then train. Under a delay the papers score from the first row that has had a label to learn."""
    data.label_delay = str(max(delay, 1))
    scored = (part for output in data.outputs(data.records()) for part in output.scored)
    hits = [(part.probabilities.argmax(axis=1) == part.labels) & part.probabilities.any(axis=1) for part in scored]
    return 100 * np.concatenate(hits)[delay:].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    print_row("set", "delay, rows", "driftchain", "best in print", "by", head=True)
    with (folder / "published.csv").open(newline="") as file, threadpool_limits(1):
        for row in csv.DictReader(file):
            ours = accuracy(DataSet.load(folder, row["set"]), int(row["delay"]))
            print_row(row["set"], row["delay"], f"{ours:.2f}", row["accuracy"], f"{row['method']}; {row['source']}")


if __name__ == "__main__":
    main()
