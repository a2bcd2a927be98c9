"""How soon a follower takes over a model that has millions of events waiting, and whether it fails a request meanwhile.

python -m benchmarks.kafka.takeover [--events 10000000] [--rounds 2]

Two replicas have the default settings and the API. A pause is the longest gap between two answers that a reader of
committed records sees, while events and labels flow at 2,000 a second. It needs about 2.5 GB of disk a million events.
"""

import argparse
import contextlib
import http.client
import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.kafka.waiting import CHUNK, PER_RECORD, WARM_UP, Events
from driftchain.streams.kafka.reader import Reader
from tests.harness.deployment import Deployment, Process, local_broker
from tests.harness.real_parts import wait_for

FLOW_SECONDS = 0.05  # between two records of a hundred
PROBE = json.dumps({"instances": [{"stream": "s1", "features": {"x0": 0.5, "kind": "k1"}}]})


def answer_times(deployment: Deployment, done: threading.Event) -> list[float]:
    [output] = deployment.partitions(deployment.settings.kafka.topic("m", "predictions"))
    seen = []
    with contextlib.closing(
        Reader(deployment.settings.kafka, deployment.cluster.offsets([output], "end"), 5)
    ) as reader:
        while not done.is_set():
            seen += [time.perf_counter()] * bool(reader.poll(0.05))
    return seen


def statuses(replica: Process, done: threading.Event) -> list[int]:
    found = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", replica.api_port, timeout=1)) as connection:
        while not done.wait(0.01):
            connection.request("POST", "/v1/models/m:predict", PROBE)
            (response := connection.getresponse()).read()
            found.append(response.status)
    return found


def strike(deployment: Deployment, owner: Process, follower: Process, how: signal.Signals) -> dict[str, Any]:
    done, restores = threading.Event(), len(follower.logged("restoring"))
    with ThreadPoolExecutor() as pool:
        seen, replies = pool.submit(answer_times, deployment, done), pool.submit(statuses, follower, done)
        try:
            time.sleep(2)
            owner.stop(how)
            wait_for(follower.running, "a takeover", every=0.5)
            time.sleep(4)
        finally:
            done.set()
    return {
        "pause_seconds": round(float(np.diff(seen.result()).max()), 2),
        "takeover_seconds": follower.logged("serving")[-1]["restore_seconds"],
        "restores": len(follower.logged("restoring")) - restores,
        "requests": len(replies.result()),
        "failed": sum(status != 200 for status in replies.result()),
    }


def run(count: int, rounds: int) -> Iterator[tuple[str, Any]]:
    with local_broker() as broker, Deployment(broker.address) as deployment:
        events, owner = Events(), deployment.serve("--api-port", "0")
        deployment.send(events.mixed(WARM_UP, None))
        owner.await_log("serving")
        follower, first = deployment.serve("--api-port", "0"), events.count
        while events.count < first + count:
            deployment.send(events.events(min(CHUNK, first + count - events.count)))
            wait_for(lambda: deployment.lag() < CHUNK / PER_RECORD / 4, "the backlog", 3600, every=0.5)
            print(events.count - first, file=sys.stderr, flush=True)
        deployment.await_answers(seconds=3600)
        waiting = iter(np.arange(first, first + count).reshape(-1, PER_RECORD))
        with deployment.feeding(lambda: list(events.mixed(PER_RECORD, waiting)), FLOW_SECONDS):
            for name in ["SIGKILL", "SIGTERM"] * rounds:
                follower, started = follower or deployment.serve("--api-port", "0"), time.perf_counter()
                wait_for(lambda f=follower: f.shards("following") and f.positions(), "a follower", 3600, every=1)
                found = {"seconds_to_catch_up": round(time.perf_counter() - started)}
                yield name, found | strike(deployment, owner, follower, signal.Signals[name])
                assert not follower.metric("driftchain_errors_total"), follower.lines[-20:]
                owner, follower = follower, None
        deployment.await_answers()
        wait_for(
            lambda: owner.metric("driftchain_waiting_events") == events.count - events.labelled == count, seconds=5
        )
        assert not owner.metric("driftchain_waiting_labels")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name, figures in run(options.events, options.rounds):
        print(f"{name}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
