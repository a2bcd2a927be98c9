"""A one-node Apache Kafka on 127.0.0.1, run from its jars. Needs Java 25, and Maven the first time."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

KAFKA_VERSION = "4.3.1"
CLUSTER_ID = "ZHJpZnRjaGFpbi1sb2NhbA"
# The quick compiler and the serial collector start sooner and leave the cores to the service.
JAVA = ("java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
ZOOKEEPER_SESSION_SECONDS = 6
STARTED = re.compile(rb"Kafka Server started|KafkaServer id=\d+\] started")
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>driftchain</groupId><artifactId>parts</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>
"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
LOGGER = "org.slf4j:slf4j-simple:1.7.36"


class BrokerUnavailable(Exception):
    """This machine cannot run a broker."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "driftchain"


def kafka_jars(version: str) -> Path:
    return from_maven(f"kafka-{version}", f"org.apache.kafka:kafka_2.13:{version}", LOGGER)


def from_maven(name: str, *artifacts: str, goal: str = "dependency:copy-dependencies -DincludeScope=runtime") -> Path:
    """A folder in the user's cache with these artifacts and all that they need, fetched if it is not there."""
    cache = cache_folder()
    jars = cache / name
    for needed in ("java",) if jars.is_dir() else ("java", "mvn"):
        if not shutil.which(needed):
            raise BrokerUnavailable(f"{needed} is not on PATH; {name} needs Java 25 and Maven")
    if not jars.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            listed = "".join(DEPENDENCY.format(*each.split(":")) for each in artifacts)
            Path(folder, "pom.xml").write_text(POM.format(listed))
            command = f"mvn -B -q {goal} -DoutputDirectory=libs"
            maven = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
            if maven.returncode:
                raise BrokerUnavailable(f"Maven could not fetch {name}:\n{maven.stdout[-1000:]}")
            if not jars.is_dir():  # another run may have been quicker
                Path(folder, "libs").rename(jars)
    return jars


_given_ports: set[int] = set()


def unused_port() -> int:
    """The system may offer one twice, and a broker does not start with two listeners on one port."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in _given_ports:
            _given_ports.add(port)
            return port


class Broker:
    """A broker that keeps its data in `folder`, so that it can be stopped and started again.

    `listeners` adds ports by security protocol. `scram_users` are as Kafka's storage tool takes them. Clients that
    arrive at `behind_relay` are told that the broker is at `relay_port`, so a relay between the two sees all they send.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
        scram_users: Sequence[str] = (),
        version: str = KAFKA_VERSION,
        controller_port: int | None = None,
    ) -> None:
        self.port = port or unused_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = folder
        self.log = folder / "broker.log"
        self._java = (*JAVA, "-cp", f"{kafka_jars(version)}/*")
        self._config = folder / "server.properties"
        self._scram_users = scram_users
        self._process: subprocess.Popen[bytes] | None = None
        self._zookeeper: subprocess.Popen[bytes] | None = None
        self._controller_port = controller_port or unused_port()
        # Before 3.0, a broker has transactions only with ZooKeeper as its controller.
        self._needs_zookeeper = version.startswith("2.")
        self.relay_port, self.behind_relay = unused_port(), unused_port()
        ports = {"PLAINTEXT": self.port, **(listeners or {})}
        protocols = {name: name for name in ports} | {"RELAYED": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        bound = ports | {"RELAYED": self.behind_relay}
        if self._needs_zookeeper:
            control = {"broker.id": 1, "zookeeper.connect": f"127.0.0.1:{self._controller_port}"}
        else:
            bound["CONTROLLER"] = self._controller_port
            control = {
                "process.roles": "broker,controller",
                "node.id": 1,
                "controller.quorum.voters": f"1@127.0.0.1:{self._controller_port}",
                "controller.listener.names": "CONTROLLER",
            }
        settings = {
            **control,
            "listeners": _listing(bound),
            "advertised.listeners": _listing(ports | {"RELAYED": self.relay_port}),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # After a kill, the broker must outwait its own old lease before it can register again.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "zookeeper.session.timeout.ms": ZOOKEEPER_SESSION_SECONDS * 1000,
            "log.cleaner.backoff.ms": 500,
            **(properties or {}),
        }
        folder.mkdir(parents=True, exist_ok=True)
        _write_properties(self._config, settings)

    def start(self) -> None:
        """Return once the broker takes requests."""
        if self._needs_zookeeper:
            self._zookeeper = self._zookeeper or self._start_zookeeper()
            if self._process and self._process.returncode == -signal.SIGKILL:
                time.sleep(ZOOKEEPER_SESSION_SECONDS + 1)  # until then ZooKeeper holds the dead broker's id
        elif not (self.folder / "data").exists():
            users = [f"--add-scram={user}" for user in self._scram_users]
            tool = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(self._config), *users]
            formatting = subprocess.run([*self._java, *tool], capture_output=True, text=True)
            if formatting.returncode:
                raise BrokerUnavailable(f"Kafka could not format its storage:\n{formatting.stderr[-1000:]}")
        with self.log.open("wb") as log:
            self._process = subprocess.Popen([*self._java, "kafka.Kafka", self._config], stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        while not STARTED.search(output := self.log.read_bytes()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"Kafka did not start:\n{output[-2000:].decode(errors='replace')}")
            time.sleep(0.1)

    def _start_zookeeper(self) -> subprocess.Popen[bytes]:
        config = self.folder / "zookeeper.properties"
        settings = {"clientPortAddress": "127.0.0.1", "clientPort": self._controller_port, "tickTime": 500}
        _write_properties(config, settings | {"dataDir": self.folder / "zookeeper", "admin.enableServer": "false"})
        with (self.folder / "zookeeper.log").open("wb") as log:
            command = [*self._java, "org.apache.zookeeper.server.ZooKeeperServerMain", config]
            return subprocess.Popen(command, stdout=log, stderr=log)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        if self._zookeeper:
            self._zookeeper.kill()
            self._zookeeper.wait()


def _listing(ports: Mapping[str, int]) -> str:
    return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())


def _write_properties(file: Path, settings: Mapping[str, object]) -> None:
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--version", default=KAFKA_VERSION)
    options = parser.parse_args()
    port = options.port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"Cannot listen on 127.0.0.1:{port}: {os.strerror(error.errno or 0)}. Choose another with --port.")
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="driftchain-kafka-") as folder,
        Broker(Path(folder), port, version=options.version) as broker,
    ):
        print(f"Kafka {options.version} is at {broker.address}. Ctrl-C stops it and deletes its data.", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except BrokerUnavailable as error:
        sys.exit(str(error))
