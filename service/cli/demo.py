"""`driftchain demo`: the whole service on an in-process log, with a live table, /metrics and a report."""

import logging
import os
import stat
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import as_file, files
from itertools import chain
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from threadpoolctl import threadpool_limits

from driftchain.service.cli import fleet
from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.replay.label_delay import delay_labels
from driftchain.service.report.figures import describe_alarm, means
from driftchain.service.report.page import Report
from driftchain.service.report.periods import SCORED
from driftchain.service.runtime.memory_log import CountingSink, PacedSource
from driftchain.service.runtime.metrics_server import MetricsServer
from driftchain.service.runtime.status import ModelStatus
from driftchain.service.runtime.worker import Worker
from driftchain.streams.batch import batch_of, concatenated
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.messages import event_record

_MODEL = "demo"
_STEPS_SHOWN = 8
_WARM_UP_EVENTS = 3000


@dataclass(frozen=True)
class Play:
    title: str
    step: str
    label_delay: str
    notes: tuple[str, ...]


PLAYS = {
    "flights": Play(
        "Will this flight be late?",
        step="1d",
        label_delay="4h",
        notes=(
            "Departures from New York in June 2013 (nycflights13). Each airline is a stream; labels come 4 hours late.",
        ),
    ),
    "fleet": Play(
        "A generated fleet of 24 machines",
        step="1h",
        label_delay="1m",
        notes=tuple(
            f"{datetime.fromtimestamp(fleet.START + 3600 * drift.hour, UTC):%b %d %H:%M}, {drift.note}."
            for drift in fleet.STORY
        ),
    ),
}


def run(data: str, seconds: float, report: Path, metrics_port: int, emit: bool, seed: int) -> None:
    if emit:
        # A pipe's reader decides when it has had enough. A file would fill the disk.
        is_endless = not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        sys.stdout.buffer.writelines(value + b"\n" for value in _values(_events(data, seed, is_endless)))
        return
    play, console = PLAYS[data], Console(markup=False, highlight=False, emoji=False)
    page = Report(play.title, play.notes)
    page.write(report)  # a path that cannot be written is better found now
    console.print(play.title, style="bold")
    console.print(*play.notes, sep="\n")
    config = ModelConfig.model_validate({"step": play.step, "topics": [data], "idle_ticks": False})
    with threadpool_limits(1):
        with console.status("Getting ready."):
            announce_compiling(console.print)
            events = concatenated(list(delay_labels([batch_of(list(_events(data, seed)))], play.label_delay, config)))
            Engine(config.engine).process(events[:_WARM_UP_EVENTS])
        source = PacedSource(data, list(_values(events)), seconds)
        sink = _serve(config, source, page, metrics_port, console)
    page.write(report)
    console.print(
        f"\nAnswered {sink.predictions:,} events and rejected {sink.rejected:,}. "
        f"Drift messages: {sink.drift:,}, of which alarms: {len(page.tally.episodes()):,}."
    )
    if page.totals[SCORED]:
        console.print(_summary(page))
    console.print(f"Report: {report.resolve().as_uri()}", soft_wrap=True)


def _events(data: str, seed: int, endless: bool = False) -> Iterator[Event]:
    if data == "fleet":
        yield from fleet.story_events(seed, endless)
    else:
        with as_file(files("driftchain.examples") / "flights.csv.gz") as path:
            yield from chain.from_iterable(EventFile(path))


def _values(events: Iterable[Event]) -> Iterator[bytes]:
    topic = TopicConfig.model_validate({})
    return (event_record(event, topic)[1] for event in events)


def _serve(config: ModelConfig, source: PacedSource, page: Report, port: int, console: Console) -> CountingSink:
    steps: deque[dict[str, Any]] = deque(maxlen=_STEPS_SHOWN)

    def show(messages: list[dict[str, Any]]) -> None:
        for message in messages:
            if message["kind"] == "step":
                steps.append(message)
            else:
                where, when, what = describe_alarm(message)
                style = "red" if message["kind"] == "alarm" else "green"
                console.print(f"{when}  {message['kind']:<9}  {where}: {what}", style=style, soft_wrap=True)

    logging.getLogger("driftchain.drift").disabled = True  # they are printed above the table instead
    engine, status = Engine(config.engine, timer=time.perf_counter), ModelStatus(_MODEL)
    sink = CountingSink(engine, page.tally, show)
    status.restored(engine, 0.0)
    worker = Worker(_MODEL, config, engine, status, source, sink)
    try:
        server = MetricsServer(lambda: [status], "127.0.0.1", port)
    except UserError:
        server = MetricsServer(lambda: [status], "127.0.0.1", 0)
    console.print(f"Metrics: http://127.0.0.1:{server.port}/metrics\n")
    # Ctrl-C ends the play early, and the summary covers what was played.
    with server, Live(console=console, auto_refresh=False) as live, suppress(KeyboardInterrupt):
        while source.share_read < 1:
            worker.cycle(0.1)
            live.update(Group(_step_table(steps), ProgressBar(1, source.share_read, width=78)), refresh=True)
    return sink


def _step_table(steps: deque[dict[str, Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("step", "time", "labels", "accuracy", "majority", "log loss", "chain moved", "shifted"):
        table.add_column(heading, justify="left" if heading in ("time", "shifted") else "right", no_wrap=True)
    for step in (step for step in steps if step["unanswered"] < step["labels"]):
        table.add_row(
            str(step["step"]),
            step["time"][5:16].replace("T", " "),
            str(step["labels"]),
            f"{step['quality']['accuracy']:.1%}",
            f"{step['baselines']['majority']['accuracy']:.1%}",
            f"{step['quality']['log_loss']:.3f}",
            f"{step['chain_movement']:.1%}",
            next((each["feature"] for each in step["feature_shift"] if each["stands_out"]), ""),
        )
    return table


def _summary(page: Report) -> Table:
    mean = means(page.totals)
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("accuracy", "log loss"):
        table.add_column(heading, justify="right")
    table.add_row("driftchain", f"{mean.served:.1%}", f"{mean.loss:.3f}", style="bold")
    table.add_row("majority class", f"{mean.majority:.1%}", f"{mean.majority_loss:.3f}")
    table.add_row("repeat last label", f"{mean.repeat_last:.1%}", "")
    return table
