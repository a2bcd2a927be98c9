"""One model on several shards, Kafka to Kafka: speed, processor time for each event, and the quality of its answers.

python -m benchmarks.kafka.shards DATA_FOLDER [--only speed quality] [--copies 24] [--pairs N]

One replica runs all the shards, and shares the machine with the broker. For the speed, weather_aus is sent many times
over, each copy later in time, with its streams dealt evenly to eight partitions. Either each event has its label,
or that comes a day later in a message of its own, keyed by id, so that it mostly lands on another shard.
"""

import argparse
import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace
from sklearn.metrics import average_precision_score, log_loss

from benchmarks.kafka.speed import paced
from benchmarks.rare import handbook_test_set
from benchmarks.suite import DataSet, print_row
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import LABEL
from driftchain.streams.kafka.producer import partition_for, write_all
from driftchain.streams.messages import event_record
from tests.harness.deployment import Deployment, Process, local_broker
from tests.harness.real_parts import wait_for

PARTS, PARTITIONS = ("speed", "quality"), 8
# Labels, step, shards and rounds. A model that is busy enough to need shards closes its steps at 2,048 labels.
RUNS = ("with", 2048, (1, 2, 4, 8), 3), ("later", 2048, (1, 2, 8), 1)
PLAIN = TopicConfig.model_validate({})
Sent = list[tuple[bytes, bytes]]  # keys and values


@contextlib.contextmanager
def serving(address: str, shards: int, **model: object) -> Iterator[tuple[Deployment, Process]]:
    with Deployment(address, {"m": {"shards": shards, **model}}) as deployment:
        yield deployment, deployment.serve()


def key_for(partition: int) -> bytes:
    return next(key for number in itertools.count() if partition_for(key := b"%d" % number, PARTITIONS) == partition)


def messages(data: DataSet, is_delayed: bool, copies: int = 1) -> Iterator[tuple[bytes, bytes]]:
    span, records = np.ptp(data.batch.times) + 86_400, list(data.records() if is_delayed else data.batch)
    names = sorted(data.batch.streams.values)
    keys = {name: key_for(place % PARTITIONS) for place, name in enumerate(names)}
    for copy in range(copies):
        for record in records:
            own = replace(record, id=f"{copy}-{record.id}", time=record.time and record.time + copy * span)
            yield own.id.encode() if own.kind == LABEL else keys[own.stream], event_record(own, PLAIN)[1]


def await_labels(deployment: Deployment, replica: Process, count: int) -> None:
    deployment.await_answers(seconds=600)
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: replica.metric("driftchain_labels_learned_total") == count, seconds=20, every=0.5)
    about_labels = {each.name: each.value for each in replica.samples() if "labels" in each.name}
    assert about_labels["driftchain_labels_learned_total"] == count, about_labels


def timed(address: str, topic: str, step: str | int, events: int, shards: int) -> tuple[float, float, float]:
    """Events a second, and the replica's microseconds of processor time for each: in all, and past the first third."""
    with serving(address, shards, topics=[topic], step=step) as (deployment, replica):
        replica.await_log("serving", shards)
        family, readings = replica.family(), []

        def is_done() -> bool:
            readings.append((time.perf_counter(), sum(sum(each.cpu_times()[:2]) for each in family), deployment.lag()))
            return not readings[-1][-1]

        wait_for(is_done, "the backlog", 600, every=0.3)
        times, used, lags = np.transpose(readings)
        done = events * (1 - lags / sum(deployment.cluster.offsets(deployment.partitions(topic), "end").values()))
        steady = (done > events / 3) & (lags > 0)
        await_labels(deployment, replica, events)
        assert not replica.metric("driftchain_errors_total")
        count, slope = events - done[0], np.polyfit(done[steady], used[steady], 1)[0]
        return count / np.ptp(times), 1e6 * np.ptp(used) / count, 1e6 * slope


