import os
import re
import subprocess
from html.parser import HTMLParser
from itertools import islice

import numpy as np
import pytest

from driftchain.service.cli.fleet import story_events
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.monitoring.scoring import Scorecard
from driftchain.service.replay.batches import replay
from driftchain.service.report.figures import means
from driftchain.service.report.page import Report
from driftchain.service.report.periods import PERIODS, SCORED
from driftchain.streams.batch import batch_of
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from tests.harness.incidents import HOUR, RULE, Orders
from tests.harness.real_parts import program

HOSTILE = '</title></svg><img src=x onerror="document.title=1"><script>document.title=2</script>&amp;'


def report_on(events, title="events", **config):
    engine, report, scorecard = Engine(EngineConfig(features="linear", **config)), Report(title), Scorecard()
    for _, output in replay(engine, [batch_of(list(events))]):
        report.tally.see(output, engine.outlook)
        for scored in output.scored:
            scorecard.add(scored.probabilities, scored.labels)
    return report, scorecard


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_a_browser_shows_users_text_as_text_and_needs_nothing_else(tmp_path):
    events = list(story_events(seed=0))
    for event in events:
        event.stream = HOSTILE if event.stream == "machine-07" else event.stream
        event.features[f"{HOSTILE}!"] = event.features.pop("temperature")
    path = tmp_path / "report.html"
    report_on(events, title=HOSTILE)[0].write(path)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        program("chromium"),
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        path.as_uri(),
    ]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)

    assert {HOSTILE, f"{HOSTILE}!", f"stream {HOSTILE}", "whole model", "Reliability"} <= set(page.texts)
    assert {"polyline", "rect", "circle", "table"} <= page.tags
    assert not page.tags & {"img", "script", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}


def test_a_long_run_keeps_its_totals_in_bounded_room():
    report, scorecard = report_on(islice(story_events(seed=1), 20_000), step=32)
    periods, mean = report.tally.periods, means(report.totals)
    assert PERIODS / 5 < len(periods) <= PERIODS and report.events == 20_000
    assert report.totals[SCORED] == periods.table("streams")[..., 0].sum() == scorecard.answered
    assert [mean.served, mean.loss] == pytest.approx([scorecard.accuracy, scorecard.log_loss])
    assert f"<b>{scorecard.accuracy:.1%}</b>" in report.html()


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], "nothing to score"),
        ([Event(0, "a", None, {"x": 1.0})], "nothing to score"),
        ([Event(0, "a", None, {"x": 1.0}, "yes")], "none had an answer"),
        ([Event(n, "a", None, {"x": 1.0}, "yes") for n in range(2)], "from 1 stream;"),
        ([Event(n, "a", None, {"x": 1.0}, "yes") for n in range(300)], "event 0"),
        ([Event(n, f"s{n % 900}", 60.0 * n, {"x": n % 7}, n % 5) for n in range(3000)], "50 of 900 streams"),
    ],
)
def test_odd_runs_still_make_a_page(events, expected):
    html = report_on(events)[0].html()
    assert expected in html
    assert not re.search(r"\b(nan|inf)\b", html)


def test_a_late_label_counts_at_the_time_of_its_event():
    orders, engine, report = (
        Orders(20_000, delay=10 * HOUR).change_rule(10_000, -RULE),
        Engine(EngineConfig()),
        Report(""),
    )
    report.tally.see(orders.play(engine), engine.outlook)
    periods = report.tally.periods
    accuracy = means(periods.table("totals").T).served
    first_bad = periods.starts[(accuracy < 0.4) & (periods.starts > orders.times[5000])][0]
    assert abs(first_bad - orders.times[10_000]) <= periods.length
    assert np.isnan(accuracy[periods.starts > orders.times[-1] - orders.delay]).all()


def test_many_classes_have_no_section_on_one_of_them():
    events = [Event(n, "a", None, {"x": n % 7}, n % (2 if n < 100 else 7)) for n in range(9000)]
    assert "Finding class" in report_on(events[:100])[0].html()
    assert "Finding class" not in report_on(events)[0].html()


def test_a_path_that_cannot_be_written_is_a_user_error(tmp_path):
    with pytest.raises(UserError, match=r"cannot write the report.*No such file"):
        Report("events").write(tmp_path / "missing" / "report.html")
