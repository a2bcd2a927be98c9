"""A file through `send` and `serve`, scraped by a real Prometheus, and checked against `backtest`."""

import contextlib
import json
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scripts.broker import unused_port
from tests.harness.deployment import Deployment
from tests.harness.real_parts import wait_for
from tests.harness.traffic import largest_difference


@contextlib.contextmanager
def prometheus(target: str, folder: Path) -> Iterator[Callable[[str], float | None]]:
    """Yields a function that asks Prometheus for one number."""
    job = {"job_name": "driftchain", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{unused_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]

    def ask(query: str) -> float | None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), opener.open(f"http://{address}/api/v1/query?query={query}") as answer:
            return next((float(series["value"][1]) for series in json.load(answer)["data"]["result"]), None)
        return None

    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            yield ask
        finally:
            server.kill()


def run_end_to_end(address: str, file: Path, step: str | int, delay: str | int) -> dict[str, Any]:
    models = {"three": {"step": step}, "one": {"step": step, "idle_ticks": False}}
    with Deployment(address, models) as deployment:
        replica, expected_file = deployment.serve(), deployment.folder / "expected.jsonl"
        with prometheus(replica.address, deployment.folder) as ask:
            for model, partitions in ("three", 3), ("one", 1):
                deployment.cluster.create_topic(deployment.input(model), partitions)
                deployment.run("send", file, "--topic", deployment.input(model), "--label-delay", delay)
            deployment.run("backtest", file, "--model", "one", "--label-delay", delay, "--predictions", expected_file)
            expected = [json.loads(line) for line in expected_file.read_text().splitlines()]
            for model in models:
                deployment.await_answers(model, 600)
            wait_for(lambda: ask('driftchain_events_total{model="three"}') == len(expected), "Prometheus", every=0.3)
            scraped = {name: ask(f'driftchain_{name}{{model="three"}}') for name in ("events_total", "steps_total")}
        assert replica.stop() == 0

        spread = Counter(record.partition for record in deployment.records(deployment.input("three")))
        assert len(spread) == 3, "the input did not reach every partition"
        answered = Counter(answer["id"] for answer in deployment.read("predictions", "three"))
        assert answered == Counter(answer["id"] for answer in expected), "an event was not answered exactly once"
        assert not deployment.read("rejected", "three")
        drift = Counter(message["kind"] for message in deployment.read("drift", "three"))
        assert drift["step"] == scraped["steps_total"] > 0
        difference = largest_difference(deployment.read("predictions", "one"), expected)
        assert difference <= 1e-6, f"on one partition, probabilities differ from backtest's by {difference}"
    return {
        "events": len(expected),
        "answered_once": len(answered),
        "records_by_partition": dict(spread),
        "drift_messages": dict(drift),
        "prometheus": scraped,
        "largest_difference_from_backtest": difference,
    }
