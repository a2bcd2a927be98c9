"""Rare outcomes, with default settings and only the label delay given.

python -m benchmarks.rare DATA_FOLDER [real] [generated] [decisions] [speed]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.suite import DataSet, print_row, set_names
from tests.harness import frauds
from tests.harness.frauds import DAY, START, Answers

DELAYS = {"fraud_handbook": "7d", "creditcard": "1h", "talkingdata": "1h"}
SEEDS = range(101, 106)  # no default was chosen on these
FIRST_DAY = 13


def handbook_test_set(folder):
    """8 to 14 August, less each day's customers who had a fraud between 25 July and eight days before."""
    rows = pd.read_csv(folder / "fraud_handbook.csv.gz")
    days, chosen = (pd.to_datetime(rows.time) - pd.Timestamp("2018-07-25", tz="UTC")).dt.days, False
    for day in range(14, 21):
        known = rows.customer[(rows.label == 1) & days.between(0, day - 8)]
        chosen |= (days == day) & ~rows.customer.isin(set(known))
    return chosen.to_numpy()


def rate_ratio(labels, chances, rows):
    return f"{chances[rows].mean() / labels[rows].mean():.2f}"


def real(folder):
    print_row("set", "rows", "positives", "AUC", "average precision", "rate", "rate, all answers", head=True)
    for name, delay in DELAYS.items():
        batch = DataSet.load(folder, name).batch
        labels, chances = np.array(batch.labels.tolist()), Answers(batch, delay).chances
        later = np.arange(len(labels)) >= len(labels) // 3
        rows = handbook_test_set(folder) if name == "fraud_handbook" else later
        figures = (f"{score(labels[rows], chances[rows]):.3f}" for score in (roc_auc_score, average_precision_score))
        rates = rate_ratio(labels, chances, later), rate_ratio(labels, chances, chances > 0)
        print_row(name, f"{rows.sum():,}", labels[rows].sum(), *figures, *rates)


def generated(_):
    print_row(
        "fraud", "driftchain", "with no memory", "trees on true features", "share of theirs", "worst", "rate", head=True
    )
    for kind in frauds.KINDS:
        found = []
        for seed in SEEDS:
            made = frauds.generate(kind, seed)
            rows, labels = made.times >= START + FIRST_DAY * DAY, made.labels
            ours, blind = (Answers(made.batch, made.label_delay, entities=each).chances for each in (None, ()))
            scores = [
                average_precision_score(labels[rows], each[rows]) for each in (ours, blind, made.oracle(FIRST_DAY))
            ]
            found.append([*scores, scores[0] / scores[2], ours[rows].mean() / labels[rows].mean()])
        (*scores, share, _), (*_, shares, rates) = np.mean(found, axis=0), np.transpose(found)
        spread = f"{rates.min():.2f} to {rates.max():.2f}"
        print_row(kind, *(f"{score:.3f}" for score in scores), f"{share:.0%}", f"{shares.min():.0%}", spread)


def decisions(_):
    right, causes, rates = [], [], {0.002: [], 0.01: [], 0.05: []}
    for seed in SEEDS:
        made = frauds.generate("+".join(frauds.KINDS), seed)
        answers = Answers(made.batch, made.label_delay, flag_rate=0.01, reasons=1)
        for listed, own in zip(
            (right, causes),
            answers.first_reasons_right(made.causes, made.times >= START + FIRST_DAY * DAY),
            strict=True,
        ):
            listed.extend(own)
        drifting = made.drift(20).batch
        for rate, days in rates.items():
            days.extend(Answers(drifting, made.label_delay, flag_rate=rate).daily_flag_rates(made.times) / rate)
    print_row("cause", "flagged frauds", "first reason right", head=True)
    for cause, reason in {**frauds.TRUE_REASONS, None: "all"}.items():
        own = np.array(right)[np.equal(causes, cause) | (cause is None)]
        print_row(reason, len(own), f"{own.mean():.1%}")
    print()
    print_row("flag_rate", "flags a day", "days", "lowest day", "highest day", head=True)
    for rate, days in rates.items():
        print_row(rate, f"{rate * len(made.times) / 40:.0f}", len(days), f"{min(days):.2f}", f"{max(days):.2f}")


def rates_of(batch, delay, variants, **shared):
    """Events a second for each: the best of three rounds, taken in turn."""
    rounds = [[Answers(batch, delay, **shared, **variant).seconds for variant in variants] for _ in range(3)]
    return len(batch) / np.min(rounds, axis=0)


def speed(folder):
    print_row("set", "no memory", "default", "cost", "flag_rate", "reasons = 3", head=True)
    variants = [{"entities": ()}, {}, {"flag_rate": 0.01}, {"reasons": 3}]
    sets = {name: (DataSet.load(folder, name).batch, delay) for name, delay in DELAYS.items()}
    for name, (batch, delay) in (sets | {"generated": (frauds.generate("habit", SEEDS[0]).batch, "1d")}).items():
        blind, default, *others = rates_of(batch[:200_000], delay, variants)
        print_row(
            name, f"{blind:,.0f}", f"{default:,.0f}", f"{1 - default / blind:.0%}", *(f"{rate:,.0f}" for rate in others)
        )
    rates = []
    for data in (DataSet.load(folder, name) for name in set_names(folder) if name != "flights"):
        rates.append(rates_of(data.batch, data.label_delay, variants[:2], step=data.step))
    blind, default = np.exp(np.log(rates).mean(axis=0))
    print_row(f"{len(rates)} sets with no id", f"{blind:,.0f}", f"{default:,.0f}", f"{1 - default / blind:.0%}", "", "")


def main():
    studies = {"real": real, "generated": generated, "decisions": decisions, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=list(studies), metavar="STUDY", help=", ".join(studies))
    options = parser.parse_args()
    with threadpool_limits(1):
        for study in options.studies:
            studies[study](options.data)
            print()


if __name__ == "__main__":
    main()
