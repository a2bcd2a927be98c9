"""The report's SVG. Every text passes through `tag`, which escapes it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from markupsafe import Markup, escape

from driftchain.models.arrays import Floats

WIDTH, LEFT, RIGHT = 1080, 150, 56
_NAME_LENGTH = 22
_SQUARE, _SQUARE_LEFT, _SQUARE_TOP = 260, 52, 10


def tag(name: str, *children: str, **attributes: str | float) -> Markup:
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value) if isinstance(value, str) else round(value, 2)}"'
        for key, value in attributes.items()
    )
    inside = "".join(map(escape, children))
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


@dataclass(frozen=True)
class Timeline:
    """The horizontal axis that the charts share: periods of equal width, labelled with their times."""

    periods: int
    ticks: list[tuple[int, str]]

    def x(self, period: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * min(period, self.periods) / self.periods

    def axis(self, y: float) -> list[Markup]:
        marks = [tag("path", d=f"M{self.x(period):.1f} {y}v5", class_="tick") for period, _ in self.ticks]
        return marks + [tag("text", text, x=self.x(period), y=y + 18, class_="middle") for period, text in self.ticks]


@dataclass(frozen=True)
class Band:
    """An episode, over the events that it touched."""

    start: float
    stop: float
    number: int
    style: str
    note: str


@dataclass(frozen=True)
class Row:
    """One line of a heat map."""

    name: str
    shades: Floats  # from 0 to 1; NaN leaves a cell blank
    notes: list[str]
    figure: str  # for the right margin
    bands: Sequence[Band] = ()


def line_chart(
    title: str,
    timeline: Timeline,
    edges: Sequence[int],
    lines: dict[str, Floats],
    show: Callable[[float], str],
    bands: Sequence[Band],
    height: int,
    ribbon: Floats | None = None,
    shown: Sequence[float] = (),
) -> Markup:
    """`lines` maps a style to its values, one for the periods between each pair of `edges`. NaN breaks a line.

    `ribbon` has the lower and the upper end of an interval. The axis takes in the `shown` values too.
    """
    top, bottom = 24, height - 26
    values = np.concatenate([*lines.values(), shown, *(() if ribbon is None else ribbon)])
    levels = _round_levels(float(np.nanmin(values)), float(np.nanmax(values)))

    def y(value: float) -> float:
        return bottom - (bottom - top) * (value - levels[0]) / (levels[-1] - levels[0])

    parts = [tag("text", title, x=0, y=(top + bottom) / 2, class_="name start")]
    for level in levels:
        parts.append(tag("path", d=f"M{LEFT} {y(level):.1f}H{WIDTH - RIGHT}", class_="grid"))
        parts.append(tag("text", show(level), x=LEFT - 8, y=y(level) + 4, class_="end"))
    numbered = -math.inf
    for band in bands:
        left, width = timeline.x(band.start), max(timeline.x(band.stop) - timeline.x(band.start), 2)
        shape = [
            tag("rect", x=left, y=top, width=width, height=bottom - top),
            tag("path", d=f"M{left:.1f} {top}V{bottom}"),
        ]
        if left - numbered > 18:
            shape.append(tag("text", str(band.number), x=left, y=top - 7, class_="middle"))
            numbered = left
        parts.append(tag("g", tag("title", band.note), *shape, class_=f"band {band.style}"))
    middles = np.array([timeline.x((start + stop) / 2) for start, stop in pairwise(edges)])

    def points(line: Floats, run: slice) -> list[str]:
        return [f"{x:.1f},{y(value):.1f}" for x, value in zip(middles[run], line[run], strict=True)]

    if ribbon is not None:
        outlines = (points(ribbon[0], run) + points(ribbon[1], run)[::-1] for run in _runs(ribbon[0]))
        parts += [tag("polygon", points=" ".join(outline), class_="ribbon") for outline in outlines]
    for style, line in lines.items():
        for own in (points(line, run) for run in _runs(line)):
            # The first point twice, so that a line of one point still shows as a dot.
            parts.append(tag("polyline", points=" ".join([own[0], *own]), class_=f"line {style}"))
    return _picture(title, WIDTH, height, [*parts, *timeline.axis(bottom)])


def _runs(line: Floats) -> list[slice]:
    """Of the values that are not NaN."""
    ends = np.flatnonzero(np.diff(line == line, prepend=False, append=False))
    return [slice(start, stop) for start, stop in ends.reshape(-1, 2).tolist()]


def heat_map(title: str, timeline: Timeline, edges: Sequence[int], rows: Sequence[Row], style: str) -> Markup:
    pitch = 20 if len(rows) <= 12 else 14
    parts = []

    def box(start: float, stop: float, top: int, note: str, **look: str | float) -> Markup:
        left, width = timeline.x(start), max(timeline.x(stop) - timeline.x(start), 3)
        return tag("rect", tag("title", note), x=left, y=top, width=width, height=pitch - 1, **look)

    for position, row in enumerate(rows):
        top = 2 + position * pitch
        short = row.name if len(row.name) <= _NAME_LENGTH else f"{row.name[:10]}…{row.name[11 - _NAME_LENGTH :]}"
        parts.append(tag("text", tag("title", row.name), short, x=LEFT - 8, y=top + pitch / 2 + 3, class_="end name"))
        parts.append(tag("text", row.figure, x=WIDTH, y=top + pitch / 2 + 3, class_="end"))
        for (start, stop), shade, note in zip(pairwise(edges), row.shades.tolist(), row.notes, strict=True):
            if not math.isnan(shade):
                parts.append(box(start, stop, top, note, opacity=0.05 + 0.95 * min(shade, 1), class_=style))
        parts += [box(band.start, band.stop, top, band.note, class_="outline") for band in row.bands]
    bottom = 2 + len(rows) * pitch
    return _picture(title, WIDTH, bottom + 26, [*parts, *timeline.axis(bottom)])


def reliability_diagram(answers: Floats, confidence: Floats, accuracy: Floats) -> Markup:
    low = math.floor(min(confidence.min(), accuracy.min(), 0.5) * 10) / 10
    parts = _square(low, "confidence", "accuracy")
    parts.append(tag("path", d=f"M{_SQUARE_LEFT} {_SQUARE_TOP + _SQUARE}l{_SQUARE} -{_SQUARE}", class_="line majority"))
    for count, said, right in zip(answers, confidence, accuracy, strict=True):
        note = tag("title", f"{count:,.0f} answers, {said:.1%} sure, {right:.1%} right")
        x, y = _in_square(said, right, low)
        parts.append(tag("circle", note, cx=x, cy=y, r=2.5 + 7 * math.sqrt(count / answers.max()), class_="dot"))
    return _picture("Reliability diagram", _SQUARE_LEFT + _SQUARE + 20, _SQUARE_TOP + _SQUARE + 40, parts)


def precision_recall_chart(curves: Mapping[str, tuple[Floats, Floats]], flags: tuple[float, float] | None) -> Markup:
    """`curves` maps a style to its recalls and precisions. A dot marks those of the `flags`."""
    parts = _square(0.0, "recall", "precision")
    for style, curve in curves.items():
        places = zip(*(each[:: -(-len(each) // 400) or 1].tolist() for each in _in_square(*curve, 0.0)), strict=True)
        parts.append(tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in places), class_=f"line {style}"))
    if flags:
        x, y = _in_square(*flags, 0.0)
        parts.append(
            tag(
                "circle",
                tag("title", f"the flags: recall {flags[0]:.1%}, precision {flags[1]:.1%}"),
                cx=x,
                cy=y,
                r=5,
                class_="dot",
            )
        )
    return _picture("Precision against recall", _SQUARE_LEFT + _SQUARE + 20, _SQUARE_TOP + _SQUARE + 40, parts)


def _in_square(across: Any, up: Any, low: float) -> tuple[Any, Any]:
    return _SQUARE_LEFT + _SQUARE * (across - low) / (1 - low), _SQUARE_TOP + _SQUARE * (1 - up) / (1 - low)


def _square(low: float, across: str, up: str) -> list[Markup]:
    """The grid and the names for two shares, each from `low` to 1."""
    size, left, top, parts = _SQUARE, _SQUARE_LEFT, _SQUARE_TOP, []
    for level in np.arange(1, low - 0.01, -0.1 if low >= 0.4 else -0.2):
        x, y = _in_square(level, level, low)
        parts.append(tag("path", d=f"M{left} {y:.1f}h{size}M{x:.1f} {top}v{size}", class_="grid"))
        parts.append(tag("text", f"{abs(level):.0%}", x=left - 6, y=y + 4, class_="end"))
        parts.append(tag("text", f"{abs(level):.0%}", x=x, y=top + size + 16, class_="middle"))
    parts.append(tag("text", across, x=left + size / 2, y=top + size + 34, class_="middle name"))
    return [*parts, tag("text", up, transform=f"translate(10 {top + size / 2}) rotate(-90)", class_="middle name")]


def _picture(title: str, width: int, height: int, parts: Sequence[Markup]) -> Markup:
    return tag("svg", *parts, viewBox=f"0 0 {width} {height}", role="img", aria_label=title)


def _round_levels(low: float, high: float) -> list[float]:
    gap = next((gap for gap in (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0) if (high - low) / gap <= 5), 2.0)
    last = max(math.ceil(high / gap - 1e-9), 1)
    return [level * gap for level in range(min(math.floor(low / gap + 1e-9), last - 1), last + 1)]
