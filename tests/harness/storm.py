"""Strikes replicas, their disks, brokers and the network while input flows, and audits what came out."""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from driftchain.service.runtime.recovery import last_mark
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.intake import Intake
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog
from driftchain.streams.messages import prediction_messages
from driftchain.streams.records import Record
from scripts.broker import KAFKA_VERSION, Broker, unused_port
from tests.harness.deployment import Deployment, Process
from tests.harness.network_faults import HANDOVER_REQUESTS, NETWORK_FAULTS, STEADY_REQUESTS
from tests.harness.real_parts import wait_for
from tests.harness.relay import Relay
from tests.harness.silence import Silence
from tests.harness.traffic import Traffic, answers, audit, audit_independently, largest_difference, stored_engines

MODEL = {"idle_ticks": False}
# Short leases and frequent snapshots fit many faults into a few minutes.
HURRIED = {"session_timeout": "2s", "snapshot_after": "30ms", "history_interval": "5s"}
KILLS = ("kill in a snapshot", "kill in a restore", "kill at any time", "kill in a takeover", "kill a follower")
# Each is a fault and the kind of request that it strikes.
CUTS = [f"{fault} {kind}" for fault in NETWORK_FAULTS for kind in (*STEADY_REQUESTS, *HANDOVER_REQUESTS)]
LONGEST_SILENCE_SECONDS = 60
# What a replica was doing, by the last of these lines that it logged.
DOING = {"restoring": "restore", "restoring to follow": "restore", "taking over": "takeover", "following": "standby"}
DOING |= {"serving": "work", "snapshot begun": "snapshot", "snapshot committed": "work"}
# These change the answers, so a run that has them is not compared with an unbroken one.
CHANGES = ("change the shards", "kill in a change", "rollback", "kill in a rollback")
PARTITIONS = 6  # for shards
PROBE = {"instances": [{"stream": f"s{n}", "time": 1_900_000_000, "x": n / 3 - 1, "y": 0.5} for n in range(6)]}


