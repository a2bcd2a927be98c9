"""CPU time to decode records, encode predictions and read files, beside the usual way to do each in Python.

python -m benchmarks.reading DATA_FOLDER
"""

import argparse
import csv
import gc
import gzip
import json
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pydantic

from driftchain.streams.batch import concatenated
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import Predictions
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.intake import MAX_EVENTS, Intake
from driftchain.streams.messages import event_record, prediction_messages
from driftchain.streams.records import Record


class PydanticEvent(pydantic.BaseModel):
    id: str | int
    stream: str
    time: datetime | None = None
    features: dict[str, float | str | None]
    label: int | str | None = None


class FlatPydanticEvent(pydantic.BaseModel, extra="allow"):
    id: str | int
    stream: str
    time: datetime | None = None
    label: int | str | None = None


def dict_reader(path):
    with gzip.open(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            for name, text in row.items():
                try:  # noqa: SIM105
                    row[name] = float(text) if text else None
                except ValueError:
                    pass
            yield row


def json_predictions(events, predictions):
    for event, row, step in zip(events, predictions.probabilities.tolist(), predictions.steps.tolist(), strict=True):
        moment = event.time and datetime.fromtimestamp(event.time, UTC).isoformat()
        answer = {"prediction": row.index(max(row)), "probabilities": dict(enumerate(row)), "step": step}
        yield json.dumps({"id": event.id, "stream": event.stream, "time": moment, **answer}).encode()


def comparisons(path):
    """(work, the peer, ours, theirs), the last two as functions that return something to iterate over."""
    events = list(batch := concatenated(list(EventFile(path))))
    count, chance = len(events), np.random.default_rng(0).random(len(events))
    predictions = Predictions(
        np.arange(count), np.column_stack([chance, 1 - chance]), np.zeros(count, np.int64), [0, 1]
    )

    def decoding(work, shape, peer):
        values, decoders = [event_record(event, shape)[1] for event in events], {"t": Decoder("t", TopicConfig())}
        records = [Record("t", 0, 0, 0, None, value) for value in values]

        def ours():
            start = 0
            while start < len(records):
                yield (intake := Intake(records[start : start + MAX_EVENTS], decoders))
                start += len(intake.records)

        return work, "pydantic", ours, lambda: map(peer.model_validate_json, values)

    return count, [
        decoding("decode, with features", TopicConfig(), PydanticEvent),
        decoding("decode, flat", TopicConfig(features=""), FlatPydanticEvent),
        (
            "encode a prediction",
            "json",
            lambda: prediction_messages(batch, predictions),
            lambda: json_predictions(events, predictions),
        ),
        ("read a CSV row", "csv.DictReader", lambda: EventFile(path), lambda: dict_reader(path)),
    ]


def seconds(work):
    started = time.process_time()
    deque(work(), maxlen=0)
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["weather_aus", "spam"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    gc.set_threshold(100_000, 20, 20)  # as the command line does
    print("| set | work | µs an event | peer | its µs | ratio |\n|---|---|---|---|---|---|")
    for name in options.sets:
        count, rows = comparisons(options.data / f"{name}.csv.gz")
        for work, peer, *both in rows:
            ours, theirs = np.min([list(map(seconds, both)) for _ in range(options.repeats)], axis=0) / count * 1e6
            print(f"| {name} | {work} | {ours:.1f} | {peer} | {theirs:.1f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main()
