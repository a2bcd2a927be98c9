"""How well alarms and explanations find known drifts, beside ADWIN on the errors of River's logistic regression.

    python -m benchmarks.drift [stationary] [sudden] [single] [features] [real --data FOLDER] [--seeds N]

No figure here depends on the machine's speed.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from river import linear_model

from benchmarks.suite import DataSet, set_names
from driftchain.service.cli.fleet import Drift, Fleet
from driftchain.streams.event import Event
from tests.harness.alarms import (
    DETECTORS,
    STREAMS,
    Alarm,
    adwin_alarms,
    alarms_after,
    change_hour,
    fleet_events,
    is_ranked_first,
)

SUDDEN_HORIZON = 4000
SINGLE_HORIZON = 400 * STREAMS


def stationary(options: argparse.Namespace) -> None:
    table(f"False alarms in {options.labels:,} labels from 200 streams", "detector", "in each run")
    for name, detect in DETECTORS.items():
        runs = range(max(1, options.seeds // 8))
        row(name, ", ".join(str(len(detect(fleet_events([], options.labels, seed, 200)))) for seed in runs))


def sudden(options: argparse.Namespace) -> None:
    table("Sudden drift in all streams", "turn", "detector", "caught", "median labels", "mean labels", "alarms")
    every_label = {"ADWIN pooled, clock 1": lambda events: adwin_alarms(events, per_stream=False, clock=1)}
    for degrees in (45, 90, 180):
        runs = defaultdict(list)
        for seed in range(options.seeds):
            change = Drift("turn", change_hour(seed), degrees)
            for name, alarms in alarms_after(change, SUDDEN_HORIZON, seed, DETECTORS | every_label):
                runs[name].append(alarms)
        for name, alarms in runs.items():
            row(f"{degrees}°", name, *detection([each[0].label for each in alarms if each], alarms))


def single(options: argparse.Namespace) -> None:
    title = f"Drift in one stream of {STREAMS}; delays count that stream's share of the labels"
    table(title, "turn", "detector", "named first", "median labels", "mean labels", "alarms")
    for degrees in (90, 180):
        runs, delays = defaultdict(list), defaultdict(list)
        for seed in range(options.seeds):
            change = Drift("turn", change_hour(seed), degrees, stream=seed % STREAMS)
            for name, alarms in alarms_after(change, SINGLE_HORIZON, seed, DETECTORS):
                runs[name].append(alarms)
                if alarms and alarms[0].stream == Fleet([]).names[change.stream]:
                    delays[name].append(alarms[0].label / STREAMS)
        for name, alarms in runs.items():
            row(f"{degrees}°", name, *detection(delays[name], alarms))


def detection(delays: list[float], runs: list[list[Alarm]]) -> list[str]:
    middles = [f"{middle(delays):.0f}" if delays else "–" for middle in (np.median, np.mean)]
    return [f"{len(delays)}/{len(runs)}", *middles, f"{np.mean([len(alarms) for alarms in runs]):.2f}"]


def features(options: argparse.Namespace) -> None:
    table("The changed feature, in the first whole step after the change", "change", "ranked first")
    for title, kind, ranking in (
        ("mean moves by half a standard deviation", "shift", "feature_shift"),
        ("effect flips", "flip", "effect_change"),
    ):
        firsts = sum(is_ranked_first(kind, ranking, seed) for seed in range(options.seeds))
        row(title, f"{firsts}/{options.seeds}")


def real(options: argparse.Namespace) -> None:
    table(
        "Alarms on the data sets",
        "set",
        "labels",
        "model alarms",
        "stream alarms",
        "on the input",
        *list(DETECTORS)[1:],
    )
    for name in set_names(options.data):
        data = DataSet.load(options.data, name)
        events, messages = data.events, [message for output in data.outputs(data.records()) for message in output.drift]
        alarms = [message for message in messages if message["kind"] == "alarm"]
        kinds = Counter(each["scope"] if each["about"] == "answers" else "input" for each in alarms)
        row(name, f"{len(events):,}", kinds["model"], kinds["stream"], kinds["input"], *peer_alarm_counts(events))


def peer_alarm_counts(events: list[Event]) -> list[int]:
    """River needs numbered classes and numeric features. It gets each label at once."""
    classes = {label: number for number, label in enumerate(dict.fromkeys(event.label for event in events))}
    plain = []
    for event in events:
        cells = {name: cell for name, cell in event.features.items() if cell is not None}
        numbers = dict(
            (f"{name}={cell}", 1.0) if isinstance(cell, str) else (name, cell) for name, cell in cells.items()
        )
        plain.append(Event(event.id, event.stream, None, numbers, classes[event.label]))
    regression = linear_model.SoftmaxRegression if len(classes) > 2 else linear_model.LogisticRegression
    return [len(adwin_alarms(plain, per_stream, regression=regression)) for per_stream in (False, True)]


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (stationary, sudden, single, features, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    parser.add_argument("--seeds", type=int, default=40, help="the stationary part runs one eighth as many")
    parser.add_argument("--labels", type=int, default=1_000_000, help="in each stationary run")
    parser.add_argument("--data", type=Path, help="the folder of data sets, with suite.json")
    options = parser.parse_args()
    names = options.parts or [name for name in parts if name != "real" or options.data]
    if not set(names) <= set(parts) or ("real" in names and not options.data):
        parser.error(f"the parts are {', '.join(parts)}, and real needs --data")
    for name in names:
        parts[name](options)


if __name__ == "__main__":
    main()
