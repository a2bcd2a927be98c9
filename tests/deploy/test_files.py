import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from driftchain.service.config import load_settings
from tests.harness.real_parts import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def output(name, *arguments):
    finished = subprocess.run([program(name), *arguments], cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_compose_is_valid_and_open_to_this_host_only():
    services = json.loads(output("docker-compose", "config", "--format", "json"))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for service in services.values():
        assert "healthcheck" in service or "build" in service
        for mount in (each for each in service.get("volumes", []) if each["type"] == "bind"):
            assert Path(mount["source"]).exists()
            assert mount["bind"]["selinux"] == "z", "under SELinux a container may not read an unlabelled folder"
        assert not any("PASSWORD" in name for name in service.get("environment", {}))
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"


@pytest.mark.slow
def test_every_alert_is_tested_and_has_a_runbook_entry():
    output("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    output("promtool", "test", "rules", "deploy/prometheus/alerts_test.yml")
    alerts = set(re.findall(r"- alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)\n", (DEPLOY / "prometheus/alerts_test.yml").read_text()))
    runbook = (ROOT / "docs/reference/metrics.md").read_text(encoding="utf-8")
    assert alerts == set(re.findall(r"### (Driftchain\w+)", runbook))


@pytest.mark.parametrize("scrape_seconds", [2, 15, 60])
def test_the_dashboard_marks_an_alarm_once_however_often_it_is_scraped(tmp_path, scrape_seconds):
    [mark] = json.loads((DEPLOY / "grafana/dashboards/driftchain.json").read_text())["annotations"]["list"]
    query = mark["expr"].replace("$model", "m").replace("$__interval", mark["step"])
    quiet = 120 // scrape_seconds
    case = {
        "interval": f"{scrape_seconds}s",
        "input_series": [
            {"series": 'driftchain_alarms_total{model="m",scope="model"}', "values": f"0x{quiet} 1x{quiet}"}
        ],
        "promql_expr_test": [
            {"expr": f"count_over_time(({query})[4m:{mark['step']}])", "eval_time": "4m", "exp_samples": [{"value": 1}]}
        ],
    }
    (tmp_path / "marks.yml").write_text(yaml.safe_dump({"tests": [case]}))
    output("promtool", "test", "rules", tmp_path / "marks.yml")


def test_the_kubernetes_manifests_build_and_fit_the_service(tmp_path):
    manifests = list(yaml.safe_load_all(output("kubectl", "kustomize", "deploy/kubernetes")))
    built = {each["kind"]: each for each in manifests}
    template = built["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    config = tmp_path / "driftchain.toml"
    config.write_text(built["ConfigMap"]["data"][Path(container["args"][-1]).name])
    settings = load_settings(config)

    assert all(model.topics for model in settings.models.values())
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"metrics": settings.metrics_port, "api": settings.api_port}
    assert [container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("liveness", "readiness")] == [
        "/healthz",
        "/readyz",
    ]
    scratch = next(each["value"] for each in container["env"] if each["name"] == "DRIFTCHAIN_SCRATCH")
    assert {"name": "scratch", "mountPath": scratch} in container["volumeMounts"]
    assert "memory" in container["resources"]["limits"]
    assert {"name": "config", "configMap": {"name": built["ConfigMap"]["metadata"]["name"]}} in template["spec"][
        "volumes"
    ]
    services = [each["spec"] for each in manifests if each["kind"] == "Service"]
    assert {service["ports"][0]["targetPort"] for service in services} == ports.keys()
    assert all(service["selector"] == template["metadata"]["labels"] for service in services)
    assert f"USER {template['spec']['securityContext']['runAsUser']}:" in (DEPLOY / "Dockerfile").read_text()
