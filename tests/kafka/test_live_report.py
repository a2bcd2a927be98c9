"""`driftchain report`, from what a model left in its topics."""

import re

import pytest

from driftchain.service.cli import report, state
from driftchain.streams.errors import UserError
from tests.harness.real_parts import wait_for
from tests.kafka.by_hand import Run

START = 1_800_000_000


def events(numbers, name="x"):
    cells = {n: n * 7 % 19 - 9.5 for n in numbers}
    return [{"id": n, "stream": "s", "time": START + 60 * n, name: x, "label": x > 0} for n, x in cells.items()]


def page_of(deployment, since=None):
    report.run(deployment.settings, path := deployment.folder / "report.html", since)
    return path.read_text(encoding="utf-8")


def events_in(page):
    return int(re.search(r"([\d,]+) events, from", page)[1].replace(",", ""))


@pytest.mark.slow
def test_each_event_counts_once_through_crashes_and_a_reset(deployment):
    with Run(deployment) as run:
        run.feed(events(range(1500)))
        run.snapshot()
        run.feed(events(range(1500, 1600)))
    with Run(deployment) as run:
        run.feed(events(range(1600, 2000), name="renamed"))
        run.feed(events(range(2000, 2010), name="renamed"))
    page = page_of(deployment)
    assert "Open alarms" in page and "x went missing" in page

    state.reset(deployment.settings)
    with Run(deployment) as run:
        run.feed(events(range(2010, 3000)))
        run.snapshot()
    page = page_of(deployment)
    assert events_in(page) == 3000
    assert "Open alarms" not in page and "ended when the state was replaced" in page
    assert 600 <= events_in(page := page_of(deployment, "10h")) < 630 and "x went missing" not in page


@pytest.mark.slow
def test_a_running_model_reports_soon_after_its_input_pauses_and_names_its_rejects(deployment):
    replica, path = deployment.serve(), deployment.folder / "live.html"
    deployment.send([*events(range(600)), *[b"{broken"] * 900])
    assert "rejected, mainly as bad_json" in replica.await_log("drift alarm")["summary"]
    assert "report on 600 events" in deployment.run("report", path)
    assert "most records are rejected" in path.read_text(encoding="utf-8")

    deployment.send(events(range(600, 1000)))
    replica.await_log("drift recovered")
    deployment.send(events(range(1000, 1400)))
    wait_for(lambda: events_in(page_of(deployment)) == 1400, "the last tally", seconds=20)


def test_a_model_that_never_ran_and_a_moment_that_is_none_are_named(deployment):
    with pytest.raises(UserError, match="has the model run"):
        page_of(deployment)
    with pytest.raises(UserError, match="neither a length of time"):
        page_of(deployment, "yesterday")
