"""The compose file's service and producer as plain processes, on a real Kafka, scraped by a real Prometheus."""

import json
import math
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
import yaml

from driftchain.service.cli.fleet import EVENTS_AN_HOUR
from driftchain.streams.kafka.records import send_records
from driftchain.streams.kafka.settings import KafkaSettings
from scripts.broker import unused_port
from tests.harness.real_parts import program, wait_for

ROOT = Path(__file__).parents[2]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/driftchain.json").read_text())
EVENTS = 87 * EVENTS_AN_HOUR  # the single stream's episode is open by then
REJECTS = 300  # enough for an alarm

pytestmark = pytest.mark.slow


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Prometheus:
    def __init__(self, port):
        self.port, self.started = port, time.time()

    def ask(self, path, **parameters):
        with urlopen(f"http://127.0.0.1:{self.port}/api/v1/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def value(self, query):
        with suppress(OSError, IndexError):
            return float(self.ask("query", query=query)["result"][0]["value"][1])

    def history(self, query):
        query = query.replace("$model", "default").replace("$__rate_interval", "8s").replace("$__interval", "1s")
        series = self.ask("query_range", query=query, start=self.started, end=time.time(), step=0.2)["result"]
        return [value for each in series for _, text in each["values"] if not math.isnan(value := float(text))]


@pytest.fixture(scope="module")
def prometheus(broker, tmp_path_factory):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    folder, name = tmp_path_factory.mktemp("prometheus"), f"fleet-{uuid.uuid4().hex[:8]}"
    metrics_port, server = unused_port(), Prometheus(unused_port())
    environment = os.environ | services["driftchain"]["environment"]
    environment |= {"DRIFTCHAIN_BOOTSTRAP_SERVERS": broker, "DRIFTCHAIN_PREFIX": name}
    environment |= {"DRIFTCHAIN_SCRATCH": str(folder), "DRIFTCHAIN_API_TOKEN": (token := uuid.uuid4().hex)}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / file) for file in config["rule_files"]]
    config["scrape_configs"][0] |= {
        "dns_sd_configs": [],
        "static_configs": [{"targets": [f"127.0.0.1:{metrics_port}"]}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{server.port}",
    ]
    serve = " ".join(services["driftchain"]["command"]).replace("--topic fleet", f"--topic {name}")
    serve = serve.replace("8080", str(api_port := unused_port())).replace("0.0.0.0", "127.0.0.1").split()
    produce = services["producer"]["command"][0].replace("--topic fleet", f"--topic {name}")
    produce = re.sub(r"--rate \d+", "--rate 6000", produce).replace("|", f"| head -n {EVENTS} |")

    with ExitStack() as stack:
        stack.enter_context(running([program("prometheus"), *flags], cwd=folder))
        stack.enter_context(running(["driftchain", *serve, "--metrics-port", str(metrics_port)], env=environment))
        wait_for(lambda: server.value("driftchain_events_total") == 0, what="the first scrape")
        subprocess.run([*services["producer"]["entrypoint"], produce], env=environment, check=True)
        wait_for(lambda: server.value("driftchain_labels_learned_total") == EVENTS, what="every label")
        send_records(KafkaSettings(bootstrap_servers=broker), name, [(None, b"{not json")] * REJECTS)
        wait_for(lambda: server.value("sum(driftchain_rejects_total)") == REJECTS, what="the rejects")
        url, body = f"http://127.0.0.1:{api_port}/v1/models/default:predict", b'{"instances": [{"load": 0.5}]}'
        urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})).close()
        time.sleep(0.6)  # range queries look at whole steps of time
        yield server


def test_every_query_of_the_dashboard_has_data(prometheus):
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert all(panel["targets"] for panel in panels)
    queries = [each["expr"] for panel in panels for each in panel["targets"]]
    queries += [each["expr"] for each in DASHBOARD["annotations"]["list"]]
    assert [query for query in queries if not prometheus.history(query)] == []

    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    assert prometheus.ask(f"label/{label}/values", **{"match[]": metric}) == ["default"]


def test_the_drifts_reach_prometheus(prometheus):
    assert prometheus.value("driftchain_events_total") == EVENTS
    assert [prometheus.value(f'driftchain_alarms_total{{scope="{scope}"}}') for scope in ("model", "stream")] == [2, 1]
    assert prometheus.value('driftchain_input_alarm{test="rejects"}') == 1
    (alarms,) = [panel for panel in DASHBOARD["panels"] if panel["title"] == "Alarms"]
    assert set(prometheus.history(alarms["targets"][0]["expr"])) == {0, 1}
    assert prometheus.value('driftchain_stream_alarm{stream="machine-07"}') == 1


def test_alerts_and_docs_name_only_metrics_that_exist_and_the_docs_name_all(prometheus):
    def named(text):
        return {re.sub(r"_(bucket|sum|count)$", "", name) for name in re.findall(r"\bdriftchain_\w+", text)}

    scraped = named(" ".join(prometheus.ask("label/__name__/values")))
    assert named((ROOT / "deploy/prometheus/alerts.yml").read_text()) <= scraped
    assert named((ROOT / "docs/reference/metrics.md").read_text(encoding="utf-8")) == scraped
    wait_for(lambda: prometheus.value('ALERTS{alertname="DriftchainStreamDrift", stream="machine-07"}'), "the rule", 20)