class Storm:
    """Keeps two replicas going, and strikes whichever owns the model or a shard of it."""

    def __init__(self, deployment: Deployment, brokers: list[Broker], relay: Relay, seed: int) -> None:
        self._deployment, self._brokers, self._relay = deployment, brokers, relay
        self.longest_pause = 0.0  # from a fault in the network until new input was answered
        self._random = random.Random(seed)
        self.traffic = Traffic(seed)
        self.struck: Counter[str] = Counter()
        deployment.send(self.traffic.take(3000), partition=None)

    def strike(self, fault: str) -> None:
        if fault in KILLS:
            self._harm_scratch()
        delay = self._random.random()
        if fault in CUTS:
            self._cut(*fault.split(), delay)
            return
        if fault in CHANGES:
            (self._change_shards if "change" in fault else self._roll_back)(fault.startswith("kill"), delay)
            return
        if fault in ("kill in a restore", "kill in a takeover", "kill a follower"):
            self._kill_the_other(fault, delay)
            return
        owner = self._owner()
        with self._feeding():
            time.sleep(0.2 + delay / 2)
            if fault == "kill in a snapshot":
                owner = self._kill_on("snapshot begun", self._replicas(), delay / 100)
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
        ends = cluster.offsets(deployment.partitions(deployment.input()), "end")

        def has_passed_them() -> bool:
            done = cluster.group_offsets(deployment.settings.kafka.model_id("m"))
            return bool(self._replicas()) and all(done.get(partition, 0) > end for partition, end in ends.items())

        wait_for(has_passed_them, "new answers")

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
            self._deployment.serve("--log-level", "debug", "--api-port", "0")
        return alive

    def _owner(self) -> Process:
        def find() -> list[Process]:
            return [process for process in self._replicas() if process.running()]

        return wait_for(find, "an owner", every=0.1)[0]

    def _kill_on(
        self, words: str, candidates: list[Process], delay: float, cause: Callable[[], object] = tuple
    ) -> Process:
        victims: list[Process] = []
        for process in candidates:

            def watch(line: dict[str, Any], process: Process = process) -> None:
                if line["message"].startswith(words) and not victims:
                    victims.append(process)
                    threading.Timer(delay, process.popen.kill).start()

            process.on_line = watch
        cause()
        wait_for(lambda: victims, f"a replica to log {words!r}")[0].wait()
        return victims[0]

    def _kill_the_other(self, fault: str, delay: float) -> None:
        self._await_followers()
        owner = self._owner()
        [other] = [process for process in self._replicas() if process is not owner]
        with self._feeding():
            if fault == "kill in a takeover":
                self._kill_on("taking over", [other], delay / 20, cause=lambda: self._stop(owner))
            elif fault == "kill a follower":
                other.stop(signal.SIGKILL)
            else:
                self._stop(other)
                other = self._kill_on("restoring", [self._start()], delay / 10)
        self.struck[f"kill during {_doing(other)}"] += 1

    def _stop(self, process: Process) -> None:
        assert process.stop() == 0
        self.struck["SIGTERM"] += 1

    def _start(self) -> Process:
        self._replicas()
        return self._deployment.processes[-1]

    def _await_followers(self) -> None:
        def have_settled() -> bool:
            states = [[each.shards(state) for state in ("running", "following", "all")] for each in self._replicas()]
            loads = [running for running, _, _ in states]
            return (
                all(running + following == shards == sum(loads) for running, following, shards in states)
                and max(loads) - min(loads) < 2
            )

        self._await_members()
        wait_for(have_settled, "each replica to own or follow every shard", every=0.2)

    def _change_shards(self, kills: bool, delay: float) -> None:
        """As a rolling restart does, so for a while the two replicas have different settings."""
        self._await_followers()
        before, old = self._deployment.settings.models["m"].shards, self._replicas()
        self._deployment.configure(
            {"m": MODEL | {"shards": self._random.choice([n for n in range(1, 5) if n != before])}}
        )
        with self._feeding():
            self._stop(old[0])
            new = self._start()
            if kills:
                self._kill_on("changing from", [new], delay * 0.6, cause=lambda: self._stop(old[1]))
            else:
                new.await_log("joined the group")
                self._stop(old[1])
            self._await_progress()
        self.struck["kill in a change of shards" if kills else "change of shards"] += 1

    def _roll_back(self, kills: bool, delay: float) -> None:
        self._await_followers()
        with self._feeding(), ThreadPoolExecutor(1) as pool:
            self._await_progress()
            command = pool.submit(self._deployment.run, "state", "rollback", "--to", "0s")
            if kills:
                self._kill_on("carrying out a rollback", self._replicas(), delay / 5)
                self._replicas()
            assert "is now at step" in command.result()
        self.struck["kill in a rollback" if kills else "rollback"] += 1

    def _freeze(self, owner: Process, delay: float) -> None:
        """Half of the time only its main process, so that its workers go on unawares."""
        [successor] = [each for each in self._replicas() if each is not owner]
        (owner.signal_all if delay < 0.5 else owner.popen.send_signal)(signal.SIGSTOP)
        wait_for(lambda: successor.shards("running") == successor.shards("all"), "the other to own every shard")
        time.sleep(delay)
        owner.signal_all(signal.SIGCONT)
        wait_for(
            lambda: owner.shards("running") + successor.shards("running") == owner.shards("all"), "one to stand down"
        )

    def _feeding(self, every: float = 0.02) -> contextlib.AbstractContextManager[None]:
        return self._deployment.feeding(lambda: self.traffic.take(40), every, partition=None)

    def settle(self) -> None:
        self._await_members()
        self._deployment.send(self.traffic.take(500), partition=None)
        self._deployment.await_answers()

    def compare_copies(self) -> None:
        """Each replica's, as owner or follower, with what a restore gives."""
        deployment, count = self._deployment, self._deployment.settings.models["m"].shards

        def answers_at_one_position() -> list[Any] | None:
            paths = [f"/v1/models/m:predict?partition={shard}" for shard in range(count)]
            replies = [[each.call(path, PROBE)[1] for path in paths] for each in self._replicas()]
            marks = [last_mark(StateLog(deployment.cluster, Shard("m", n)).read(fenced=False)) for n in range(count)]
            newest = [{str(shard): mark.sequence} for shard, mark in enumerate(marks)]
            is_same = all([reply.get("positions") for reply in own] == newest for own in replies)
            return replies if is_same else None

        batch = Intake(
            [Record("m", 0, 0, 0, None, json.dumps(PROBE["instances"]).encode())], {"m": Decoder("m", TopicConfig())}
        ).batch
        replies = wait_for(answers_at_one_position, "both replicas to catch up", every=0.5)
        for shard, engine in enumerate(stored_engines(deployment)):
            restored = list(map(json.loads, prediction_messages(batch, engine.predict(batch))))
            for own in replies:
                given = [
                    each | {"id": other["id"]} for each, other in zip(own[shard]["predictions"], restored, strict=True)
                ]
                assert largest_difference(given, restored) <= 1e-6, f"a copy of shard {shard} is not what Kafka holds"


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


