"""The data sets of a benchmark folder, and the engine run over one of them.

The folder holds NAME.csv.gz for each set, suite.json with each set's step and label delay, and peers.csv.
"""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.protocol import AllRows
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.replay.batches import replay
from driftchain.service.replay.label_delay import delay_labels
from driftchain.streams.batch import Batch, batch_of, concatenated
from driftchain.streams.files.event_file import EventFile

BATCH_RECORDS = 4096
UNLISTED = {"step": "250", "label_delay": "1"}


@dataclass
class DataSet:
    name: str
    step: str
    label_delay: str
    batch: Batch

    @classmethod
    def load(cls, folder: Path, name, settings_of=None):
        settings = json.loads((folder / "suite.json").read_text()).get(settings_of or name, UNLISTED)
        return cls(name, **settings, batch=concatenated(list(EventFile(folder / f"{name}.csv.gz"))))

    @cached_property
    def events(self):
        return list(self.batch)

    def records(self, events=None):
        """Events without their labels, and each label as a message at the moment it becomes known."""
        batch = self.batch if events is None else batch_of(events)
        return concatenated(list(delay_labels([batch], self.label_delay, EngineConfig())))

    def outputs(self, records, **settings):
        return (output for _, output in replay(Engine(EngineConfig(step=self.step, **settings)), in_parts(records)))

    def score(self, records, card=None, **settings):
        return scorecard(self.outputs(records, **settings), card)

    def by_stream(self):
        streams = {}
        for event in self.events:
            streams.setdefault(event.stream, []).append(event)
        return streams


def in_parts(records):
    return (records[start : start + BATCH_RECORDS] for start in range(0, len(records), BATCH_RECORDS))


def scorecard(outputs, card=None):
    card = card or AllRows()
    for output in outputs:
        for scored in output.scored:
            card.add(scored.probabilities, scored.labels)
    return card


def set_names(folder: Path):
    return list(json.loads((folder / "suite.json").read_text()))


def best_peers(folder: Path, name):
    """The best (accuracy, peer) and the best (log loss, peer) on a set."""
    with (folder / "peers.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["set"] == name]
    return (
        max((float(row["accuracy"]), row["peer"]) for row in rows),
        min((float(row["log_loss"]), row["peer"]) for row in rows),
    )


def print_row(*cells, head=False):
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * head, flush=True)