def speed(home: Deployment, folder: Path, copies: int, runs: tuple) -> None:
    data, address = DataSet.load(folder, "weather_aus"), home.settings.kafka.bootstrap_servers
    heads = "labels", "step", "shards", "events a second", "to one shard's", "µs an event", "to one shard's"
    print_row(*heads, "µs past the first third", "to one shard's", head=True)
    for name, *_ in runs:
        home.cluster.create_topic(home.input(name), PARTITIONS)
        write_all(home.settings.kafka, home.partitions(home.input(name)), messages(data, name == "later", copies))
    for name, step, counts, rounds in runs:
        run = partial(timed, address, home.input(name), step, copies * len(data.batch))
        turns = np.array([list(map(run, counts)) for _ in range(rounds)])
        figures = zip(counts, np.median(turns, 0), np.median(turns / turns[:, :1], 0), strict=True)
        for shards, (rate, whole, steady), (gain, *costs) in figures:
            cells = f"{whole:.1f}", f"{costs[0]:.2f}", f"{steady:.1f}", f"{costs[1]:.2f}"
            print_row(name, step, shards, f"{rate:,.0f}", f"{gain:.2f}", *cells)


def chances(address: str, shards: int, sent: Sent, rate: float, data: DataSet) -> np.ndarray:
    """Of the class 1, in the order of the data's rows. The input flows at this rate."""
    with serving(address, shards, step=data.step) as (deployment, replica):
        deployment.cluster.create_topic(deployment.input(), PARTITIONS)
        replica.await_log("serving", shards)
        write_all(deployment.settings.kafka, deployment.partitions(deployment.input()), paced(sent, rate))
        await_labels(deployment, replica, len(data.batch))
        answers = {
            answer["id"]: answer["probabilities"].get("1", 0.5 * (not answer["probabilities"]))
            for answer in deployment.read()
        }
    return np.array([answers[f"0-{id}"] for id in data.batch.ids])


def compare(address: str, data: DataSet, keys: str, sent: Sent, rate: float, figure: str, score: Callable) -> None:
    one, four = (score(chances(address, shards, sent, rate, data)) for shards in (1, 4))
    print_row(data.name, keys, figure, f"{one:.4f}", f"{four:.4f}", f"{four / one - 1:+.1%}")


def weather(address: str, folder: Path) -> None:
    data = DataSet.load(folder, "weather_aus")
    labels, sent = data.batch.labels.tolist(), list(messages(data, True))
    sent = [(key if b"features" not in value else json.loads(value)["stream"].encode(), value) for key, value in sent]
    by_stream = [(json.loads(value)["stream"].encode(), value) for _, value in sent]
    for keys, own in ("stream", by_stream), ("stream; labels by id", sent):
        compare(address, data, keys, own, 4000, "log loss", lambda found: log_loss(labels, found.clip(1e-3, 1 - 1e-3)))


def fraud(address: str, folder: Path) -> None:
    data, customers = DataSet.load(folder, "fraud_handbook"), pd.read_csv(folder / "fraud_handbook.csv.gz").customer
    data.step, data.label_delay, rows = "1h", "7d", handbook_test_set(folder)
    keys = {f"0-{id}": customer.encode() for id, customer in zip(data.batch.ids, customers, strict=True)}
    # Or the key would be taken for the stream.
    records = ({"stream": "default"} | json.loads(value) for _, value in messages(data, True))
    sent = [(keys[record["id"]], json.dumps(record).encode()) for record in records]
    score = partial(average_precision_score, np.array(data.batch.labels.tolist())[rows])
    compare(address, data, "customer", sent, 30_000, "average precision", lambda found: score(found[rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--copies", type=int, default=24)
    parser.add_argument("--pairs", type=int, help="time only one shard and two, in so many rounds")
    options = parser.parse_args()
    with local_broker() as broker, Deployment(broker.address) as home:
        if "speed" in options.only:
            speed(
                home, options.data, options.copies, (("with", 2048, (1, 2), options.pairs),) if options.pairs else RUNS
            )
        if "quality" in options.only:
            print_row("set", "keys", "figure", "1 shard", "4 shards", "change", head=True)
            weather(broker.address, options.data)
            fraud(broker.address, options.data)


if __name__ == "__main__":
    main()
