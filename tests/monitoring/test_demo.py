import functools
import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.harness.real_parts import wait_for

DEMO = [str(Path(sys.executable).with_name("driftchain")), "demo"]


def test_the_flights_demo_ends_by_itself_beats_its_baselines_and_writes_a_report(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--seconds", "0", "--metrics-port", str(taken.getsockname()[1])]
        demo = subprocess.run([*DEMO, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "Answered 19,091 events and rejected 0." in demo.stdout
    served, *baselines = map(float, re.findall(r"(?:driftchain|class|label) +([\d.]+)%", demo.stdout))
    assert len(baselines) == 2
    assert served > max(baselines)
    assert f"<b>{served}%</b>" in (tmp_path / "driftchain-demo.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_fleet_demo_alarms_once_for_each_drift_that_hurts(tmp_path):
    flags = ["--data", "fleet", "--seconds", "0", "--metrics-port", "0"]
    output = subprocess.run([*DEMO, *flags], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    alarms = re.findall(r"2026-(\d\d-\d\d \d\d):\d\d  alarm +(.*?):", output)
    assert alarms[0] == ("01-03 18", "whole model")
    assert [(time[:5], where) for time, where in alarms[1:]] == [("01-04", "stream machine-07")]


@pytest.mark.slow
def test_metrics_move_during_the_demo_and_an_interrupt_still_gives_the_summary(tmp_path):
    flags = ["--seconds", "600", "--metrics-port", "0"]
    # A shell's background job ignores SIGINT, and its children would too.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*DEMO, *flags], cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as demo:
        try:
            address = next(line.split()[1] for line in demo.stdout if line.startswith("Metrics:"))
            wait_for(lambda: re.search(rb"\ndriftchain_events_total\S+ [1-9]", urlopen(address).read()))
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Answered" in demo.stdout.read()
    assert demo.returncode == 0


def test_the_fleet_emitted_into_a_file_ends_with_its_story(tmp_path):
    with (tmp_path / "fleet.jsonl").open("wb") as file:
        subprocess.run([*DEMO, "--data", "fleet", "--emit"], stdout=file, check=True, timeout=60)
    assert (tmp_path / "fleet.jsonl").read_bytes().count(b"\n") == 48_000


def test_the_emitted_fleet_goes_on_past_its_story_and_stops_quietly_with_its_reader():
    with subprocess.Popen([*DEMO, "--data", "fleet", "--emit"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        for _ in range(48_001):
            line = demo.stdout.readline()
        demo.stdout.close()
        assert demo.stderr.read() == b""
    assert json.loads(line).items() >= {"id": 48_000, "time": "2026-01-06T00:00:00Z"}.items()
