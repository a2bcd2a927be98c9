"""Strikes replicas, their disks, brokers and the network while input flows, and audits what came out."""

import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scripts.broker import KAFKA_VERSION, Broker, unused_port
from tests.harness.deployment import Deployment, Process
from tests.harness.network_faults import HANDOVER_REQUESTS, NETWORK_FAULTS, STEADY_REQUESTS
from tests.harness.real_parts import wait_for
from tests.harness.relay import Relay
from tests.harness.silence import Silence
from tests.harness.traffic import Traffic, answers, audit, audit_independently, largest_difference

MODEL = {"idle_ticks": False}
# Short leases and frequent snapshots fit many faults into a few minutes.
HURRIED = {"session_timeout": "2s", "snapshot_after": "30ms", "history_interval": "5s"}
KILLS = ("kill in a snapshot", "kill in a restore", "kill at any time", "kill at any time")
# Each is a fault and the kind of request that it strikes.
CUTS = [f"{fault} {kind}" for fault in NETWORK_FAULTS for kind in (*STEADY_REQUESTS, *HANDOVER_REQUESTS)]
LONGEST_SILENCE_SECONDS = 60
# What a replica was doing, by the last of these lines that it logged.
DOING = {"restoring": "restore", "serving": "work", "snapshot begun": "snapshot", "snapshot committed": "work"}


class Storm:
    """Keeps two replicas going, and strikes whichever owns the model."""

    def __init__(self, deployment: Deployment, brokers: list[Broker], relay: Relay, seed: int) -> None:
        self._deployment, self._brokers, self._relay = deployment, brokers, relay
        self.longest_pause = 0.0  # from a fault in the network until new input was answered
        self._random = random.Random(seed)
        self.traffic = Traffic(seed)
        self.struck: Counter[str] = Counter()
        deployment.send(self.traffic.take(3000))

    def strike(self, fault: str) -> None:
        if fault in KILLS:
            self._harm_scratch()
        delay = self._random.random()
        if fault in CUTS:
            self._cut(*fault.split(), delay)
            return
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

    def _harm_scratch(self) -> None:
        """That of the dead replicas and of the living alike."""
        self.struck[harm := self._random.choice(("scratch deleted", "scratch cut short", "scratch altered"))] += 1
        if harm == "scratch deleted":
            for folder in self._deployment.scratch.iterdir():
                shutil.rmtree(folder, ignore_errors=True)
        for page in list(self._deployment.scratch.glob("*/*/*.page")) * (harm != "scratch deleted"):
            with contextlib.suppress(FileNotFoundError), page.open("r+b") as file:
                file.seek(int(self._random.random() * file.seek(0, os.SEEK_END)))
                file.truncate() if harm == "scratch cut short" else file.write(b"\xa5" * 64)

    def _cut(self, fault: str, kind: str, size: float) -> None:
        self._await_members()
        with self._feeding(every=0.1):
            struck = NETWORK_FAULTS[fault](self._relay, kind, size)
            while not struck.wait(0 if kind in HANDOVER_REQUESTS else 30):
                assert self._owner().stop() == 0
                wait_for(lambda: struck.is_set() or self._all_have_joined(), "a new replica to join")
            began = time.monotonic()
            # What the fault set off may come a transaction or two later.
            for _ in range(3):
                self._await_progress()
            self.longest_pause = max(self.longest_pause, time.monotonic() - began)
        self.struck[fault] += 1

    def _await_progress(self) -> None:
        deployment, cluster = self._deployment, self._deployment.cluster
        [(partition, end)] = cluster.offsets(deployment.partitions(deployment.input()), "end").items()
        group = deployment.settings.kafka.model_id("m")
        wait_for(lambda: self._replicas() and cluster.group_offsets(group).get(partition, 0) > end, "new answers")

    def _all_have_joined(self) -> bool:
        return all(process.logged("joined the group") for process in self._replicas())

    def _await_members(self) -> None:
        """Both replicas, as the coordinator sees it, and no others."""

        def are_members() -> bool:
            members = self._deployment.cluster.members(self._deployment.settings.kafka.replica_group) or []
            processes = sorted(int(member.client_id.split("-")[-2]) for member in members)
            return sorted(process.popen.pid for process in self._replicas()) == processes

        wait_for(are_members, "both replicas to be in the group", every=0.1)

    def _replicas(self) -> list[Process]:
        for process in self._deployment.processes:
            assert process.popen.poll() in (None, 0, -signal.SIGKILL), f"a replica gave up: {process.lines[-3:]}"
        while len(alive := [process for process in self._deployment.processes if process.popen.poll() is None]) < 2:
            self._deployment.serve("--log-level", "debug")
        return alive

    def _owner(self, but: Process | None = None) -> Process:
        def find() -> list[Process]:
            return [process for process in self._replicas() if process is not but and process.running()]

        return wait_for(find, "an owner", every=0.1)[0]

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
        wait_for(lambda: victims, f"a replica to log {words!r}")[0].wait()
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
        wait_for(lambda: not owner.running() or not successor.running(), "one of two owners to stand down")

    def _feeding(self, every: float = 0.02) -> contextlib.AbstractContextManager[None]:
        return self._deployment.feeding(lambda: self.traffic.take(40), every)

    def settle(self) -> None:
        self._await_members()
        self._deployment.send(self.traffic.take(500))
        self._deployment.await_answers()


