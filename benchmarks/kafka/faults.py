"""Kill, freeze and restart things while input flows; then compare the output with the input and an unbroken run.

    python -m benchmarks.kafka.faults [--seed 1] [--kills 100] [--freezes 5] [--broker-restarts 6] [--brokers 1]

The seed fixes the input, the order of the faults and their delays. The scheduler decides the rest.
"""

import argparse
import contextlib
import json
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.kafka.deployment import Deployment, Process, until
from benchmarks.kafka.traffic import Traffic, answers, audit, largest_difference
from scripts.broker import Broker, unused_port

MODEL = {"idle_ticks": False}
# Short leases and frequent snapshots fit many faults into a few minutes.
HURRIED = {"session_timeout": "2s", "snapshot_after": "30ms", "history_interval": "5s"}
KILLS = ("kill in a snapshot", "kill in a restore", "kill at any time", "kill at any time")
# What a replica was doing, by the last of these lines that it logged.
DOING = {"restoring": "restore", "serving": "work", "snapshot begun": "snapshot", "snapshot committed": "work"}


class Storm:
    """Keeps two replicas going, and strikes whichever owns the model."""

    def __init__(self, deployment: Deployment, brokers: list[Broker], seed: int) -> None:
        self._deployment, self._brokers = deployment, brokers
        self._random = random.Random(seed)
        self.traffic = Traffic(seed)
        self.struck: Counter[str] = Counter()
        deployment.send(self.traffic.take(3000))

    def strike(self, fault: str) -> None:
        delay = self._random.random()
        if fault == "kill in a restore":
            self._kill_in_restore(delay)
            return
        owner = self._owner()
        with self._feeding():
            time.sleep(0.2 + delay / 2)
            if fault == "kill in a snapshot":
                self._kill_on("snapshot begun", [owner], delay / 100)
            elif fault == "kill at any time":
                owner.stop(signal.SIGKILL)
            elif fault == "freeze":
                self._freeze(owner, delay)
            else:
                broker = self._random.choice(self._brokers)
                broker.stop(signal.SIGKILL if fault == "kill a broker" else signal.SIGTERM)
                broker.start()
        self.struck[f"kill during {_doing(owner)}" if fault in KILLS else fault] += 1

    def _replicas(self) -> list[Process]:
        for process in self._deployment.processes:
            assert process.popen.poll() in (None, 0, -signal.SIGKILL), f"a replica gave up: {process.lines[-3:]}"
        while len(alive := [process for process in self._deployment.processes if process.popen.poll() is None]) < 2:
            self._deployment.serve("--log-level", "debug")
        return alive

    def _owner(self, but: Process | None = None) -> Process:
        def find() -> list[Process]:
            return [process for process in self._replicas() if process is not but and process.running()]

        return until(find, "an owner", every=0.1)[0]

    def _kill_on(self, words: str, candidates: list[Process], delay: float, cause: Process | None = None) -> Process:
        victims: list[Process] = []
        for process in candidates:

            def watch(line: dict[str, Any], process: Process = process) -> None:
                if line["message"] == words and not victims:
                    victims.append(process)
                    threading.Timer(delay, process.popen.kill).start()

            process.on_line = watch
        if cause:
            assert cause.stop() == 0
        until(lambda: victims, f"a replica to log {words!r}")[0].wait()
        return victims[0]

    def _kill_in_restore(self, delay: float) -> None:
        owner = self._owner()
        others = [process for process in self._replicas() if process is not owner]
        for other in others:
            other.await_log("joined the group")
        # The owner may have changed as the other joined.
        owner = self._owner()
        others = [process for process in self._replicas() if process is not owner]
        with self._feeding():
            victim = self._kill_on("restoring", others, delay / 5, cause=owner)
        self.struck[f"kill during {_doing(victim)}"] += 1
        self.struck["SIGTERM"] += 1

    def _freeze(self, owner: Process, delay: float) -> None:
        owner.popen.send_signal(signal.SIGSTOP)
        successor = self._owner(but=owner)
        time.sleep(delay)
        owner.popen.send_signal(signal.SIGCONT)
        until(lambda: not owner.running() or not successor.running(), "one of two owners to stand down")

    def _feeding(self) -> contextlib.AbstractContextManager[None]:
        return self._deployment.feeding(lambda: self.traffic.take(40), every=0.02)

    def settle(self) -> None:
        self._owner()
        self._deployment.send(self.traffic.take(500))
        self._deployment.await_answers()


def _doing(process: Process) -> str:
    return next((DOING[line["message"]] for line in reversed(process.lines) if line["message"] in DOING), "standby")


@contextlib.contextmanager
def local_cluster(size: int) -> Iterator[list[Broker]]:
    ports = {node: (unused_port(), unused_port()) for node in range(1, size + 1)}
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items()),
        "default.replication.factor": size,
        "offsets.topic.replication.factor": size,
        "transaction.state.log.replication.factor": size,
        **dict.fromkeys(("min.insync.replicas", "transaction.state.log.min.isr"), size // 2 + 1),
    }
    with tempfile.TemporaryDirectory(prefix="driftchain-") as folder, contextlib.ExitStack() as running:
        brokers = []
        for node, (port, controller) in ports.items():
            own = {"node.id": node, "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}"}
            brokers.append(running.push(Broker(Path(folder, str(node)), port, shared | own)))
        # None is ready until a majority is up.
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(Broker.start, brokers))
        yield brokers


def run_faults(brokers: list[Broker], seed: int, faults: list[str]) -> dict[str, Any]:
    address = ",".join(broker.address for broker in brokers)
    with Deployment(address, {"m": MODEL}, **HURRIED) as broken:
        storm = Storm(broken, brokers, seed)
        for fault in random.Random(seed).sample(faults, len(faults)):
            storm.strike(fault)
        storm.settle()
        for process in broken.processes:
            process.stop(signal.SIGKILL)
        with Deployment(address, {"m": MODEL | {"topics": [broken.input()]}}) as unbroken:
            unbroken.serve()
            audit(broken, storm.traffic)
            audit(unbroken, storm.traffic)
            difference = largest_difference(answers(broken), answers(unbroken))
            assert difference <= 1e-6, f"probabilities differ from the unbroken run's by {difference}"
            alarms = [[(m["kind"], m["step"]) for m in run.read("drift")] for run in (broken, unbroken)]
            assert alarms[0] == alarms[1], "the drift messages differ from the unbroken run's"
        internal = [line for process in broken.processes for line in process.lines if "traceback" in line]
        assert not [line for line in internal if not line["logger"].startswith("kafka")], internal
    traffic = storm.traffic
    counts = {"events": traffic.events, "labels": traffic.labels, "rejects": traffic.broken}
    return {"seed": seed, **counts, "faults": dict(storm.struck), "largest_difference": difference}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, default in {"--seed": 1, "--kills": 100, "--freezes": 5, "--broker-restarts": 6, "--brokers": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    faults = [KILLS[number % len(KILLS)] for number in range(options.kills)] + ["freeze"] * options.freezes
    faults += [("kill a broker", "stop a broker")[number % 2] for number in range(options.broker_restarts)]
    with local_cluster(options.brokers) as brokers:
        print(json.dumps(run_faults(brokers, options.seed, faults), indent=1))


if __name__ == "__main__":
    main()
