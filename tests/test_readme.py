"""The README's examples, as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.deployment import Deployment
from tests.harness.real_parts import program, wait_for

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
WITH_OUR_COMMANDS = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def command(start):
    return shlex.split(re.search(rf"^{start}[^&#\n]*", README, re.MULTILINE)[0])


def output(arguments, environment=WITH_OUR_COMMANDS, folder=ROOT):
    return subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


def test_the_python_example():
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert "True" in output([sys.executable, "-c", example])


@pytest.mark.slow
def test_the_fraud_example_catches_half_of_the_frauds_and_says_why(tmp_path):
    for start in "python -m driftchain.examples", "driftchain backtest":
        words = [word.replace("/tmp/records", "records") for word in command(start)]
        printed = output([*words, *["--json"] * ("backtest" in words)], folder=tmp_path)
    assert json.loads(printed)["recall"] == pytest.approx(0.5, abs=0.05)
    shown = json.loads(re.search(r"```json\n(.*?)```", README, re.DOTALL)[1])
    answers = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    answer = next(each for each in answers if each["id"] == shown["id"])
    assert answer["flagged"] and answer["reasons"][0]["feature"] == shown["reasons"][0]["feature"]


def test_the_kafka_example_answers_every_flight(broker):
    program("kcat")
    with Deployment(broker) as deployment:
        prefix = deployment.prefix
        settings = {"BOOTSTRAP_SERVERS": broker, "PREFIX": prefix, "METRICS_PORT": "0"}
        environment = WITH_OUR_COMMANDS | {f"DRIFTCHAIN_{name}": value for name, value in settings.items()}
        names = {
            "flights": f"{prefix}-flights",
            "127.0.0.1:9092": broker,
            "driftchain.default.predictions": f"{prefix}.default.predictions",
        }
        serve, send, read = (
            [names.get(word, word) for word in command(start)]
            for start in ("driftchain serve", "driftchain send", "kcat")
        )

        def all_answered():
            lines = subprocess.run(read, capture_output=True, text=True).stdout.splitlines()
            return len(lines) >= 19_091 and lines

        with subprocess.Popen(serve, env=environment) as service:
            try:
                output(send, environment)
                answers = wait_for(all_answered, what="an answer to every flight")
            finally:
                service.terminate()
        assert service.returncode == 0
        assert sorted(json.loads(line)["id"] for line in answers) == list(range(19_091))


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
