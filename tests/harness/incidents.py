"""A seeded feed of orders from some shops, the things that can go wrong with it, and what an engine says of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output, joined
from driftchain.streams.batch import Batch, Coded, cells_of_table, concatenated
from driftchain.streams.event import EVENT, LABEL

HOUR, DAY, MONDAY = 3600.0, 86_400.0, 1_772_409_600.0
COUNTRIES = ["DE", "FR", "IT", "ES", "PL", "NL"]
NUMBERS = ["amount", "age", "speed", "depth", "spare", "noise"]
FIELDS = [*NUMBERS, "country", "weekday"]
# On the standardised numbers, and on the country.
RULE, NEW_RULE = np.array([1.0, -0.9, 0.9, 0, 0, 0, 0.8]), np.array([0, 0, 0, 1.3, -1.3, 0, 0])
_OF_COUNTRY = np.array([1.4, -1.4, 0.7, -0.7, 0.6, -0.6])
# For each kind of broken feed: the test that must name it, and the field.
BREAKS = {
    "missing": ("missing", "amount"),
    "stuck": ("stuck", "age"),
    "cents": ("unit", "amount"),
    "thousandths": ("unit", "speed"),
    "text": ("type", "amount"),
    "unknown": ("unknown", "country"),
    "renamed": ("missing", None),
    "silent": ("silent", None),
    "other ids": ("stray_labels", None),
    "no labels": ("no_labels", None),
}


@dataclass
class Orders:
    count: int
    seed: int = 0
    rate: float = 0.5  # of the positive class
    per_hour: float = 400
    shops: int = 24
    delay: float = 0  # of a label, in seconds
    is_delay_random: bool = False
    has_cycles: bool = False  # in the traffic, in each shop's share of it, and in the fields
    sharpness: float = 1.0

    def __post_init__(self):
        random = self._random = np.random.default_rng([self.seed, 15])
        self.times = MONDAY + np.sort(random.uniform(0, self.count / self.per_hour * HOUR, self.count))
        self.shop, self.country = random.integers(self.shops, size=self.count), random.integers(6, size=self.count)
        self.standard = random.normal(size=(self.count, len(NUMBERS)))
        if self.has_cycles:
            self._add_cycles()
        self._draws, self.rules = random.random(self.count), np.zeros(self.count, np.int64)
        self._bias = brentq(lambda bias: expit(bias + self._margins(RULE)).mean() - self.rate, -30, 30)
        self._rules, self._breaks = [RULE], []
        self._known = self.times + self.delay * (random.exponential(size=self.count) if self.is_delay_random else 1)

    def _add_cycles(self):
        grid = np.arange(0, self.times[-1] - MONDAY + 60, 60)
        traffic = (1 + 0.8 * np.sin(2 * np.pi * grid / DAY)) * np.where(grid // DAY % 7 >= 5, 0.5, 1)
        self.times = MONDAY + np.interp(np.linspace(0, traffic.sum(), self.count), traffic.cumsum(), grid)
        phase, is_weekend = 2 * np.pi * self.times / DAY, (self.times - MONDAY) // DAY % 7 >= 5
        # Each shop is busiest at another hour.
        for start in range(0, self.count, 50_000):
            own = slice(start, start + 50_000)
            shares = (1 + 0.7 * np.sin(phase[own, None] + np.arange(self.shops))).cumsum(axis=1)
            self.shop[own] = (shares < self._random.random((len(shares), 1)) * shares[:, -1:]).sum(axis=1)
        self.standard[:, 0] += 0.5 * np.sin(phase) + 0.7 * is_weekend
        self.standard[:, 2] += 1.5 * np.cos(phase)
        self.country[is_weekend & (self._random.random(self.count) < 0.4)] = 0

    def _margins(self, rule):
        return self.sharpness * np.column_stack((self.standard, _OF_COUNTRY[self.country])) @ rule

    def change_rule(self, at, rule=NEW_RULE):
        self.rules[at:] = len(self._rules)
        self._rules.append(rule)
        return self

    def raise_odds(self, at, times):
        self._bias = self._bias + np.log(times) * (np.arange(self.count) >= at)
        return self

    def break_feed(self, kind, at, until=None, shop=None, field=None):
        rows = np.arange(at, until or self.count)
        self._breaks.append((kind, rows if shop is None else rows[self.shop[rows] == shop], field or BREAKS[kind][1]))
        return self

    @property
    def chances(self):
        return expit(self._bias + np.choose(self.rules, list(map(self._margins, self._rules))))

    @property
    def labels(self):
        return (self._draws < self.chances).astype(np.int64)

    def batches(self, events_each=4096) -> Iterator[Batch]:
        """Events and label messages in the order of their times, up to the last event."""
        names, table = self._table()
        is_sent, has_label, label_ids = np.ones(self.count, bool), self._known <= self.times[-1], np.arange(self.count)
        for kind, rows, _ in self._breaks:
            arrive = (self._known >= self.times[rows[0]]) & (self._known <= self.times[rows[-1]])
            is_sent[rows] &= kind != "silent"
            has_label &= is_sent & ~(arrive & (kind == "no labels"))
            label_ids[arrive & (kind == "other ids")] += 10**9
        events, labelled, labels = np.flatnonzero(is_sent), np.flatnonzero(has_label), self.labels
        order = np.append(self.times[events], self._known[labelled]).argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(order < len(events))[events_each::events_each]):
            rows, known = events[own[own < len(events)]], labelled[own[own >= len(events)] - len(events)]
            parts = self._events(rows, names, table), _label_messages(label_ids[known], labels[known])
            yield concatenated(parts)[(own >= len(events)).argsort(kind="stable").argsort()]

    def _table(self):
        """Text is a number from 1e9 on, and an absent field is infinite."""
        z, weekday = self.standard.T, (self.times - MONDAY) // DAY % 7
        plain = np.exp(3.5 + 0.8 * z[0]).round(2), (40 + 11 * z[1]).round(1), *z[2:].round(4)
        table = np.column_stack((*plain, 1e9 + self.country, 1e9 + 20 + weekday))
        names = FIELDS + [f"order.{name}" for name in FIELDS] * any(kind == "renamed" for kind, *_ in self._breaks)
        table = np.pad(table, ((0, 0), (0, len(names) - len(FIELDS))), constant_values=np.inf)
        for kind, rows, field in self._breaks:
            if kind == "renamed":
                table[rows] = np.roll(table[rows], len(FIELDS), axis=1)
            elif field:
                values = table[rows, column := FIELDS.index(field)]
                table[rows, column] = {
                    "missing": np.inf,
                    "stuck": values[0],
                    "cents": values * 100,
                    "thousandths": values / 1000,
                    "text": 1e9 + 30 + values.clip(0, 900) // 10,
                    "unknown": values + 10,
                }[kind]
        return names, table

    def _events(self, rows, names, table):
        numbers, marks = table[rows], np.ones(len(rows), bool)
        texts = {}
        for column in np.flatnonzero(((numbers >= 1e9) & (numbers < np.inf)).any(axis=0)).tolist():
            values, codes = np.unique(numbers[:, column], return_inverse=True)
            texts[column] = Coded(codes, [_spelled(value) for value in values.tolist()])
        streams = Coded(self.shop[rows], [f"shop-{number}" for number in range(self.shops)])
        cells, labels = cells_of_table(names, numbers, texts), Coded(np.full(len(rows), -1), ["good", "fraud"])
        return Batch(rows.tolist(), streams, self.times[rows], cells, labels, np.full(len(rows), EVENT), marks, marks)

    def play(self, engine=None, **settings) -> Output:
        engine = engine or Engine(EngineConfig(**settings))
        output = joined(list(map(engine.process, self.batches())))
        assert not output.faults, output.faults
        return output

    def episodes(self, **settings):
        """Alarms and recoveries."""
        engine = Engine(EngineConfig(**settings))
        return [each for batch in self.batches() for each in engine.process(batch).drift if each["kind"] != "step"]


def _spelled(value):
    if value == np.inf or value < 1e9:
        return None if value == np.inf else value
    number = int(value - 1e9)
    return COUNTRIES[number] if number < 10 else COUNTRIES[number - 10].lower() if number < 20 else f"code-{number}"


def _label_messages(ids, labels):
    marks, cells = np.zeros(len(ids), bool), cells_of_table([], np.zeros((len(ids), 0)), {})
    streams, times = Coded(np.zeros(len(ids), np.int64), ["labels"]), np.full(len(ids), np.nan)
    coded = Coded(labels, ["good", "fraud"])
    return Batch(ids.tolist(), streams, times, cells, coded, np.full(len(ids), LABEL), marks, marks)


def outline(messages):
    return [(each["kind"], each["stream"], each["evidence"].get("test") or each["outcome"]) for each in messages]
