"""Real `driftchain serve` processes on a real broker, under a prefix of their own. The tests use this too."""

import contextlib
import http.client
import itertools
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from driftchain.service.config import Settings, load_settings
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.producer import write_all
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.kafka.settings import OwnTopic
from driftchain.streams.records import Partition, Record
from scripts.broker import Broker
from tests.harness.real_parts import wait_for
from tests.harness.relay import Relay

DRIFTCHAIN = str(Path(sys.executable).with_name("driftchain"))


@contextlib.contextmanager
def local_broker() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(prefix="driftchain-") as folder, Broker(Path(folder)) as broker:
        yield broker


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_as_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def _is_for_operators(line: dict[str, Any]) -> bool:
    return line.get("level") != "debug" and not line.get("logger", "").startswith("kafka")


class Process:
    """One replica, and the lines that it has logged."""

    def __init__(self, command: list[str], environment: dict[str, str] | None = None) -> None:
        self.lines: list[dict[str, Any]] = []
        self.spoke_at = time.monotonic()  # when it last logged what an operator would see
        self.on_line: Callable[[dict[str, Any]], None] = lambda line: None
        variables = os.environ | (environment or {})
        self.popen = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with self.popen.stderr as stderr:
            for text in stderr:
                self.lines.append(
                    json.loads(text) if text.startswith('{"') and text.endswith("}\n") else {"message": text}
                )
                line = self.lines[-1]
                if _is_for_operators(line):
                    self.spoke_at = time.monotonic()
                self.on_line(line)

    def logged(self, words: str) -> list[dict[str, Any]]:
        return [line for line in self.lines if words in line["message"]]

    def await_log(self, words: str, count: int = 1) -> dict[str, Any]:
        wait_for(lambda: len(self.logged(words)) >= count or not self._listener.is_alive(), repr(words), every=0.01)
        assert len(self.logged(words)) >= count, f"the replica ended before it logged {words!r}: {self.lines[-5:]}"
        return self.logged(words)[count - 1]

    @property
    def address(self) -> str:
        return f"127.0.0.1:{wait_for(lambda: self.logged('starting'), 'a start')[0]['metrics_port']}"

    def get(self, path: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{self.address}{path}") as page:
            return page.read().decode()

    def samples(self) -> list[Any]:
        return [sample for family in text_string_to_metric_families(self.get("/metrics")) for sample in family.samples]

    def metric(self, name: str, **labels: str) -> float:
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def running(self) -> set[str]:
        phases = [sample for sample in self.samples() if sample.name == "driftchain_model_phase" and sample.value]
        return {sample.labels["model"] for sample in phases if sample.labels["phase"] == "running"}

    def shards(self, state: str, model: str = "m") -> float:
        return self.metric("driftchain_shards", model=model, state=state)

    @property
    def api_port(self) -> int:
        return self.await_log("starting")["api_port"]

    def call(self, path: str, body: object = None, **headers: str) -> tuple[int, Any]:
        """On the scoring API. With a body it is a POST, in which bytes go as they are and anything else as JSON."""
        body = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.api_port, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            text = (response := connection.getresponse()).read()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text.decode()

    def positions(self, model: str = "m") -> list[int]:
        """Of its copies for scoring."""
        return [copy["position"] for copy in self.call(f"/v1/models/{model}")[1]["copies"]]

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return [main := psutil.Process(self.popen.pid), *main.children(recursive=True)]
        return []

    def signal_all(self, how: signal.Signals) -> None:
        for process in self.family() if self.popen.poll() is None else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(how)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.popen.send_signal(how)
        return self.wait()

    def wait(self) -> int:
        code = self.popen.wait(120)
        self._listener.join()
        return code


class Deployment:
    """Each model reads the topic `<prefix>-<model>`, unless its settings name others."""

    def __init__(self, address: str, models: dict[str, dict[str, Any]] | None = None, **kafka: object) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="driftchain-")
        self.folder = Path(self._folder.name)
        self.config = self.folder / "driftchain.toml"
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()
        self.prefix = f"t{secrets.token_hex(4)}"
        self._kafka = {"bootstrap_servers": address, "prefix": self.prefix, **kafka}
        self.processes: list[Process] = []
        self.cluster: Cluster | None = None
        self.environment: dict[str, str] = {}  # of every replica
        self.configure(models or {"m": {}})

    def configure(self, models: dict[str, dict[str, Any]], **kafka: object) -> None:
        tables = {f"models.{name}": {"topics": [self.input(name)], **model} for name, model in models.items()}
        lines = ["metrics_port = 0", 'log_format = "json"', f'scratch = "{self.scratch}"']
        for table, entries in {"kafka": self._kafka | kafka, **tables}.items():
            lines += [f"[{table}]", *(f"{key} = {_as_toml(value)}" for key, value in entries.items())]
        self.config.write_text("\n".join(lines))
        self.settings: Settings = load_settings(self.config)
        if self.cluster:
            self.cluster.close()
        self.cluster = Cluster(self.settings.kafka)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for process in self.processes:
            if error and process.popen.poll() is None:
                lines = [line for line in process.lines if _is_for_operators(line)]
                error.add_note("\n".join(["A replica's last lines:", *map(str, lines[-30:])]))
            process.signal_all(signal.SIGCONT)
            process.stop(signal.SIGKILL)
        self.cluster.close()
        self._folder.cleanup()

    def serve(self, *flags: str, environment: dict[str, str] | None = None) -> Process:
        command = [DRIFTCHAIN, "serve", "--config", str(self.config), *flags]
        self.processes.append(Process(command, self.environment | (environment or {})))
        return self.processes[-1]

    def route_through(self, relay: Relay) -> None:
        """For the replicas started from now on. Input and audits still go straight to the broker."""
        self.environment["DRIFTCHAIN_BOOTSTRAP_SERVERS"] = relay.address

    def run(self, *arguments: object) -> str:
        command = [DRIFTCHAIN, *map(str, arguments), "--config", str(self.config)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def input(self, model: str = "m") -> str:
        return f"{self.prefix}-{model}"

    def partitions(self, topic: str) -> tuple[Partition, ...]:
        return wait_for(lambda: self.cluster.topics([topic]), f"the topic {topic}")[topic].partitions

    def send(self, values: Iterable[object], model: str = "m", partition: int | None = 0) -> None:
        """Bytes go as they are, and anything else as JSON. With no partition they are scattered over all."""
        self._write(values, self._created(model, partition))

    @contextlib.contextmanager
    def feeding(
        self, take: Callable[[], list[Any]], every: float, model: str = "m", partition: int | None = 0
    ) -> Iterator[None]:
        """Send what `take` returns, again and again, for the length of the `with`."""
        done, flowing = threading.Event(), threading.Event()

        def flow() -> Iterator[object]:
            while not done.wait(every):
                yield from take()
                flowing.set()

        with ThreadPoolExecutor() as pool:
            feeder = pool.submit(self._write, flow(), self._created(model, partition))
            try:
                wait_for(lambda: flowing.is_set() or feeder.done(), "input to flow", every=0.01)
                yield
            finally:
                done.set()
            feeder.result()

    def _created(self, model: str, partition: int | None) -> Sequence[Partition]:
        if not wait_for(lambda: [self.cluster.topics([self.input(model)])], "the broker")[0]:
            self.cluster.create_topic(self.input(model), 1)
        return self.partitions(self.input(model)) if partition is None else [Partition(self.input(model), partition)]

    def _write(self, values: Iterable[object], partitions: Sequence[Partition]) -> None:
        keys = itertools.cycle([b"%d" % number for number in range(1009)] if len(partitions) > 1 else [None])
        encoded = (value if isinstance(value, bytes) else json.dumps(value).encode() for value in values)
        write_all(self.settings.kafka, partitions, zip(keys, encoded, strict=False))

    def records(self, topic: str) -> Iterator[Record]:
        """All that is committed to a topic, partition by partition."""
        partitions = self.partitions(topic)
        firsts, ends = self.cluster.offsets(partitions, "first"), self.cluster.offsets(partitions, "committed end")
        for partition in partitions:
            yield from read_range(self.settings.kafka, partition, firsts[partition], ends[partition])

    def read(self, kind: OwnTopic = "predictions", model: str = "m") -> list[Any]:
        topic = self.settings.kafka.topic(model, kind)
        # A commit reaches each of its partitions a moment after it is decided.
        partitions = self.partitions(topic)
        end = self.cluster.offsets(partitions, "end")
        wait_for(
            lambda: all(at >= end[p] for p, at in self.cluster.offsets(partitions, "committed end").items()), topic
        )
        return [json.loads(record.value) for record in self.records(topic)]

    def read_with_kcat(self, topic: str) -> list[tuple[tuple[int, int], bytes]]:
        """Committed places and values, by a client that shares no code with the service. No value may span lines."""
        command = [
            "kcat",
            "-C",
            "-e",
            "-q",
            "-b",
            self.settings.kafka.bootstrap_servers,
            "-t",
            topic,
            "-f",
            "%p %o %s\\n",
        ]
        lines = subprocess.run([*command, "-X", "isolation.level=read_committed"], capture_output=True, check=True)
        fields = (line.split(b" ", 2) for line in lines.stdout.splitlines())
        return [((int(partition), int(offset)), value) for partition, offset, value in fields]

    def lag(self, model: str = "m") -> int:
        """As Kafka's own tools would work it out."""
        topics = self.cluster.topics(self.settings.models[model].topics).values()
        ends = self.cluster.offsets([p for topic in topics for p in topic.partitions], "committed end")
        done = self.cluster.group_offsets(self.settings.kafka.model_id(model))
        return sum(abs(end - done.get(partition, 0)) for partition, end in ends.items())

    def await_answers(self, model: str = "m", seconds: float = 120) -> None:
        wait_for(lambda: self.lag(model) == 0, f"{model} to process its input", seconds, every=0.1)