def _difference_from_unbroken(broken: Deployment, traffic: Traffic) -> float:
    with Deployment(broken.settings.kafka.bootstrap_servers, {"m": MODEL | {"topics": [broken.input()]}}) as unbroken:
        unbroken.serve()
        unbroken.await_answers(seconds=600)
        audit(unbroken, traffic)
        difference = largest_difference(answers(broken), answers(unbroken))
        assert difference <= 1e-6, f"probabilities differ from the unbroken run's by {difference}"
        alarms = [[(m["kind"], m["step"]) for m in run.read("drift")] for run in (broken, unbroken)]
        assert alarms[0] == alarms[1], "the drift messages differ from the unbroken run's"
    return difference


def run_faults(brokers: list[Broker], seed: int, faults: list[str], shards: int = 1) -> dict[str, Any]:
    address, is_repeatable = (
        ",".join(broker.address for broker in brokers),
        shards == 1 and not set(CHANGES) & set(faults),
    )
    with Relay(brokers) as relay, Deployment(address, {"m": MODEL | {"shards": shards}}, **HURRIED) as broken:
        broken.route_through(relay)
        broken.cluster.create_topic(broken.input(), 1 if is_repeatable else PARTITIONS)
        storm = Storm(broken, brokers, relay, seed)
        with Silence(broken, relay) as silence:
            for number, fault in enumerate(random.Random(seed).sample(faults, len(faults)), 1):
                print(f"{number} of {len(faults)}: {fault}", file=sys.stderr, flush=True)
                storm.strike(fault)
            storm.settle()
        audit(broken, storm.traffic, is_rolled_back=any("rollback" in fault for fault in faults))
        storm.compare_copies()
        for process in broken.processes:
            process.stop(signal.SIGKILL)
        audit_independently(broken)
        difference = _difference_from_unbroken(broken, storm.traffic) if is_repeatable else None
        traced = [line for process in broken.processes for line in process.lines if "traceback" in line]
        internal = [line for line in traced if not line["logger"].startswith("kafka")]
        assert not internal, internal[0]
    seconds = {"longest_silence": round(silence.longest, 1), "longest_pause": round(storm.longest_pause, 1)}
    assert max(seconds.values()) <= LONGEST_SILENCE_SECONDS, seconds
    traffic = storm.traffic
    counts = {"events": traffic.events, "labels": traffic.labels, "rejects": traffic.broken}
    counts["refills"] = sum(len(process.logged("scratch disk")) for process in broken.processes)
    return {"seed": seed, **counts, "faults": dict(storm.struck), "largest_difference": difference, **seconds}
