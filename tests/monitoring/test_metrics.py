import json
import logging
import subprocess
from itertools import islice
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from driftchain.service.cli.fleet import story_events
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.logs import configure_logging, log_alarms
from driftchain.service.runtime.metrics_server import MetricsServer
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.batch import batch_of
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from tests.harness.incidents import HOUR, Orders
from tests.harness.real_parts import program

CONFIG = EngineConfig(features="linear")
ODD_NAME = 'a "b"\n\\ é'


def get(server, path):
    try:
        with urlopen(f"http://127.0.0.1:{server.port}{path}") as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def scrape(*models):
    with MetricsServer(lambda: models, "127.0.0.1", 0) as server:
        return get(server, "/metrics")[1]


def samples(text):
    """Keyed by the name without its prefix, then the values of the labels other than the model."""
    return {
        (each.name.removeprefix("driftchain_"), *(v for k, v in each.labels.items() if k != "model")): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


def serve(events, engine=None, **commit):
    engine, status = engine or Engine(CONFIG, timer=lambda: 0.0), ModelStatus("m")
    status.restored(engine, 0.2)
    status.committed(engine, seconds=0.01, drift=engine.process(batch_of(list(events))).drift, **commit)
    return engine, status


@pytest.fixture(scope="module")
def alarmed():
    events = list(islice(story_events(seed=0), 34_800))
    for event in events:
        event.stream = ODD_NAME if event.stream == "machine-07" else event.stream
    return serve(events, reject_codes=["bad_json"] * 2, latencies=[-5, 0.02, 0.3])


def test_promtool_finds_nothing_wrong(alarmed):
    alarmed[1].snapshot_written(1000)
    alarmed[1].set_lag({"events": 4})
    text = scrape(alarmed[1], ModelStatus("standby"))
    check = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


def test_metrics_say_what_the_engine_did(alarmed):
    engine, status = alarmed
    read = samples(scrape(status))
    assert read["events_total",] == read["labels_learned_total",] == 34_800
    assert read["steps_total",] == read["solve_duration_seconds_count",] == engine.step
    assert read["accuracy", "served"] == engine.monitor.latest_step["quality"]["accuracy"]
    assert (read["rejects_total", "bad_json"], read["rejects_total", "bad_time"]) == (2, 0)
    assert [read["latency_seconds_bucket", bound] for bound in ("0.005", "0.25", "+Inf")] == [1, 2, 3]
    assert read["alarms_total", "model"] == read["open_alarms", "stream"] == read["stream_alarm", ODD_NAME] == 1
    assert read["quality_alarm", ODD_NAME, "cusum"] == 1
    assert {f"{name}_total" for name in engine.counts} | set(engine.gauges()) <= {name for name, *_ in read}


def test_a_new_owner_shows_open_alarms_and_counts_only_its_own_work(alarmed):
    _, status = serve([Event("new", "machine-01", None, {"load": 1.0})], Engine(CONFIG, alarmed[0].state()))
    read = samples(scrape(status))
    assert (read["events_total",], read["alarms_total", "stream"], read["stream_alarm", ODD_NAME]) == (1, 0, 1)
    status.enter("standby")
    names = {name for name, *_ in samples(scrape(status))}
    assert "events_total" in names
    assert not names & {"stream_alarm", "open_alarms", "accuracy", "streams", "feature_shift"}


def test_renamed_fields_show_in_the_metrics_before_any_of_their_labels():
    engine, status = Engine(CONFIG), ModelStatus("m")
    Orders(12_000, delay=10 * HOUR).break_feed("renamed", 9000).play(engine)
    status.restored(engine, 0)
    read = samples(scrape(status))
    assert read["accuracy", "served"] > 0.72 and read["expected_accuracy", "high"] < 0.65
    assert read["quality_age_seconds",] == pytest.approx(11 * HOUR, abs=HOUR)
    # The text format puts labels in alphabetical order.
    assert read["input_alarm", "amount", "", "missing"] == read["open_alarms", "model"] == 1
    assert "quality_alarm" not in {name for name, *_ in read}


def test_series_do_not_grow_with_streams_classes_or_columns():
    def events(count):
        return (Event(n, f"s{n % count}", None, {f"x{n % count}": n % 9}, n // 3 % 30) for n in range(9000))

    assert len(samples(scrape(serve(events(200))[1]))) < 220


def test_probes_and_a_taken_port():
    faults = ["m is restoring"]
    with MetricsServer(list, "127.0.0.1", 0, ready=lambda: faults.pop() if faults else None) as server:
        answers = [get(server, path) for path in ("/healthz", "/readyz", "/readyz?verbose")]
        assert answers == [(200, "ok\n"), (503, "m is restoring\n"), (200, "ok\n")]
        assert get(server, "/")[0] == 404
        with pytest.raises(UserError, match=rf"{server.port}.*in use.*--metrics-port"):
            MetricsServer(list, "127.0.0.1", server.port)


@pytest.mark.parametrize("style", ["auto", "text"])
def test_an_alarm_is_one_log_line_whatever_the_stream_is_called(style, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    configure_logging("info", style)
    log_alarms(
        "m",
        [
            {"kind": "step"},
            {"kind": "alarm", "scope": "stream", "stream": ODD_NAME, "step": 4, "episode": 1, "summary": ODD_NAME},
        ],
    )
    (line,) = capsys.readouterr().err.splitlines()
    if style == "auto":
        assert json.loads(line).items() >= {"level": "warning", "message": "drift alarm", "stream": ODD_NAME}.items()
    else:
        assert f"drift alarm model='m' scope='stream' stream={ODD_NAME!r}" in line
