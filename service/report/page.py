"""One self-contained HTML page about a run: how right the model was, what drifted, and where."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from markupsafe import Markup

from driftchain.models.arrays import Floats
from driftchain.service.monitoring.ranking import is_rare
from driftchain.service.report.charts import (
    Band,
    Row,
    Timeline,
    heat_map,
    line_chart,
    precision_recall_chart,
    reliability_diagram,
)
from driftchain.service.report.periods import Periods
from driftchain.streams.errors import UserError

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

_STREAMS_SHOWN, _FEATURES_SHOWN = 50, 5
_POSITIVES_EACH = 100  # in a column of a chart
_OUTCOMES = {"restored": "restored", "settled": "settled at a worse level", "silent": "fell silent"}


class Report:
    def __init__(self, title: str, notes: Sequence[str] = ()) -> None:
        self._title, self._notes = title, notes
        self.periods = Periods()
        self._first_step = 0

    def watch(self, engine: "Engine") -> None:
        """Call before the engine's first event."""
        self._first_step = first = engine.monitor.open_step
        engine.monitor.on_labels = lambda scored: self.periods.see_labels(
            engine.monitor.open_step - first, engine.names, scored
        )

    def add(self, drift: Iterable[dict[str, Any]]) -> None:
        self.periods.see_drift(message | {"step": message["step"] - self._first_step} for message in drift)

    def write(self, path: Path) -> None:
        try:
            path.write_text(self.html(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise UserError(f"cannot write the report to {path}: {error.strerror}") from error

    def html(self) -> str:
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        pages.filters |= {"percent": lambda share, digits=1: f"{share:.{digits}%}", "count": "{:,}".format}
        figures = _figures(self.periods) if self.periods.card.answered else {}
        return pages.get_template("report.html").render(
            figures, title=self._title, notes=self._notes, card=self.periods.card
        )


def describe_alarm(message: dict[str, Any]) -> tuple[str, str, str]:
    """Where, when and what, for an alarm or a recovery."""
    evidence = message["evidence"]
    where = "whole model" if message["scope"] == "model" else f"stream {message['stream']}"
    when = message["time"][:16].replace("T", " ") if message["time"] else f"step {message['step']}"
    if message["kind"] == "recovered":
        return where, when, f"{_OUTCOMES[message['outcome']]} after {evidence['labels']:,} labels"
    fall = f"{evidence['accuracy_before']:.0%} to {evidence['accuracy']:.0%}"
    return where, when, f"accuracy {fall} on {evidence['labels']:,} labels"


def _figures(periods: Periods) -> dict[str, Any]:
    timeline, ranking = _timeline(periods), periods.ranking.figures()
    has_ranking = ranking["auc"] is not None
    return {
        "ranking": ranking if has_ranking else None,
        "is_rare": has_ranking and is_rare(ranking),
        "ranking_over_time": has_ranking and _ranking_over_time(periods, timeline, ranking),
        "curve": has_ranking and _curve(periods, ranking),
        "importance": periods.importance,
        "means": periods.means(),
        "quality": _quality(periods, timeline),
        "streams": _streams(periods, timeline),
        "shifts": _features(periods, timeline, "Distribution", periods.shifts, least_darkest=0.3),
        "effects": _features(periods, timeline, "Effect on the decision", periods.effects, least_darkest=0.1),
        "alarms": periods.alarms,
        "episodes": list(map(_episode_row, periods.episodes.values())),
        "reliability": _reliability(periods),
    }


def _quality(periods: Periods, timeline: Timeline) -> Markup:
    starts, edges = _pooled(periods, labels_each=250, most=160)
    mean, bands = periods.means(starts), [_band(periods, episode) for episode in periods.episodes.values()]
    accuracy = {"majority": mean.majority, "repeat": mean.repeat_last, "served": mean.served}
    loss = {"majority": mean.majority_loss, "served": mean.loss}
    upper = line_chart("Accuracy", timeline, edges, accuracy, "{:.1%}".format, bands, 230)
    return upper + line_chart("Log loss", timeline, edges, loss, "{:.3f}".format, bands, 160)


def _ranking_over_time(periods: Periods, timeline: Timeline, overall: dict[str, Any]) -> Markup:
    ranked = overall["ranked"]
    starts, edges = _pooled(periods, _POSITIVES_EACH / min(ranked["rate"], 1 - ranked["rate"]), most=80)
    columns = [periods.ranking_over(start, stop).figures() for start, stop in pairwise([*starts, periods.count])]
    bands = [_band(periods, episode) for episode in periods.episodes.values()]

    def line(name: str, part: str | None = None) -> Floats:
        return np.array([((each[part] or {}) if part else each).get(name) for each in columns], np.float64)

    def beside_compared(name: str) -> dict[str, Floats]:
        return {"compared": line(name, "compare"), "served": line(name)}

    precisions = {"majority": line("rate", "ranked"), **beside_compared("average_precision")}
    rates = {"majority": line("rate", "ranked"), "served": line("predicted_rate", "ranked")}
    charts = [
        line_chart("Avg. precision", timeline, edges, precisions, "{:.2f}".format, bands, 200),
        line_chart("Positive rate", timeline, edges, rates, "{:.1%}".format, bands, 140),
    ]
    if not np.isnan(line("auc")).all():
        charts.insert(1, line_chart("AUC", timeline, edges, beside_compared("auc"), "{:.2f}".format, bands, 140))
    return Markup("").join(charts)


def _curve(periods: Periods, overall: dict[str, Any]) -> Markup:
    curves = {"compared": periods.ranking.curve(compared=True), "served": periods.ranking.curve()}
    return precision_recall_chart(
        curves, None if overall["precision"] is None else (overall["recall"], overall["precision"])
    )


def _streams(periods: Periods, timeline: Timeline) -> dict[str, Any]:
    alarmed, sizes = {each["stream"] for each in periods.episodes.values()}, periods.streams[:, 0].sum(axis=1)
    answered = [(name, row) for name, row in periods.stream_rows.items() if sizes[row]]
    ranked = sorted(answered, key=lambda item: (item[0] not in alarmed, -sizes[item[1]]))
    shown = sorted(ranked[:_STREAMS_SHOWN])
    # Wide enough that a typical cell holds some twenty labels.
    typical_share = float(np.median(sizes[[row for _, row in shown]] if shown else 1)) / periods.card.answered
    starts, edges = _pooled(periods, labels_each=20 / typical_share, most=100)
    usual_error = 1 - periods.means().served
    darkest = min(max(3.5 * usual_error, 0.1), usual_error + 0.4, 1.0)
    rows = []
    for name, row in shown:
        labels, wrong = np.add.reduceat(periods.streams[row], starts, axis=1).astype(np.float64)
        # Shrunk towards the usual, or a cell with one wrong label would be the darkest on the page.
        error = np.where(labels > 0, (wrong + 3 * usual_error) / (labels + 3), np.nan)
        notes = [f"{errors:,.0f} of {count:,.0f} wrong" for errors, count in zip(wrong, labels, strict=True)]
        bands = [_band(periods, each) for each in periods.episodes.values() if each["stream"] == name]
        rows.append(Row(name, (error / darkest) ** 2, notes, f"{1 - wrong.sum() / labels.sum():.1%}", bands))
    chart = heat_map("Errors by stream and step", timeline, edges, rows, "error")
    return {"chart": chart, "darkest": darkest, "shown": len(shown), "all": len(ranked)}


def _features(
    periods: Periods, timeline: Timeline, title: str, table: dict[str, Floats], least_darkest: float
) -> Markup | None:
    if not (top := sorted(table.items(), key=lambda item: -item[1].max())[:_FEATURES_SHOWN]):
        return None
    starts, edges = _pooled(periods, labels_each=0, most=128)
    darkest = max(top[0][1].max(), least_darkest)
    pooled = [(name, np.maximum.reduceat(sizes, starts)) for name, sizes in top]
    rows = [Row(name, sizes / darkest, [f"{x:.2f}" for x in sizes], f"{sizes.max():.2f}") for name, sizes in pooled]
    return heat_map(title, timeline, edges, rows, "feature")


def _episode_row(episode: dict[str, Any]) -> dict[str, Any]:
    where, when, evidence = describe_alarm(episode)
    row = {"number": episode["episode"], "scope": episode["scope"], "where": where, "when": when, "evidence": evidence}
    return row | {"outcome": episode["end"] and describe_alarm(episode["end"])[2]}


def _reliability(periods: Periods) -> Markup | None:
    counts = periods.reliability[0]
    answers, confidence, right = periods.reliability[:, counts >= max(min(20, counts.max()), 1)]
    return reliability_diagram(answers, confidence / answers, right / answers) if len(answers) else None


def _band(periods: Periods, episode: dict[str, Any]) -> Band:
    stop = episode["end"]["step"] + 1 if episode["end"] else periods.steps
    note = f"Alarm {episode['episode']}: {describe_alarm(episode)[0]}"
    return Band(episode["step"], stop, episode["episode"], episode["scope"], note)


def _pooled(periods: Periods, labels_each: float, most: int) -> tuple[list[int], list[int]]:
    """Columns of whole periods that each hold about this many labels: their first periods, and their edges in steps."""
    columns = min(most, max(12, periods.card.answered / max(labels_each, 1)))
    size = int(np.ceil(periods.count / columns))
    # The last column takes the remainder, so that a few stray labels never stand alone.
    starts = list(range(0, max(periods.count - size, 1), size))
    return starts, [*(start * periods.span for start in starts), periods.steps]


def _timeline(periods: Periods) -> Timeline:
    firsts = list(range(0, periods.count, -(-periods.count // 8)))
    times = periods.times[firsts]
    if np.isnan(times).any():
        return Timeline(periods.steps, [(period * periods.span, f"step {period * periods.span}") for period in firsts])
    gap = np.diff(times).min(initial=np.inf)
    pattern = "%Y-%m-%d" if gap >= 2 * 86400 else "%b %d %H:%M" if gap >= 60 else "%H:%M:%S"
    texts = [datetime.fromtimestamp(time, UTC).strftime(pattern) for time in times]
    return Timeline(periods.steps, [(period * periods.span, text) for period, text in zip(firsts, texts, strict=True)])
