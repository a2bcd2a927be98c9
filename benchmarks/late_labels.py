"""Labels whose delays differ by class, change, or come as history: the predicted rate and the AUC over time.

python -m benchmarks.late_labels [rates] [drift] [history]

The payments are generated, 3,000 a day with 1% fraud, so the true chance of each is known.
"""

import argparse
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.suite import print_row
from tests.harness.late_labels import (
    CHARGEBACKS,
    NEVER,
    Payments,
    about,
    after,
    changing,
    in_files,
    only,
    run_live,
    run_loaded,
    within,
)

SEEDS = range(101, 106)  # no default was chosen on these
DAYS = 2, 6, 12, 20, 40
CASES = {
    "at once": ((after(0), after(0)), {}, {}),
    "1 day; 12 days": ((after(12), after(1)), {}, {}),
    "the same, with even classes": ((after(12), after(1)), {"bias": 0.0}, {}),
    "mean 1 day; mean 12 days": ((about(12), about(1)), {}, {}),
    "within 4 days; within 20": ((within(20), within(4)), {}, {}),
    "within 10 days; at once": ((after(0.1), within(10)), {}, {}),
    "1 day; 1 day, then 12 from day 15": ((changing(after(1), 15, after(12)), after(1)), {}, {}),
    "1 day; 12 days, then 2 from day 15": ((changing(after(12), 15, after(2)), after(1)), {}, {}),
    "mean 1 day, then 5 from day 15; 12 days": ((after(12), changing(about(1), 15, about(5))), {}, {}),
    "mean 1 day; mean 5 days; 70% never": ((only(0.3, about(5)), only(0.3, about(1))), {"per_day": 8000}, {}),
    "all called good at once; corrected within 5 days": (
        (NEVER, within(5)),
        {"first_called_good": True},
        {"label_wait": "30d"},
    ),
    "within 7 days; never (`unlabelled_as`)": ((NEVER, within(7)), {}, CHARGEBACKS),
    "the same, in a file each day": ((NEVER, in_files(1, within(7))), {}, CHARGEBACKS),
    "within 3 days, in a file each week; never": ((NEVER, in_files(7, within(3))), {}, CHARGEBACKS),
}


def spread(figures, form=".2f"):
    return f"{np.mean(figures):{form}} ({np.min(figures):{form}} to {np.max(figures):{form}})"


def rates():
    print_row(
        "labels of fraud; of good payments", *(f"days {start} to {end}" for start, end in pairwise(DAYS)), head=True
    )
    for name, (delays, shape, settings) in CASES.items():
        found = []
        for payments in (Payments(*delays, **shape, seed=seed) for seed in SEEDS):
            served = run_live(payments, **settings)[1]
            found.append([payments.rate_ratio(served, *days) for days in pairwise(DAYS)])
        print_row(name, *("no answer" if np.isnan(each).all() else spread(each) for each in np.transpose(found)))


def drift():
    """Waiting in full is played by labels of both classes that all take the whole wait."""
    spans = (35, 45), (50, 51), (55, 56), (60, 75)
    print_row("AUC", "", *(f"days {start} to {end}" for start, end in spans), head=True)
    for title, day in ("a new pattern on day 45", 45), ("no drift", np.inf):
        found = {"driftchain": [], "waiting in full": [], "the true model": []}
        for seed in SEEDS:
            payments, patient = (
                Payments(*delays, days=75, new_pattern=day, seed=seed)
                for delays in ((NEVER, within(7)), (after(30),) * 2)
            )
            scores = run_live(payments, **CHARGEBACKS)[1], run_live(patient)[1], payments.chances
            for figures, served in zip(found.values(), scores, strict=True):
                figures.append([payments.auc(served, *days) for days in spans])
        for name, figures in found.items():
            print_row(title, name, *(spread(each, ".3f") for each in np.transpose(figures)))


def history():
    print_row("labels of fraud; of good payments", "60 days", "AUC on the next day", "rate over the next 7", head=True)
    for name in "1 day; 12 days", "within 7 days; never (`unlabelled_as`)":
        delays, _, settings = CASES[name]
        found = {"live": [], "events first": [], "labels first": []}
        for payments in (Payments(*delays, days=67, seed=seed) for seed in SEEDS):
            for order, figures in found.items():
                served = (
                    run_live(payments, **settings)[1]
                    if order == "live"
                    else run_loaded(payments, 60, order, **settings)
                )
                figures.append([payments.auc(served, 60, 61), payments.rate_ratio(served, 60, 67)])
        for order, figures in found.items():
            print_row(name, order, *map(spread, np.transpose(figures), (".3f", ".2f"), strict=True))


def main():
    studies = {"rates": rates, "drift": drift, "history": history}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies), metavar="STUDY", help=", ".join(studies))
    with threadpool_limits(1):
        for study in parser.parse_args().studies:
            studies[study]()
            print()


if __name__ == "__main__":
    main()
