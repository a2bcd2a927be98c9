"""Whether operators are told the truth when labels are late or rare, or the feed breaks.

    python -m benchmarks.monitoring [rare] [episodes] [feeds] [quiet] [estimates --nannyml PYTHON] [--seeds N]

`--nannyml` names a Python that has NannyML, which cannot share an environment with the other peers. No figure here
depends on the machine's speed.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from river import drift
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.drift import row, table
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.monitoring.expected import MOST_EVENTS
from tests.harness.incidents import BREAKS, DAY, HOUR, NEW_RULE, RULE, Orders, outline

STEP = 400  # events, which is an hour
POSITIVES_ALLOWED = 150
# What is watched, how often it is tested, and δ.
ADWINS = [
    (signal, clock, delta)
    for signal in ("errors", "log loss", "positives' log loss", "positives' rank")
    for clock, delta in ((32, 0.002), (1, 0.002), (1, 0.05))
]


def over_seeds(options, run, *arguments, count=None):
    seeds = range(options.first_seed, options.first_seed + (count or options.seeds))
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        return list(pool.map(partial(run, *arguments), seeds))


def somewhere(seed, low, high):
    return int(np.random.default_rng([seed, 2]).integers(low, high))


def fraud_chances(output):
    return output.predictions.probabilities[:, output.predictions.classes.index("fraud")]


def collapse(rate, seed):
    """For each detector: its alarms before the change, and the labels and positives that it took to find that."""
    at, on_their_way = somewhere(seed, 48_000, 60_000), 12_000
    orders = Orders(at + on_their_way + int(POSITIVES_ALLOWED / rate), seed, rate, 100, delay=5 * DAY).change_rule(at)
    output, labels = orders.play(), orders.labels
    times = [each["events"] - 1 for each in output.drift if each["kind"] == "alarm"]
    found = {"driftchain": orders.times.searchsorted(orders.times[times] - orders.delay)}

    chances, known = fraud_chances(output), orders.times + orders.delay <= orders.times[-1]
    rows = np.flatnonzero(known & output.predictions.probabilities.any(axis=1))
    losses, positives = -np.log(np.where(labels, chances, 1 - chances).clip(1e-6)), rows[labels[rows] == 1]
    ranks = [np.mean(chances[max(row - 2000, 0) : row] > chances[row]) for row in positives]
    signals = {
        "errors": (rows, ((chances > 0.5) != labels)[rows]),
        "log loss": (rows, losses[rows]),
        "positives' log loss": (positives, losses[positives]),
        "positives' rank": (positives, ranks),
    }
    for signal, clock, delta in ADWINS:
        found[f"ADWIN on {signal}, clock {clock}, δ {delta}"] = adwin_rises(*signals[signal], clock, delta)
    results = {}
    for name, alarms in found.items():
        first = min(alarms[alarms >= at], default=np.inf)
        results[name] = (
            (alarms < at).sum(),
            first - at + 1,
            labels[at : int(first) + 1].sum() if first < np.inf else first,
        )
    return results


def adwin_rises(rows, values, clock, delta):
    detector, alarms = drift.ADWIN(delta, clock), []
    for at, value in zip(rows.tolist(), np.asarray(values, float).tolist(), strict=True):
        before = detector.estimation
        detector.update(value)
        alarms += [at] if detector.drift_detected and detector.estimation > before else []
    return np.array(alarms, np.int64)


def rare(options):
    columns = "positives", "detector", "caught", "median positives", "median labels", "alarms before"
    table("A rare class's pattern is replaced; labels come five days late", *columns)
    for rate in 0.004, 0.01:
        runs = over_seeds(options, collapse, rate)
        for name in runs[0]:
            early, labels, positives = np.array([run[name] for run in runs]).T
            middles = [f"{np.median(each):,.0f}".replace("inf", "–") for each in (positives, labels)]
            row(f"{rate:.1%}", name, f"{np.isfinite(labels).sum()}/{len(runs)}", *middles, f"{early.sum():.0f}")


def one_change(steps, is_random, seed):
    at = somewhere(seed, 10_000, 14_000) + 2 * steps * STEP
    orders = Orders(
        at + 16_000 + (10 if is_random else 4) * steps * STEP, seed, delay=steps * HOUR, is_delay_random=is_random
    )
    messages = orders.change_rule(at, -RULE if seed % 2 else NEW_RULE).episodes()
    since = [each["evidence"]["since_event"] for each in messages if each["kind"] == "alarm"]
    is_one = [each["kind"] for each in messages] == ["alarm", "recovered"]
    return is_one, is_one and messages[1]["outcome"] == "restored", abs(since[0] - at) / STEP if since else np.inf


def episodes(options):
    columns = "delay in steps", "one alarm and one recovery", "restored", "since within a step", "worst since, in steps"
    table("One change of the rule", *columns)
    for steps, is_random in (0, False), (1, False), (2, False), (50, False), (10, True):
        ones, restored, errors = np.array(over_seeds(options, one_change, steps, is_random)).T
        counts = (f"{int(each.sum())}/{len(ones)}" for each in (ones, restored, errors <= 1))
        row(f"random, {steps} on average" if is_random else steps, *counts, f"{errors.max():.2f}")


def broken(kind, shop, field, seed):
    """The events until an alarm names the fault, and whether that is open for as long as the fault lasts."""
    at = somewhere(seed, 6000, 10_000)
    orders = Orders(at + 7000, seed, delay=2 * HOUR).break_feed(kind, at, at + 4000, shop, field)
    messages = [each for each in orders.episodes() if each["about"] == "input"]
    (test, named), stream = BREAKS[kind], None if shop is None else f"shop-{shop}"
    is_right = outline(messages[:1]) == [("alarm", stream, test)] and (
        not named or messages[0]["evidence"]["field"] == named
    )
    is_whole = [each["kind"] for each in messages] == ["alarm", "recovered"] and messages[1]["events"] > at + 3700
    return messages[0]["events"] - at if is_right else np.inf, is_right and is_whole, len(messages)


def feeds(options):
    table("A broken feed", "fault", "where", "named within 500 events", "median", "worst", "open while it lasts")
    for kind in BREAKS:
        for shop in [3] if kind == "silent" else [None] if kind in ("other ids", "no labels") else [None, 3]:
            events, whole, _ = np.array(over_seeds(options, broken, kind, shop, None)).T
            counts = [f"{int(each.sum())}/{len(events)}" for each in (events <= 500, whole)]
            where = "all" if shop is None else "1 of 24"
            row(kind, where, counts[0], f"{np.median(events):.0f}", f"{events.max():.0f}", counts[1])
    table("The same in a field that says nothing", "fault", "messages about the input")
    for kind in "missing", "stuck", "cents":
        row(kind, sum(run[2] for run in over_seeds(options, broken, kind, None, "noise")))


def false_alarms(settings, seed):
    about = [each["about"] for each in Orders(seed=seed, **settings).episodes() if each["kind"] == "alarm"]
    return about.count("answers"), about.count("input")


def quiet(options):
    table("Nothing changes", "feed", "runs and their events", "alarms on the answers", "on the input")
    million, late = {"count": options.events}, {"delay": 5 * DAY}
    cycles = million | {"has_cycles": True, "delay": HOUR}
    for name, settings in {
        "even classes, 200 streams": million | {"shops": 200},
        "1% positives, labels five days late": million | late | {"rate": 0.01},
        "0.4% positives, labels five days late": million | late | {"rate": 0.004},
        "cycles, even classes": cycles,
        "cycles, 1% positives": cycles | {"rate": 0.01},
        "cycles, 1% positives, random delays of a day": cycles | {"rate": 0.01, "delay": DAY, "is_delay_random": True},
    }.items():
        runs = over_seeds(options, false_alarms, settings, count=max(options.seeds // 8, 1))
        row(name, f"{len(runs)} of {options.events:,}", *np.sum(runs, axis=0))
    runs = over_seeds(options, false_alarms, cycles | {"count": 50_000, "per_hour": 100})
    row("the first three weeks of cycles", f"{len(runs)} of 50,000", *np.sum(runs, axis=0))


def shifted(folder, rate, are_labels_pending, seed):
    """The features move anew for each window. Returns ours and the truth for each, and saves the answers for CBPE."""
    windows, random = 8, np.random.default_rng([seed, 3])
    first = 12 * MOST_EVENTS
    orders = Orders(first + windows * MOST_EVENTS, seed, rate)
    for start in range(first, orders.count, MOST_EVENTS):
        own = orders.standard[start : start + MOST_EVENTS]
        own[:] = random.normal(0, 0.5, own.shape[1]) + random.uniform(0.4, 1.4) * own
    if are_labels_pending:
        orders.break_feed("no labels", first)
    # A step of as many labels as a window has events makes the windows the same for both.
    engine, chances, ours = Engine(EngineConfig(step=MOST_EVENTS, positive="fraud")), [], []
    for batch in orders.batches(MOST_EVENTS):
        output = engine.process(batch)
        chances.append(fraud_chances(output))
        ours.append(engine.monitor.expected)
    chances, labels = np.concatenate(chances), orders.labels
    path = Path(folder, f"{seed}.npz")
    np.savez(path, chances=chances[first // 2 :], labels=labels[first // 2 :], reference=first // 2, window=MOST_EVENTS)
    pairs = list(zip(*(each[first:].reshape(windows, -1) for each in (labels, chances)), strict=True))
    truth = {"accuracy": [np.mean((p > 0.5) == y) for y, p in pairs], "auc": [roc_auc_score(*pair) for pair in pairs]}
    return path, ours[-windows:], truth


def estimates(options):
    columns = (
        "positives",
        "labels",
        "figure",
        "driftchain's error",
        "CBPE's",
        "the last known figure's",
        "inside the range",
    )
    table("The features shift and the rule holds; mean absolute error over windows of 2,048 events", *columns)
    for rate, are_pending in (0.5, True), (0.5, False), (0.15, True), (0.15, False):
        with tempfile.TemporaryDirectory() as folder:
            paths, ours, truths = zip(*over_seeds(options, shifted, folder, rate, are_pending), strict=True)
            command = [options.nannyml, "-P", Path(__file__).with_name("cbpe.py"), *paths]
            theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        for figure in "accuracy", "auc":
            truth, own = np.array([each[figure] for each in truths]), {}
            for name in "value", "low", "high":
                own[name] = np.array([[window[figure][name] for window in run] for run in ours])
            errors = (own["value"], [each[figure] for each in theirs])
            errors = [np.abs(each - truth).mean() for each in errors] + [np.abs(np.diff(truth)).mean()]
            inside = np.mean((own["low"] <= truth) & (truth <= own["high"]))
            row(
                f"{rate:.0%}",
                "pending" if are_pending else "prompt",
                figure,
                *map("{:.4f}".format, errors),
                f"{inside:.0%}",
            )


def main():
    parts = {part.__name__: part for part in (rare, episodes, feeds, quiet, estimates)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    parser.add_argument("--seeds", type=int, default=40, help="the long runs take one eighth as many")
    parser.add_argument("--first-seed", type=int, default=3000, help="the tests were tuned on seeds below 3000")
    parser.add_argument("--events", type=int, default=1_000_000, help="in each long run")
    parser.add_argument("--nannyml", metavar="PYTHON")
    options = parser.parse_args()
    names = options.parts or [name for name in parts if name != "estimates" or options.nannyml]
    if not set(names) <= set(parts) or ("estimates" in names and not options.nannyml):
        parser.error(f"the parts are {', '.join(parts)}, and estimates needs --nannyml")
    for name in names:
        parts[name](options)


if __name__ == "__main__":
    main()
