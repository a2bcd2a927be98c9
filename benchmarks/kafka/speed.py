"""Kafka to Kafka, exactly once: throughput beside Quix Streams and our own engine, latency, idle cost, two replicas.

python -m benchmarks.kafka.speed DATA_FOLDER [--only quix forests arrays formats latency idle replicas] [--step 7d]

The input is weather_aus_full, each event with its label. Whatever is measured is pinned to one core, and the broker
and this script to the others. A rate runs from the first commit seen to the last, which leaves out starting up.
"""

import argparse
import contextlib
import gc
import json
import os
import secrets
import subprocess
import time
import venv
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
from threadpoolctl import threadpool_limits

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.model import ROUND
from driftchain.streams.batch import concatenated
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.kafka.producer import Transactions
from driftchain.streams.kafka.reader import Reader
from driftchain.streams.records import Partition
from scripts.broker import cache_folder
from tests.harness.deployment import Deployment, local_broker
from tests.harness.real_parts import wait_for
from tests.harness.registry import local_registry, serialized

PARTS = ("quix", "forests", "arrays", "formats", "latency", "idle", "replicas")
HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))
MEASURED, OTHERS = {CORES[0]}, set(CORES[1:] or CORES)
LONGEST_RUN_SECONDS = 20
PER_RECORD = 100
ROUNDS = 3
AS_WRITTEN = pyarrow.csv.ConvertOptions(column_types={"time": "string"}, strings_can_be_null=True)


