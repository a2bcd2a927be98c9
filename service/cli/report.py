"""`driftchain report`: the page that `backtest` writes, for a live model, from its report topic."""

import math
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from driftchain.service.cli.moments import read_moment
from driftchain.service.config import Settings
from driftchain.service.report.page import Report
from driftchain.service.report.tally import Tally
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.records import visit
from driftchain.streams.kafka.report_log import ReportLog
from driftchain.streams.state.snapshots import Damaged


def run(settings: Settings, out: Path, since: str | None) -> None:
    name, _ = settings.one_model()
    if since is not None:
        read_moment("--since", since, 0)
    with visit(settings.kafka) as cluster:
        log, start, written_since = ReportLog(cluster, name), -math.inf, None
        if not cluster.topics([log.partition.topic]):
            raise UserError(f"Kafka has no topic {log.partition.topic}: has the model run? See --model and --prefix")
        if since is not None:
            newest = _added(log.last(), Tally()).periods
            end = float(newest.starts[-1]) if len(newest) and newest.is_timed else time.time()
            start = read_moment("--since", since, end)
            # A tally is written after its events, unless their clock runs ahead.
            written_since = start - max(end - time.time(), 0) - 86_400
        report = Report(f"The model {name}", since=start)
        _added(log.read(written_since), report.tally, start)
    report.write(out)
    print(f"Wrote the report on {report.events:,} events to {out}.")


def _added(tallies: Iterable[bytes], whole: Tally, since: float = -math.inf) -> Tally:
    for sealed in tallies:
        try:
            whole.add(sealed, since)
        except Damaged as error:
            print(f"Warning: a tally is left out, since {error}.", file=sys.stderr)
    return whole
