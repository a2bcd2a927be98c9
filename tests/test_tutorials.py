"""The tutorials, run as they are written. Only the installation is left out, and the addresses differ."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from driftchain.examples.records import write_records
from scripts.broker import unused_port
from tests.harness.real_parts import program
from tests.test_readme import ROOT, WITH_OUR_COMMANDS

pytestmark = pytest.mark.slow


def blocks(tutorial, language):
    page = (ROOT / "docs/tutorials" / tutorial).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.fixture
def follow(start_broker, tmp_path):
    """Runs a tutorial's commands on a broker of its own, and returns what each block printed."""
    program("kcat"), program("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run(tutorial):
        _, *steps = blocks(tutorial, "sh")
        script, metrics_port = "printf '\\0'\n".join(steps), str(unused_port())
        with start_broker() as broker:
            own = {
                "127.0.0.1:9092": broker.address,
                "9464": metrics_port,
                "8080": str(unused_port()),
                "/tmp/records": "records",
            }
            script = re.sub("|".join(own), lambda found: own[found[0]], script)
            settings = {"DRIFTCHAIN_BOOTSTRAP_SERVERS": broker.address, "DRIFTCHAIN_METRICS_PORT": metrics_port}
            shell = subprocess.Popen(
                ["bash", "-ec", script],
                cwd=tmp_path,
                env=WITH_OUR_COMMANDS | settings,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            try:
                printed = shell.communicate(timeout=240)[0]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0, printed
        return printed.split("\0")

    return run


def test_fraud_in_a_dataframe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(tmp_path / "records")
    exec("\n".join(blocks("dataframe.md", "python")), names := {})
    summary, flagged = names["run"].summary, names["flagged"]
    assert summary["average_precision"] == pytest.approx(0.6, abs=0.05)
    assert summary["compare"]["average_precision"] == pytest.approx(0.06, abs=0.01)
    assert [summary["precision"], summary["recall"]] == pytest.approx([0.5, 0.5], abs=0.05)
    commonest = flagged["reasons"].str[0].str["feature"].value_counts().index[:2]
    assert set(commonest) == {"terminal, by its recent labels", "amount, against this card's usual"}
    assert names["new"]["fraud"][names["answers"]["flagged"]].mean() > 0.3
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_serving_a_topic(follow):
    _, checked, _, flagged, asked, last, _ = follow("kafka.md")
    assert "payment.amount" in checked and "example.com" not in checked
    assert json.loads(flagged)["reasons"]
    [answer] = json.loads(asked)["predictions"]
    assert answer["reasons"][0]["feature"].startswith("payment.amount")
    assert json.loads(last)["id"] == "last"


def test_handling_an_alarm(follow, tmp_path):
    _, metric, logged, _, episode, _, rolled_back, answer = follow("alarm.md")
    assert metric.endswith(*blocks("alarm.md", "text"))
    assert "temperature (about 1000 times its usual size) changed scale" in logged
    messages = list(map(json.loads, episode.splitlines()[1:]))  # after the line from `send`
    assert [(each["kind"], each["about"]) for each in messages] == [("alarm", "answers"), ("recovered", "answers")]
    assert "pump-2" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "rollback --to" in rolled_back
    assert json.loads(answer)["prediction"] is True
