"""Millions of events that wait for their labels, Kafka to Kafka: speed, latency, memory, bytes and restores.

python -m benchmarks.kafka.waiting [--events 30000000]

Events have 20 numbers and a category, and go 100 to a record. The model has its default settings. The same mix of
events and labels is timed with few events waiting and with all of them, whose labels then come oldest first or
in random order. It needs about 1.5 GB of disk for each million events.
"""

import argparse
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks.kafka.limits import peak_megabytes
from driftchain.streams.kafka.reader import Reader
from tests.harness.deployment import Deployment, Process, local_broker
from tests.harness.real_parts import wait_for

COLUMNS, PER_RECORD, STREAMS = 20, 100, 50
PATTERNS = 100_003  # distinct rows of cells, which are encoded once
WARM_UP, TIMED, ROUNDS, CHUNK = 200_000, 250_000, 3, 2_000_000
PACED_SECONDS, PACED_RATE = 25, 8000  # what docs/measurements/speed.md says to allow for a core
FEWEST_EVENTS = 2 * (ROUNDS * TIMED + PACED_SECONDS * PACED_RATE)

Waiting = Iterator[np.ndarray] | None  # the numbers of the events to label, for each record


class Events:
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        cells = random.normal(size=(PATTERNS, COLUMNS)).round(3)
        self._labels = (cells[:, 0] + cells[:, 2] * cells[:, 3] + random.normal(size=PATTERNS) / 2 > 0).astype(int)
        rows = (
            {f"x{n}": cell for n, cell in enumerate(row)} | {"kind": f"k{n % 7}"}
            for n, row in enumerate(cells.tolist())
        )
        self._features, self.count, self.labelled = list(map(msgspec.json.encode, rows)), 0, 0

    def events(self, count: int) -> Iterator[bytes]:
        """Fifty a second."""
        for _ in range(count // PER_RECORD):
            numbers, self.count = range(self.count, self.count + PER_RECORD), self.count + PER_RECORD
            shape = b'{"id":%d,"stream":"s%d","time":%d,"features":%b}'
            own = (shape % (n, n % STREAMS, 1_800_000_000_000 + 20 * n, self._features[n % PATTERNS]) for n in numbers)
            yield b"[%b]" % b",".join(own)

    def labels(self, numbers: np.ndarray) -> bytes:
        self.labelled += len(numbers)
        pairs = zip(numbers.tolist(), self._labels[numbers % PATTERNS].tolist(), strict=True)
        return b"[%b]" % b",".join(b'{"id":%d,"label":%d}' % pair for pair in pairs)

    def mixed(self, count: int, waiting: Waiting) -> Iterator[bytes]:
        """As many labels as events: for those that wait, or else for the events just before."""
        for record in self.events(count):
            yield record
            yield self.labels(next(waiting) if waiting else np.arange(self.count - PER_RECORD, self.count))


class Model:
    """A replica with its own input."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.replica, self.events = deployment, deployment.serve(), Events()
        deployment.send(self.events.mixed(WARM_UP, None))
        deployment.await_answers()

    def backlog(self, waiting: Waiting) -> tuple[float, float]:
        """Events a second, and the bytes read from the disk for each. The replica is frozen while they are sent."""
        self.replica.signal_all(signal.SIGSTOP)
        self.deployment.send(self.events.mixed(TIMED, waiting))
        self.replica.signal_all(signal.SIGCONT)
        started, before = time.perf_counter(), disk_reads(self.replica)
        self.deployment.await_answers(seconds=3600)
        return TIMED / (time.perf_counter() - started), (disk_reads(self.replica) - before) / TIMED

    def paced(self, waiting: Waiting) -> dict[str, int]:
        found = latencies(self.deployment, self.events.mixed(PACED_RATE * PACED_SECONDS, waiting), PACED_RATE)
        self.deployment.await_answers()
        return found | {"snapshot_bytes": round(self.replica.metric("driftchain_snapshot_bytes"))}


def latencies(deployment: Deployment, records: Iterator[bytes], rate: float) -> dict[str, int]:
    """From just before each record is sent until its answers can be read, by a reader of committed records."""
    [output] = deployment.partitions(deployment.settings.kafka.topic("m", "predictions"))
    reader = Reader(deployment.settings.kafka, deployment.cluster.offsets([output], "end"), wait_ms=5)
    sent, seen, started = list[float](), list[float](), time.perf_counter()

    def paced() -> Iterator[bytes]:
        for number, record in enumerate(records):
            if number % 2 == 0:
                time.sleep(max(started + len(sent) * PER_RECORD / rate - time.perf_counter(), 0))
                sent.append(time.perf_counter())
            yield record

    with closing(reader), ThreadPoolExecutor(1) as pool:
        sending = pool.submit(deployment.send, paced())
        while not sending.done() or len(seen) < len(sent):
            seen += [time.perf_counter() for _ in reader.poll(0.05).get(output, [])]
        sending.result()
    return {f"p{share}_ms": round(1000 * np.percentile(np.subtract(seen, sent), share)) for share in (50, 99, 100)}


def beside(usual: Model, full: Model, waiting: Waiting) -> dict[str, Any]:
    """The two take turns, since a machine's speed wanders."""
    rounds = np.array([(usual.backlog(None)[0], *full.backlog(waiting)) for _ in range(ROUNDS)])
    usual_rate, rate, read = np.median(rounds, axis=0).round().tolist()
    shares = (rounds[:, 1] / rounds[:, 0]).round(2).tolist()
    figures = {"events_a_second": rate, "with_none_waiting": usual_rate, "shares": shares}
    return figures | {"disk_bytes_read_for_each": read, **full.paced(waiting)}


def disk_reads(replica: Process) -> int:
    return int(re.search(r"\nread_bytes: (\d+)", Path(f"/proc/{replica.family()[1].pid}/io").read_text())[1])


def bytes_under(folder: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in folder.rglob(pattern))


def run(count: int) -> dict[str, Any]:
    # A frozen replica must keep its model.
    with local_broker() as broker, ExitStack() as stack:
        usual, full = (Model(stack.enter_context(Deployment(broker.address, session_timeout="120s"))) for _ in range(2))
        deployment, replica, events, result = full.deployment, full.replica, full.events, dict[str, Any]()

        first, started, source = events.count, time.perf_counter(), deployment.partitions(deployment.input())[0]
        while events.count < first + count:
            deployment.send(events.events(min(CHUNK, first + count - events.count)))
            wait_for(lambda: deployment.lag() < CHUNK / PER_RECORD / 4, "the backlog", 3600, every=0.5)
            done = deployment.cluster.group_offsets(deployment.settings.kafka.model_id("m"))[source]
            deployment.cluster.delete_before(source, done)
            print(events.count - first, peak_megabytes(replica), "MB", file=sys.stderr, flush=True)
        deployment.await_answers(seconds=3600)
        result["filling_events_a_second"] = round(count / (time.perf_counter() - started))
        assert replica.metric("driftchain_waiting_events") == count
        result["bytes_for_each_event"] = {
            "pages": round(bytes_under(deployment.scratch, "*.page") / count),
            "ledger": round(unnamed_bytes(replica, deployment.scratch) / count),
            "broker": round(bytes_under(broker.folder, f"{deployment.prefix}*.waiting-0/*.log") / count),
        }

        numbers, result["none_waiting"] = np.arange(first, first + count), usual.paced(None)
        for order in "oldest_first", "random_order":
            numbers, before = (
                np.random.default_rng(1).permutation(numbers) if order == "random_order" else numbers,
                events.labelled,
            )
            result[order] = beside(usual, full, iter(numbers.reshape(-1, PER_RECORD)))
            numbers = np.sort(numbers[events.labelled - before :])
            print(result, file=sys.stderr, flush=True)

        peaks, result["restore_seconds"] = [peak_megabytes(replica)], {}
        for disk in "kept", "empty":
            assert not replica.metric("driftchain_errors_total") and replica.stop() == 0
            if disk == "empty":
                shutil.rmtree(deployment.scratch)
            replica = deployment.serve()
            wait_for(lambda replica=replica: replica.logged("serving"), "a restore", 3600)
            result["restore_seconds"][disk] = replica.logged("serving")[0]["restore_seconds"]
            peaks.append(peak_megabytes(replica))
        print(result, peaks, file=sys.stderr, flush=True)

        before, started = events.labelled, time.perf_counter()
        last = np.append(numbers, np.arange(first + count, events.count)).reshape(-1, PER_RECORD)
        deployment.send(map(events.labels, last))
        deployment.await_answers(seconds=7200)
        result["last_labels"] = {
            "sent": events.labelled - before,
            "a_second": round((events.labelled - before) / (time.perf_counter() - started)),
        }
        assert replica.metric("driftchain_labels_learned_total") == events.labelled - before
        assert replica.metric("driftchain_waiting_events") == events.count - events.labelled == 0
        result["peak_memory_mb"] = max(*peaks, peak_megabytes(replica))
    return result


def unnamed_bytes(replica: Process, folder: Path) -> int:
    """Of the files that it has mapped there."""
    files = [fd for fd in Path(f"/proc/{replica.family()[1].pid}/fd").iterdir() if fd.exists() and fd.is_file()]
    return sum({fd.stat().st_ino: fd.stat().st_size for fd in files if fd.readlink().is_relative_to(folder)}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=30_000_000)
    options = parser.parse_args()
    if options.events < FEWEST_EVENTS or options.events % PER_RECORD:
        parser.error(f"--events must be a multiple of {PER_RECORD}, and at least {FEWEST_EVENTS:,}")
    print(json.dumps(run(options.events), indent=1))


if __name__ == "__main__":
    main()