@contextlib.contextmanager
def pinned(cores: set[int]) -> Iterator[None]:
    """Holds for this thread and for whatever it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def quix_python() -> Path:
    folder = cache_folder() / "quix"
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin" / "pip", "install", "-qq", "-r", HERE / "quix-requirements.txt"], check=True)
    return folder / "bin" / "python"


def commit_rate(committed: Callable[[], int], total: int) -> float:
    """Records a second. The last commit is left out, since a peer may sit out its commit interval before it."""
    done = wait_for(committed, "a first commit", 300, every=0.02)
    seen = [(time.perf_counter(), done)]
    while done < total and (seen[-1][0] - seen[0][0] < LONGEST_RUN_SECONDS):
        done = wait_for(lambda before=done: (now := committed()) > before and now, "another commit", every=0.02)
        if done < total:
            seen.append((time.perf_counter(), done))
    assert len(seen) > 1, "the input is too short to time"
    return (seen[-1][1] - seen[0][1]) / (seen[-1][0] - seen[0][0])


class Bench:
    def __init__(self, home: Deployment, file: Path, step: str) -> None:
        self._home, self._address, self._step = home, home.settings.kafka.bootstrap_servers, step
        self._file = file
        home.run("send", file, "--topic", home.input("single"))
        self.values = [record.value for record in home.records(home.input("single"))]
        starts = range(0, len(self.values), PER_RECORD)
        home.send((b"[%b]" % b",".join(self.values[start : start + PER_RECORD]) for start in starts), "arrays")

    def _deployment(self, *names: str, **model: object) -> Deployment:
        return Deployment(self._address, {name: {"step": self._step, **model} for name in names})

    def _committed(self, *groups: str) -> Callable[[], int]:
        return lambda: sum(sum(self._home.cluster.group_offsets(group).values()) for group in groups)

    def ours(self, per_record: int = 1, **model: object) -> float:
        topic = self._home.input("single" if per_record == 1 else "arrays")
        with self._deployment("m", topics=[topic], **model) as deployment:
            with pinned(MEASURED):
                deployment.serve()
            return per_record * commit_rate(self._committed(f"{deployment.prefix}.m"), len(self.values) // per_record)

    def formats(self) -> dict[str, list[int]]:
        """The same flat rows in each format, by turns."""
        rows = pyarrow.csv.read_csv(self._file, convert_options=AS_WRITTEN).to_pylist()
        rates: dict[str, list[int]] = {"json": [], "avro": [], "protobuf": []}
        with local_registry() as registry:
            self._home.send(({name: each for name, each in row.items() if each is not None} for row in rows), "json")
            for kind in "avro", "protobuf":
                self._home.send(serialized(registry, self._home.input(kind), kind, rows), kind)
            for kind in [*rates] * ROUNDS:
                model = {"step": self._step, "topics": [self._home.input(kind)]}
                with Deployment(self._address, {"m": model}, schema_registry=registry) as deployment:
                    with pinned(MEASURED):
                        replica = deployment.serve()
                    rates[kind].append(round(commit_rate(self._committed(f"{deployment.prefix}.m"), len(rows))))
                    assert replica.metric("driftchain_labels_learned_total") > 0.9 * len(rows)
        return rates

    def quix(self, learner: str) -> float:
        group = f"{self._home.prefix}-{learner}-{secrets.token_hex(2)}"
        arguments = [self._address, self._home.input("single"), group, learner, self._home.folder]
        command = [quix_python(), "-P", "-Wignore", HERE / "quix_peer.py", *arguments]
        with pinned(MEASURED):
            peer = subprocess.Popen(command)

        def committed() -> int:
            assert peer.poll() is None, "the peer failed"
            return self._committed(group)()

        try:
            return commit_rate(committed, len(self.values))
        finally:
            peer.kill()
            peer.wait()

    def engine(self) -> float:
        events, engine = concatenated(list(EventFile(self._file))), Engine(EngineConfig(step=self._step))
        gc.freeze()
        with pinned(MEASURED), threadpool_limits(1):
            engine.process(events[: 2 * ROUND])
            started = time.perf_counter()
            for start in range(2 * ROUND, len(events), ROUND):
                engine.process(events[start : start + ROUND])
            return (len(events) - 2 * ROUND) / (time.perf_counter() - started)

    def latency(self, rate: float) -> dict[str, float]:
        """From a record's timestamp at its producer until a read_committed consumer holds its prediction."""
        values, skipped = self.values[: int(rate * LONGEST_RUN_SECONDS)], int(rate)
        with self._deployment("m") as deployment, ThreadPoolExecutor() as pool:
            deployment.cluster.create_topic(deployment.input(), 1)
            with pinned(MEASURED):
                replica = deployment.serve()
            replica.await_log("serving")
            output = Partition(deployment.settings.kafka.topic("m", "predictions"), 0)
            received: list[float] = []
            with contextlib.closing(Reader(deployment.settings.kafka, {output: 0})) as reader:
                sending = pool.submit(deployment.send, paced(values, rate))
                while len(received) < len(values):
                    count = len(reader.poll(60).get(output, []))
                    assert count, sending.exception()
                    received += [time.time()] * count
            sent = np.array([record.timestamp for record in deployment.records(deployment.input())])
            delays = (1000 * np.array(received) - sent)[skipped:]
            return {
                "events_a_second": round(1000 * len(sent) / (sent[-1] - sent[0])),
                **{f"p{share}_ms": round(np.percentile(delays, share)) for share in (50, 99, 100)},
                "steps_closed": replica.metric("driftchain_steps_total"),
                "snapshots": replica.metric("driftchain_snapshots_total"),
            }

    def idle_share(self, seconds: float = 20) -> float:
        with self._deployment("m") as deployment:
            deployment.send(self.values[:5000])
            replica = deployment.serve()
            deployment.await_answers()
            time.sleep(2)
            before = replica.metric("process_cpu_seconds_total")
            time.sleep(seconds)
            return (replica.metric("process_cpu_seconds_total") - before) / seconds

    def two_models(self, replicas: int) -> float:
        with self._deployment("a", "b") as deployment:
            inputs = [Partition(deployment.input(name), 0) for name in "ab"]
            for partition in inputs:
                deployment.cluster.create_topic(partition.topic, 1)
            for number in range(replicas):
                with pinned({CORES[number % len(CORES)]}):
                    deployment.serve()
            wait_for(lambda: all(len(p.running()) == 2 // replicas for p in deployment.processes), "even shares")
            # One transaction makes all the input visible at once.
            with contextlib.closing(Transactions(deployment.settings.kafka, deployment.prefix)) as loader:
                loader.commit({partition: [(None, value) for value in self.values] for partition in inputs}, None, {})
            return commit_rate(self._committed(*(f"{deployment.prefix}.{name}" for name in "ab")), 2 * len(self.values))


def paced(values: Sequence[bytes], rate: float) -> Iterator[bytes]:
    started, burst = time.perf_counter(), max(1, int(rate / 200))
    for start in range(0, len(values), burst):
        time.sleep(max(0.0, started + start / rate - time.perf_counter()))
        yield from values[start : start + burst]


def measure(bench: Bench, parts: Sequence[str]) -> Iterator[tuple[str, Any]]:
    peak = bench.ours()
    yield "ours, events/s", round(peak)
    if "quix" in parts:
        # In turns, so that both see the same moods of the machine.
        ours, theirs = np.array([(bench.ours(), bench.quix("logistic")) for _ in range(ROUNDS)]).T
        yield "ours and Quix logistic in turns, events/s", [ours.round().tolist(), theirs.round().tolist()]
        yield "ours / Quix logistic, the median (target 3.5)", round(float(np.median(ours / theirs)), 2)
    if "forests" in parts:
        yield "ours linear, events/s", round(bench.ours(features="linear"))
        for learner in "nominal-forest", "one-hot-forest":
            yield f"Quix {learner}, events/s", round(rate := bench.quix(learner))
            yield f"ours / Quix {learner}", round(peak / rate, 2)
    if "arrays" in parts:
        arrays, engine = bench.ours(PER_RECORD), bench.engine()
        yield f"ours with {PER_RECORD} events a record, events/s", round(arrays)
        yield "our engine with no I/O, events/s", round(engine)
        yield f"{PER_RECORD} events a record / engine (target 0.7)", round(arrays / engine, 2)
    if "formats" in parts:
        yield "by format in turns, events/s", (rates := bench.formats())
        for kind in "avro", "protobuf":
            yield f"{kind} / JSON, the median (target 0.7)", round(np.median(np.divide(rates[kind], rates["json"])), 2)
    if "latency" in parts:
        for share in 4, 2:
            yield f"latency at 1/{share} of our rate (target p99 250 ms)", bench.latency(peak / share)
    if "idle" in parts:
        yield "idle, % of a core (target 2)", round(100 * bench.idle_share(), 2)
    if "replicas" in parts:
        one, two = bench.two_models(1), bench.two_models(2)
        yield "two models on one replica, events/s", round(one)
        yield "two models on two replicas, events/s", round(two)
        yield "two replicas / one", round(two / one, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--step", default=EngineConfig().step, help="the service's default; the suite's for this data is 7d"
    )
    options = parser.parse_args()
    with pinned(OTHERS), local_broker() as broker, Deployment(broker.address) as home:
        bench = Bench(home, options.data / "weather_aus_full.csv.gz", options.step)
        for name, figure in measure(bench, options.only):
            print(f"{name}: {json.dumps(figure)}", flush=True)


if __name__ == "__main__":
    main()
