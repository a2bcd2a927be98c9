"""Kills, stops and starts replicas of several models under load, and times each takeover."""

import contextlib
import functools
import signal
import time

from tests.harness.deployment import Deployment, Process
from tests.harness.real_parts import wait_for
from tests.harness.traffic import Traffic, audit

MODELS = [f"m{number}" for number in range(6)]


def _evenly_shared(replicas: list[Process]) -> bool:
    shares = [replica.running() for replica in replicas]
    return sorted(model for share in shares for model in share) == MODELS and len(set(map(len, shares))) == 1


def _committed_since(replicas: list[Process], moment: float) -> set[str]:
    samples = [s for replica in replicas for s in replica.samples() if s.name.endswith("last_commit_timestamp_seconds")]
    return {sample.labels["model"] for sample in samples if sample.value > moment}


def run_failover(address: str, rounds: int, **kafka: object) -> dict[str, list[float]]:
    traffic = {model: Traffic(seed) for seed, model in enumerate(MODELS)}
    seconds: dict[str, list[float]] = {"SIGKILL": [], "SIGTERM": []}
    with Deployment(address, {model: {} for model in MODELS}, **kafka) as deployment:
        with contextlib.ExitStack() as feeders:
            for model in MODELS:
                feeders.enter_context(deployment.feeding(functools.partial(traffic[model].take, 50), 0.25, model))
            replicas = [deployment.serve() for _ in range(2)]
            for name in rounds * list(seconds):
                replicas.append(deployment.serve())
                wait_for(lambda: _evenly_shared(replicas), "three replicas to own two models each", every=0.2)
                victim = replicas.pop(0)
                orphans, struck = victim.running(), time.time()
                victim.popen.send_signal(signal.Signals[name])
                wait_for(lambda o=orphans, s=struck: o <= _committed_since(replicas, s), "new owners", every=0.1)
                seconds[name].append(round(time.time() - struck, 2))
                assert victim.wait() == {"SIGTERM": 0, "SIGKILL": -signal.SIGKILL}[name]
                wait_for(lambda: _evenly_shared(replicas), "two replicas to own three models each", every=0.2)
        for model in MODELS:
            audit(deployment, traffic[model], model)
    return seconds