def _doing(process: Process) -> str:
    return next((DOING[line["message"]] for line in reversed(process.lines) if line["message"] in DOING), "standby")


@contextlib.contextmanager
def local_cluster(size: int, version: str = KAFKA_VERSION, **properties: object) -> Iterator[list[Broker]]:
    ports = {node: (unused_port(), unused_port()) for node in range(1, size + 1)}
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items()),
        "default.replication.factor": size,
        "offsets.topic.replication.factor": size,
        "transaction.state.log.replication.factor": size,
        **dict.fromkeys(("min.insync.replicas", "transaction.state.log.min.isr"), size // 2 + 1),
        **properties,
    }
    with tempfile.TemporaryDirectory(prefix="driftchain-") as folder, contextlib.ExitStack() as running:
        brokers = []
        for node, (port, controller) in ports.items():
            own = shared | {"node.id": node, "broker.id": node}
            broker = Broker(Path(folder, str(node)), port, own, version=version, controller_port=controller)
            brokers.append(running.push(broker))
        # None is ready until a majority is up.
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(Broker.start, brokers))
        yield brokers


def run_faults(brokers: list[Broker], seed: int, faults: list[str]) -> dict[str, Any]:
    address = ",".join(broker.address for broker in brokers)
    with Relay(brokers) as relay, Deployment(address, {"m": MODEL}, **HURRIED) as broken:
        broken.route_through(relay)
        storm = Storm(broken, brokers, relay, seed)
        with Silence(broken, relay) as silence:
            for number, fault in enumerate(random.Random(seed).sample(faults, len(faults)), 1):
                print(f"{number} of {len(faults)}: {fault}", file=sys.stderr, flush=True)
                storm.strike(fault)
            storm.settle()
        for process in broken.processes:
            process.stop(signal.SIGKILL)
        with Deployment(address, {"m": MODEL | {"topics": [broken.input()]}}) as unbroken:
            unbroken.serve()
            audit(broken, storm.traffic)
            audit_independently(broken)
            unbroken.await_answers(seconds=600)
            audit(unbroken, storm.traffic)
            difference = largest_difference(answers(broken), answers(unbroken))
            assert difference <= 1e-6, f"probabilities differ from the unbroken run's by {difference}"
            alarms = [[(m["kind"], m["step"]) for m in run.read("drift")] for run in (broken, unbroken)]
            assert alarms[0] == alarms[1], "the drift messages differ from the unbroken run's"
        traced = [line for process in broken.processes for line in process.lines if "traceback" in line]
        internal = [line for line in traced if not line["logger"].startswith("kafka")]
        assert not internal, internal[0]
    seconds = {"longest_silence": round(silence.longest, 1), "longest_pause": round(storm.longest_pause, 1)}
    assert max(seconds.values()) <= LONGEST_SILENCE_SECONDS, seconds
    traffic = storm.traffic
    counts = {"events": traffic.events, "labels": traffic.labels, "rejects": traffic.broken}
    counts["refills"] = sum(len(process.logged("scratch disk")) for process in broken.processes)
    return {"seed": seed, **counts, "faults": dict(storm.struck), "largest_difference": difference, **seconds}
