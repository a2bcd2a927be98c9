"""One self-contained HTML page about a run: how right the model was, what drifted, and where."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.service.report.charts import Band, Markup, Row, Timeline, heat_map, line_chart, reliability_diagram, tag
from driftchain.service.report.history import LABELS, LOSS, MAJORITY, MAJORITY_LOSS, REPEAT_LAST, SERVED, History
from driftchain.streams.errors import UserError

if TYPE_CHECKING:
    from driftchain.service.engine.engine import Engine

_STREAMS_SHOWN, _FEATURES_SHOWN = 50, 5
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OUTCOMES = {"restored": "restored", "settled": "settled at a worse level", "silent": "fell silent"}


class Report:
    def __init__(self, title: str, notes: Sequence[str] = ()) -> None:
        self._title, self._notes = title, notes
        self.history = History()
        self._first_step = 0

    def watch(self, engine: "Engine") -> None:
        """Call before the engine's first event."""
        self._first_step = first = engine.monitor.open_step
        engine.monitor.on_labels = lambda *seen: self.history.see_labels(
            engine.monitor.open_step - first, engine.names, *seen
        )

    def add(self, drift: Iterable[dict[str, Any]]) -> None:
        self.history.see_drift(message | {"step": message["step"] - self._first_step} for message in drift)

    def write(self, path: Path) -> None:
        try:
            path.write_text(self.html(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise UserError(f"cannot write the report to {path}: {error.strerror}") from error

    def html(self) -> str:
        history = self.history
        body = [tag("p", "driftchain report", class_="brand"), tag("h1", self._title)]
        body += [tag("p", note, class_="note") for note in self._notes]
        if history.totals[LABELS].any():
            timeline = _timeline(history)
            body += [_headline(history), _quality(history, timeline), _streams(history, timeline)]
            body += [_features(history, timeline), tag("div", _alarms(history), _reliability(history), class_="pair")]
        else:
            body.append(tag("p", "No event had a label, so there is nothing to score."))
        head = Markup(
            f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
        )
        style = Markup(files("driftchain.service.report").joinpath("report.css").read_text(encoding="utf-8"))
        head = tag("head", head, tag("title", f"{self._title} · driftchain"), tag("style", style))
        return "<!doctype html>" + tag("html", head, tag("body", *body), lang="en")


def describe_alarm(message: dict[str, Any]) -> tuple[str, str, str]:
    """Where, when and what, for an alarm or a recovery."""
    evidence = message["evidence"]
    where = "whole model" if message["scope"] == "model" else f"stream {message['stream']}"
    when = message["time"][:16].replace("T", " ") if message["time"] else f"step {message['step']}"
    if message["kind"] == "recovered":
        return where, when, f"{_OUTCOMES[message['outcome']]} after {evidence['labels']:,} labels"
    fall = f"{evidence['accuracy_before']:.0%} to {evidence['accuracy']:.0%}"
    return where, when, f"accuracy {fall} on {evidence['labels']:,} labels"


def _headline(history: History) -> Markup:
    labels, streams = history.totals[LABELS].sum(), len(history.stream_rows)
    mean = history.means()
    still_open = sum(episode["end"] is None for episode in history.episodes.values())
    cards = (
        ("Accuracy", f"{mean[SERVED]:.1%}", f"majority {mean[MAJORITY]:.1%}, repeat last {mean[REPEAT_LAST]:.1%}"),
        ("Log loss", f"{mean[LOSS]:.3f}", f"majority {mean[MAJORITY_LOSS]:.3f}"),
        ("Labels", f"{labels:,.0f}", f"from {streams:,} stream{'' if streams == 1 else 's'}"),
        ("Alarms", f"{history.alarms:,}", f"{still_open or 'none'} still open"),
    )
    return tag("div", *(tag("div", tag("p", a), tag("b", b), tag("p", c)) for a, b, c in cards), class_="cards")


def _quality(history: History, timeline: Timeline) -> Markup:
    starts, edges = _pooled(history, labels_each=250, most=160)
    totals = np.add.reduceat(history.totals, starts, axis=1)
    mean = totals / np.maximum(totals[LABELS], 1)
    bands = [_band(history, episode) for episode in history.episodes.values()]
    accuracy = {"majority": mean[MAJORITY], "repeat": mean[REPEAT_LAST], "served": mean[SERVED]}
    loss = {"majority": mean[MAJORITY_LOSS], "served": mean[LOSS]}
    keys = {"served": "driftchain", "majority": "majority class", "repeat": "repeat last label"}
    keys |= {"model": "model alarm", "stream": "stream alarm"}
    return _section(
        "Quality over time",
        "Every answer was given before its label was known.",
        tag("p", *(tag("span", text, class_=style) for style, text in keys.items()), class_="legend"),
        line_chart("Accuracy", timeline, edges, accuracy, "{:.0%}".format, bands, 230),
        line_chart("Log loss", timeline, edges, loss, "{:.2f}".format, bands, 160),
    )


def _streams(history: History, timeline: Timeline) -> Markup:
    alarmed, sizes = {each["stream"] for each in history.episodes.values()}, history.streams[:, 0].sum(axis=1)
    ranked = sorted(history.stream_rows.items(), key=lambda item: (item[0] not in alarmed, -sizes[item[1]]))
    shown = sorted(ranked[:_STREAMS_SHOWN])
    # Wide enough that a typical cell holds some twenty labels.
    typical_share = float(np.median(sizes[[row for _, row in shown]])) / history.totals[LABELS].sum()
    starts, edges = _pooled(history, labels_each=20 / typical_share, most=100)
    usual_error = 1 - history.means()[SERVED]
    darkest = min(max(3.5 * usual_error, 0.1), usual_error + 0.4, 1.0)
    rows = []
    for name, row in shown:
        labels, wrong = np.add.reduceat(history.streams[row], starts, axis=1).astype(np.float64)
        # Shrunk towards the usual, or a cell with one wrong label would be the darkest on the page.
        error = np.where(labels > 0, (wrong + 3 * usual_error) / (labels + 3), np.nan)
        notes = [f"{errors:,.0f} of {count:,.0f} wrong" for errors, count in zip(wrong, labels, strict=True)]
        bands = [_band(history, each) for each in history.episodes.values() if each["stream"] == name]
        rows.append(Row(name, (error / darkest) ** 2, notes, f"{1 - wrong.sum() / labels.sum():.1%}", bands))
    text = f"Full colour is about {darkest:.0%} wrong, and a box is an alarm. Overall accuracy is on the right."
    if len(ranked) > len(shown):
        text += f" These are {len(shown)} of {len(ranked):,} streams: those with alarms, then the busiest."
    chart = heat_map("Errors by stream and step", timeline, edges, rows, "error")
    return _section("Errors by stream", text, chart)


def _features(history: History, timeline: Timeline) -> Markup:
    starts, edges = _pooled(history, labels_each=0, most=128)

    def panel(title: str, text: str, table: dict[str, Floats], least_darkest: float) -> list[Markup]:
        top = sorted(table.items(), key=lambda item: -item[1].max())[:_FEATURES_SHOWN]
        if not top:
            return [tag("h3", title), tag("p", "None stood out.", class_="note")]
        darkest = max(top[0][1].max(), least_darkest)
        pooled = [(name, np.maximum.reduceat(sizes, starts)) for name, sizes in top]
        rows = [Row(name, sizes / darkest, [f"{x:.2f}" for x in sizes], f"{sizes.max():.2f}") for name, sizes in pooled]
        chart = heat_map(title, timeline, edges, rows, "feature")
        return [tag("h3", title, tag("span", text, class_="note")), chart]

    return _section(
        "Features that moved",
        "Each one's largest move is on the right.",
        *panel("Distribution", "The share of events that moved to other values.", history.shifts, 0.3),
        *panel("Effect on the decision", "As a share of the spread of the margins.", history.effects, 0.1),
    )


def _alarms(history: History) -> Markup:
    if not history.episodes:
        return _section("Alarms", "None: the answers never got worse by more than chance explains.")
    rows = [tag("tr", *(tag("th", text) for text in ("#", "Where", "When", "Evidence", "Outcome")))]
    for number, episode in history.episodes.items():
        cells = (*describe_alarm(episode), describe_alarm(episode["end"])[2] if episode["end"] else "still open")
        rows.append(tag("tr", tag("td", str(number), class_=episode["scope"]), *(tag("td", cell) for cell in cells)))
    text = "One row for each change that made the answers worse."
    if history.alarms > len(history.episodes):
        text += f" These are the first {len(history.episodes)}."
    return _section("Alarms", text, tag("table", *rows))


def _reliability(history: History) -> Markup:
    counts = history.reliability[0]
    answers, confidence, right = history.reliability[:, counts >= max(min(20, counts.max()), 1)]
    if not len(answers):
        return _section("Reliability", "No answer was given after a label was known.")
    text = "Honest confidence lies on the diagonal."
    return _section("Reliability", text, reliability_diagram(answers, confidence / answers, right / answers))


def _section(title: str, text: str, *parts: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", text, class_="note"), *parts)


def _band(history: History, episode: dict[str, Any]) -> Band:
    stop = episode["end"]["step"] + 1 if episode["end"] else history.steps
    note = f"Alarm {episode['episode']}: {describe_alarm(episode)[0]}"
    return Band(episode["step"], stop, episode["episode"], episode["scope"], note)


def _pooled(history: History, labels_each: float, most: int) -> tuple[list[int], list[int]]:
    """Columns of whole periods that each hold about this many labels: their first periods, and their edges in steps."""
    columns = min(most, max(12, history.totals[LABELS].sum() / max(labels_each, 1)))
    size = int(np.ceil(history.periods / columns))
    # The last column takes the remainder, so that a few stray labels never stand alone.
    starts = list(range(0, max(history.periods - size, 1), size))
    return starts, [*(start * history.span for start in starts), history.steps]


def _timeline(history: History) -> Timeline:
    periods = list(range(0, history.periods, -(-history.periods // 8)))
    times = history.times[periods]
    if np.isnan(times).any():
        return Timeline(history.steps, [(period * history.span, f"step {period * history.span}") for period in periods])
    gap = np.diff(times).min(initial=np.inf)
    pattern = "%Y-%m-%d" if gap >= 2 * 86400 else "%b %d %H:%M" if gap >= 60 else "%H:%M:%S"
    texts = [datetime.fromtimestamp(time, UTC).strftime(pattern) for time in times]
    return Timeline(history.steps, [(period * history.span, text) for period, text in zip(periods, texts, strict=True)])
