"""Makes the report's numbers and charts from a tally. Every chart goes by the time of the events."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from driftchain.models.arrays import Floats
from driftchain.service.monitoring.dates import seconds_of
from driftchain.service.monitoring.ranking import Ranking, is_rare
from driftchain.service.monitoring.wording import REPLACED
from driftchain.service.report import charts
from driftchain.service.report.charts import Band, Row, Timeline, heat_map
from driftchain.service.report.periods import ANSWERS, CONFIDENCE, EVENTS, LABELS, SCORED, SERVED, VARIANCE
from driftchain.service.report.tally import Message, Tally

_STREAMS_SHOWN, _FEATURES_SHOWN, _EPISODES_SHOWN = 50, 5, 500
_LABELS_EACH, _POSITIVES_EACH = 250, 60  # in a column of a chart
# A column with less than this share of the usual labels has no point: its labels may be the quick ones of one class.
_TOO_INCOMPLETE = 0.5
_DEVIATIONS = 1.96


class Means(NamedTuple):
    """For each scored label, over the whole run or for each of some columns."""

    served: Any
    majority: Any
    repeat_last: Any
    loss: Any
    majority_loss: Any


class Columns(NamedTuple):
    firsts: list[int]  # periods
    edges: list[int]
    totals: Floats  # by kind and column
    are_told: Any  # whether each has enough of its labels


def means(totals: Floats) -> Means:
    return Means(*_ratio(totals[SERVED:], totals[SCORED]))


def describe_alarm(message: Message) -> tuple[str, str, str]:
    """Where, when and what, for an alarm or a recovery."""
    where = "whole model" if message["scope"] == "model" else f"stream {message['stream']}"
    return where, _when(message["time"], message["events"]), message["summary"]


class Figures:
    def __init__(self, tally: Tally, ranking: Ranking | None, since: float) -> None:
        self._tally, self._periods, self._episodes = tally, tally.periods, tally.episodes(since)
        self._totals, self._starts = tally.periods.table("totals"), tally.periods.starts
        self._whole, self._ranking = self._totals.sum(axis=0), ranking
        self._timeline = Timeline(len(self._starts), self._ticks())
        self._shown = self._episodes[-_EPISODES_SHOWN:]

    def all(self) -> dict[str, Any]:
        whole, episodes = self._whole, self._episodes
        facts = {
            "counts": dict(
                zip(("events", "answers", "labels", "scored"), whole[[EVENTS, ANSWERS, LABELS, SCORED]], strict=True)
            ),
            "alarms": len(episodes),
            "episodes": list(map(_episode_row, self._shown)),
            "open": [_episode_row(each) for each in episodes if each["end"] is None],
            "span": self._span() if len(self._starts) else None,
        }
        return facts | (self._of_answers() if whole[ANSWERS] or whole[SCORED] else {})

    def _of_answers(self) -> dict[str, Any]:
        whole, ranking = self._whole, self._ranking or self._periods.rankings([0])[0]
        figures, expected = ranking.figures(), self._periods.rankings([0], expected=True)[0].figures()
        # A model of many classes had a positive one while it knew only two.
        has_ranking = figures["auc"] is not None and 2 * figures["ranked"]["labels"] > whole[SCORED]
        leading = figures if has_ranking else expected
        is_ranked = has_ranking or (expected["auc"] is not None and 2 * expected["ranked"]["labels"] > whole[ANSWERS])
        return {
            "ranking": figures if has_ranking else None,
            "ranked": leading["ranked"] if is_ranked else None,
            "is_rare": is_ranked and is_rare(leading),
            "ranking_over_time": is_ranked and self._ranking_over_time(leading["ranked"]["rate"]),
            "curve": has_ranking and _curve(ranking, figures),
            "importance": self._tally.importance,
            "means": means(whole),
            "expected": {"accuracy": _ratio(whole[CONFIDENCE], whole[ANSWERS]), "auc": expected["auc"]},
            "quality": self._quality(),
            "streams": self._streams() if whole[SCORED] else None,
            "shifts": self._features("Distribution", "shifts", least_darkest=0.3),
            "effects": self._features("Effect on the decision", "effects", least_darkest=0.1),
            "reliability": self._reliability(),
        }

    def _quality(self) -> Markup:
        columns = self._columns(_LABELS_EACH, most=160)
        totals, told = columns.totals, np.where(columns.are_told, 1, np.nan)
        mean, expected = Means(*np.multiply(means(totals), told)), _ratio(totals[CONFIDENCE], totals[ANSWERS])
        accuracy = {"majority": mean.majority, "repeat": mean.repeat_last, "expected": expected, "served": mean.served}
        error = _ratio(np.sqrt(totals[VARIANCE]), totals[ANSWERS])
        labelled = {"labelled": _ratio(totals[LABELS], totals[EVENTS]).clip(0, 1)}
        return (
            self._lines("Accuracy", columns, accuracy, "{:.1%}".format, 230, error)
            + self._lines(
                "Log loss", columns, {"majority": mean.majority_loss, "served": mean.loss}, "{:.3f}".format, 160
            )
            + self._lines("Has a label", columns, labelled, "{:.0%}".format, 130, shown=(0, 1))
        )

    def _ranking_over_time(self, rate: float) -> Markup:
        columns = self._columns(_POSITIVES_EACH / max(min(rate, 1 - rate), 1e-9), most=80)
        found = [each.figures() for each in self._periods.rankings(columns.firsts)]
        hoped = self._periods.rankings(columns.firsts, expected=True)
        expected = [each.figures() for each in hoped]

        def line(name: str, part: str | None = None, of: list[dict[str, Any]] = found) -> Floats:
            values = np.array([((each[part] or {}) if part else each).get(name) for each in of], np.float64)
            return np.where(columns.are_told | (of is expected), values, np.nan)

        precisions = {"majority": line("rate", "ranked"), "compared": line("average_precision", "compare")}
        precisions["served"] = line("average_precision")
        aucs = {"compared": line("auc", "compare"), "expected": line("auc", of=expected), "served": line("auc")}
        rates = {"majority": line("rate", "ranked"), "expected": line("predicted_rate", "ranked", expected)}
        return (
            self._lines("Avg. precision", columns, precisions, "{:.2f}".format, 180)
            + self._lines("AUC", columns, aucs, "{:.2f}".format, 180, np.array([each.auc_error() for each in hoped]))
            + self._lines("Positive rate", columns, rates, "{:.1%}".format, 140)
        )

    def _lines(
        self,
        title: str,
        columns: Columns,
        lines: dict[str, Floats],
        show: Callable[[float], str],
        height: int,
        error: Floats | None = None,
        shown: tuple[float, ...] = (),
    ) -> Markup:
        """`error` is that of the expected line."""
        if np.isnan(list(lines.values())).all():
            return Markup("")
        ribbon = (
            None if error is None else (lines["expected"] + np.outer([-_DEVIATIONS, _DEVIATIONS], error)).clip(0, 1)
        )
        bands = list(map(self._band, self._shown))
        return charts.line_chart(title, self._timeline, columns.edges, lines, show, bands, height, ribbon, shown)

    def _streams(self) -> dict[str, Any]:
        table, alarmed = self._periods.table("streams"), {each["stream"] for each in self._episodes}
        sizes = table[..., 0].sum(axis=0)
        answered = [(name, column) for name, column in self._periods.names["streams"].items() if sizes[column] > 0]
        ranked = sorted(answered, key=lambda item: (item[0] not in alarmed, -sizes[item[1]]))
        shown = sorted(ranked[:_STREAMS_SHOWN])
        # Wide enough that a typical cell holds some twenty labels.
        typical_share = float(np.median(sizes[[column for _, column in shown]] if shown else 1)) / self._whole[SCORED]
        columns, usual_error = self._columns(20 / typical_share, most=100), 1 - means(self._whole).served
        darkest = min(max(3.5 * usual_error, 0.1), usual_error + 0.4, 1.0)
        rows = []
        for name, column in shown:
            labels, wrong = np.add.reduceat(table[:, column], columns.firsts).T.astype(np.float64)
            # Shrunk towards the usual, or a cell with one wrong label would be the darkest on the page.
            error = np.where((labels > 0) & columns.are_told, (wrong + 3 * usual_error) / (labels + 3), np.nan)
            notes = [f"{errors:,.0f} of {count:,.0f} wrong" for errors, count in zip(wrong, labels, strict=True)]
            bands = [self._band(each) for each in self._shown if each["stream"] == name]
            rows.append(Row(name, (error / darkest) ** 2, notes, f"{1 - wrong.sum() / labels.sum():.1%}", bands))
        chart = heat_map("Errors by stream and time", self._timeline, columns.edges, rows, "error")
        return {"chart": chart, "darkest": darkest, "shown": len(shown), "all": len(ranked)}

    def _features(self, title: str, kind: str, least_darkest: float) -> Markup | None:
        moves = zip(self._periods.names[kind], self._periods.table(kind).T, strict=True)
        if not (top := sorted((each for each in moves if each[1].any()), key=lambda item: -item[1].max())):
            return None
        columns, darkest = self._columns(0, most=128), max(top[0][1].max(), least_darkest)
        pooled = [(name, np.maximum.reduceat(sizes, columns.firsts)) for name, sizes in top[:_FEATURES_SHOWN]]
        rows = [Row(name, sizes / darkest, [f"{x:.2f}" for x in sizes], f"{sizes.max():.2f}") for name, sizes in pooled]
        return heat_map(title, self._timeline, columns.edges, rows, "feature")

    def _reliability(self) -> Markup | None:
        sums = self._periods.table("reliability").sum(axis=0)
        answers, confidence, right = sums[:, sums[0] >= max(min(20, sums[0].max()), 1)]
        return charts.reliability_diagram(answers, confidence / answers, right / answers) if len(answers) else None

    def _columns(self, labels_each: float, most: int) -> Columns:
        """Of whole periods, each with about this many labels once they have come."""
        count, (events, labels) = len(self._starts), self._totals[:, [EVENTS, LABELS]].T
        usual = min(_usual_share(labels, events), 1.0)
        size = int(np.ceil(count / min(most, max(12, (usual or 1) * self._whole[EVENTS] / max(labels_each, 1)))))
        # The last column takes the remainder, so that a few stray labels never stand alone.
        firsts = list(range(0, max(count - size + 1, 1), size))
        totals = np.add.reduceat(self._totals, firsts).T
        return Columns(firsts, [*firsts, count], totals, totals[LABELS] >= _TOO_INCOMPLETE * usual * totals[EVENTS])

    def _band(self, episode: Message) -> Band:
        since, end = episode["evidence"], episode["end"]
        start, stop = self._place(since["since"], since["since_event"]), float(len(self._starts))
        if end is not None:
            until = end["evidence"] if end else {"until": episode["time"], "until_event": episode["events"]}
            stop = self._place(until["until"], until["until_event"])
        note = f"Alarm {episode['episode']}, {describe_alarm(episode)[0]}: {episode['summary']}"
        return Band(start, stop, episode["episode"], _style(episode), note)

    def _place(self, time: str | None, serial: int) -> float:
        """In periods."""
        moment = np.nan_to_num(seconds_of(time), nan=-np.inf) if self._periods.is_timed else serial
        period = max(int(self._starts.searchsorted(moment, "right")) - 1, 0)
        return period + float(np.clip((moment - self._starts[period]) / self._periods.length, 0, 1))

    def _span(self) -> dict[str, str | None]:
        labelled, length = np.flatnonzero(self._totals[:, LABELS] > 0), self._periods.length
        are_dates = self._periods.is_timed and not (self._starts % 86_400).any() and length < 86_400
        length *= not are_dates
        ends = (
            self._starts[0],
            self._starts[-1] + length,
            self._starts[labelled[-1]] + length if len(labelled) else None,
        )
        pattern = "%Y-%m-%d" if are_dates else "%Y-%m-%d %H:%M" + ":%S" * (length < 60)
        return {
            name: None if at is None else self._moment(at, pattern)
            for name, at in zip(("first", "last", "labelled"), ends, strict=True)
        }

    def _ticks(self) -> list[tuple[int, str]]:
        periods = list(range(0, len(self._starts), -(-len(self._starts) // 8) or 1))
        gap = np.diff(self._starts[periods].astype(float)).min(initial=np.inf)
        pattern = "%Y-%m-%d" if 2 * 86400 <= gap < np.inf else "%b %d %H:%M" if gap >= 60 else "%H:%M:%S"
        return [(period, self._moment(self._starts[period], pattern)) for period in periods]

    def _moment(self, moment: float, pattern: str) -> str:
        if not self._periods.is_timed:
            return f"event {min(moment, self._whole[EVENTS]):,.0f}"
        return datetime.fromtimestamp(min(max(int(moment), -30e9), 250e9), UTC).strftime(pattern)


def _usual_share(labels: Floats, events: Floats) -> float:
    """Of the events that get a label in the end: that of the best-labelled periods."""
    shares = labels[labels > 0] / np.maximum(events[labels > 0], labels[labels > 0])
    return float(np.quantile(shares, 0.8)) if len(shares) else 0.0


def _ratio(part: Any, whole: Any) -> Any:
    return part / np.where(whole > 0, whole, np.nan)


def _curve(ranking: Ranking, figures: dict[str, Any]) -> Markup:
    curves = {"compared": ranking.curve(compared=True), "served": ranking.curve()}
    flags = None if figures["precision"] is None else (figures["recall"], figures["precision"])
    return charts.precision_recall_chart(curves, flags)


def _when(time: str | None, serial: int) -> str:
    return time[:16].replace("T", " ") if time else f"event {serial:,}"


def _style(episode: Message) -> str:
    return "input" if episode["about"] == "input" else str(episode["scope"])


def _episode_row(episode: Message) -> dict[str, Any]:
    (where, raised, what), since, end = describe_alarm(episode), episode["evidence"], episode["end"]
    row = {"number": episode["episode"], "style": _style(episode), "where": where, "raised": raised, "what": what}
    outcome = "still open" if end is None else end["summary"] if end else REPLACED
    return row | {"since": _when(since["since"], since["since_event"]), "outcome": outcome}
