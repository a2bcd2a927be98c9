"""What grows, and where it stops: a long soak, and memory and restore time by number of streams.

python -m benchmarks.kafka.limits soak [--events 10000000]
python -m benchmarks.kafka.limits streams [--streams 1000 10000]

Events have 20 numbers and a category, and the model has its default settings.
"""

import argparse
import json
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tests.harness.deployment import Deployment, Process, local_broker
from tests.harness.real_parts import wait_for

COLUMNS = [f"x{number}" for number in range(20)]
PER_RECORD = 100
CHUNK = 100_000
# Levelled off: the last third's peak is within this of the middle third's.
TOLERANCE = 1.15


def generate(first: int, streams: np.ndarray, labelled: float, late: float) -> Iterator[bytes]:
    """One event for each entry of `streams`. A share has its label with it, a share gets it later, the rest never."""
    random = np.random.default_rng(first)
    cells = random.normal(size=(len(streams), len(COLUMNS))).round(3)
    tilt = np.sin(first / 1e6 + streams % 7)
    labels = cells[:, 0] + tilt * cells[:, 1] + cells[:, 2] * cells[:, 3] + random.normal(size=len(streams)) / 2 > 0
    fates, rows = (
        random.random(len(streams)).tolist(),
        zip(streams.tolist(), cells.tolist(), labels.tolist(), strict=True),
    )
    events, messages = [], []
    for number, (stream, row, label) in enumerate(rows, first):
        fate = fates[number - first]
        features = dict(zip(COLUMNS, row, strict=True), kind=f"k{(number // 1000 + stream) % 5000}")
        event = {"id": number, "stream": f"s{stream}", "time": 1.8e9 + number / 10, "features": features}
        events.append(event | {"label": label} if fate < labelled else event)
        if labelled <= fate < labelled + late:
            messages.append({"id": number, "label": label})
        if len(events) == PER_RECORD:
            yield msgspec.json.encode(events)
            events = []
            if len(messages) >= 10 * PER_RECORD:
                yield msgspec.json.encode(messages)
                messages = []
    yield msgspec.json.encode(events + messages)


def peak_megabytes(replica: Process) -> int:
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{replica.family()[1].pid}/status").read_text())[1])
        * 1024
        // 10**6
    )


def soak(address: str, events: int) -> bool:
    """About 500 streams are live at a time, a new one comes every 50 events, and half the labels never come."""
    readings = []
    with Deployment(address) as deployment:
        replica, state_topic = deployment.serve(), deployment.settings.kafka.topic("m", "state")
        for first in range(0, events, CHUNK):
            streams = np.arange(first, first + CHUNK) // 50 + np.random.default_rng(first).integers(500, size=CHUNK)
            deployment.send(generate(first, streams, labelled=0.25, late=0.25))
            deployment.await_answers(seconds=600)
            readings.append({
                "memory_mb": round(replica.metric("process_resident_memory_bytes") / 1e6),
                "snapshot_mb": round(replica.metric("driftchain_snapshot_bytes") / 1e6, 1),
                "state_topic_mb": round(wait_for(lambda: _size(deployment, state_topic), "the state topic") / 1e6, 1),
                "metric_series": len(replica.samples()),
            })  # fmt: skip
            print(first + CHUNK, readings[-1], file=sys.stderr, flush=True)
        assert replica.metric("driftchain_events_total") == len(readings) * CHUNK
        assert not replica.metric("driftchain_errors_total") and not replica.metric("driftchain_rejects_total")
        names = ("events", "labels_learned", "streams_retired", "events_sampled_out", "snapshots")
        totals = {name: replica.metric(f"driftchain_{name}_total") for name in names}
        totals["peak_memory_mb"] = peak_megabytes(replica)
    thirds = np.array_split(readings, 3)
    peaks = {name: [max(reading[name] for reading in third) for third in thirds] for name in readings[0]}
    growing = [name for name, (_, middle, last) in peaks.items() if last > TOLERANCE * middle]
    print(json.dumps({**totals, "peak_in_each_third": peaks, "still_growing": growing}))
    return not growing


def _size(deployment: Deployment, topic: str) -> int:
    return sum(len(record.value) for record in deployment.records(topic))


def by_streams(address: str, streams: int) -> dict[str, Any]:
    """Each stream gets 100 labelled events, and then 100,000 events wait for a label."""
    with Deployment(address) as deployment:
        replica, labelled = deployment.serve(), 100 * streams
        for first in range(0, labelled + CHUNK, CHUNK):
            owners = np.random.default_rng(first).integers(streams, size=CHUNK)
            deployment.send(generate(first, owners, labelled=float(first < labelled), late=0))
        deployment.await_answers(seconds=1800)
        assert replica.metric("driftchain_streams") == streams
        result = {"streams": streams, "snapshot_mb": round(replica.metric("driftchain_snapshot_bytes") / 1e6, 1)}
        peaks = [peak_megabytes(replica)]
        for how in signal.SIGKILL, signal.SIGTERM:
            replica.stop(how)
            replica = deployment.serve()
            result[f"restore_seconds_after_{how.name}"] = replica.await_log("serving")["restore_seconds"]
            peaks.append(peak_megabytes(replica))
    return result | {"peak_memory_mb": max(peaks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("soak", "streams"))
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--streams", type=int, nargs="+", default=[1000, 10_000])
    options = parser.parse_args()
    if options.events < 3 * CHUNK:
        parser.error(f"a soak compares its thirds, so it needs {3 * CHUNK:,} events")
    with local_broker() as broker:
        if options.what == "soak":
            sys.exit(not soak(broker.address, options.events))
        for streams in options.streams:
            print(json.dumps(by_streams(broker.address, streams)), flush=True)


if __name__ == "__main__":
    main()
