"""A real PostgreSQL, and Debezium in a Kafka Connect worker of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from scripts.broker import JAVA, KAFKA_VERSION, LOGGER, BrokerUnavailable, from_maven, unused_port
from tests.harness.real_parts import unavailable, wait_for

DEBEZIUM_VERSION = "3.7.1.Final"


class Postgres:
    def __init__(self, programs):
        self.port, self._psql = unused_port(), programs / "psql"

    def run(self, sql):
        command = [self._psql, "-XqAt", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", "-vON_ERROR_STOP=1"]
        return subprocess.run(command, input=sql, capture_output=True, text=True, check=True).stdout.strip()

    def is_up(self):
        with contextlib.suppress(subprocess.CalledProcessError):
            return self.run("SELECT 1")


@contextlib.contextmanager
def local_postgres():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(found or unavailable("PostgreSQL's initdb is not on PATH")).resolve().parent
    server, user = Postgres(programs), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="driftchain-") as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([programs / "initdb", "-N", "-A", "trust", "-U", "postgres", "data"], check=True, **options)
        flags = f"-F -D data -h 127.0.0.1 -p {server.port} -k {folder} -c wal_level=logical"
        with subprocess.Popen([programs / "postgres", *flags.split()], **options) as process:
            try:
                wait_for(server.is_up, "PostgreSQL")
                yield server
            finally:
                process.send_signal(3)  # its quickest orderly end


@contextlib.contextmanager
def running_connector(broker, properties, folder):
    """With the JSON converter's defaults. Its log is connect.log in the folder."""
    artifacts = [f"org.apache.kafka:connect-{part}:{KAFKA_VERSION}" for part in ("runtime", "json")]
    artifacts += [f"io.debezium:debezium-connector-postgres:{DEBEZIUM_VERSION}", LOGGER]
    try:
        jars = from_maven(f"debezium-{DEBEZIUM_VERSION}", *artifacts)
    except BrokerUnavailable as error:
        unavailable(str(error))
    worker = {
        "bootstrap.servers": broker,
        **dict.fromkeys(("key.converter", "value.converter"), "org.apache.kafka.connect.json.JsonConverter"),
        "offset.storage.file.filename": folder / "offsets",
        "listeners": f"http://127.0.0.1:{unused_port()}",
        "plugin.discovery": "service_load",
    }
    (folder / "worker.properties").write_text("".join(f"{name}={value}\n" for name, value in worker.items()))
    (folder / "connector.properties").write_text(properties)
    command = [*JAVA, "-cp", f"{jars}/*", "org.apache.kafka.connect.cli.ConnectStandalone"]
    with (
        (folder / "connect.log").open("wb") as log,
        subprocess.Popen(
            [*command, "worker.properties", "connector.properties"], cwd=folder, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield
        finally:
            process.kill()
