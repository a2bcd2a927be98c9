"""Seeded payments whose labels take a time that depends on their class, and what an engine makes of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics import roc_auc_score

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.streams.batch import Batch, Coded, cells_of_table, concatenated
from driftchain.streams.event import EVENT, LABEL

DAY, START = 86_400.0, 1_772_323_200.0
CLASSES = ["good", "fraud"]
# From a generator and the events' days, their labels' delays in days. NaN is a label that never comes.
Delay = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def after(days: float) -> Delay:
    return lambda random, at: np.full(len(at), float(days))


def within(days: float) -> Delay:
    return lambda random, at: random.uniform(0, days, len(at))


def about(days: float) -> Delay:
    return lambda random, at: random.exponential(days, len(at))


def changing(before: Delay, day: float, since: Delay) -> Delay:
    return lambda random, at: np.where(at < day, before(random, at), since(random, at))


def only(share: float, delay: Delay) -> Delay:
    return lambda random, at: np.where(random.random(len(at)) < share, delay(random, at), np.nan)


def in_files(days: float, delay: Delay) -> Delay:
    """Delivered together, every so many days."""
    return lambda random, at: np.ceil((at + delay(random, at)) / days) * days - at


NEVER = after(np.nan)
CHARGEBACKS = {"label_wait": "30d", "unlabelled_as": "good"}


@dataclass
class Payments:
    good: Delay
    fraud: Delay
    days: float = 40
    per_day: int = 3000
    bias: float = -6.2  # about 1% fraud
    new_pattern: float = np.inf  # the day on which the rule turns
    first_called_good: bool = False  # every payment is labelled good at once, and a fraud's label corrects that
    seed: int = 0
    columns: int = 6
    day: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        random, count = np.random.default_rng(self.seed), int(self.days * self.per_day)
        self.day, self.cells = np.sort(random.uniform(0, self.days, count)), random.normal(size=(count, self.columns))
        x = self.cells.T
        margins = np.where(self.day < self.new_pattern, 1.5 * x[0] + x[1], 1.5 * x[2] + 0.9 * x[3] - 0.4 * x[0])
        self.chances = 1 / (1 + np.exp(-self.bias - margins))
        self.is_fraud = random.random(count) < self.chances
        self.known = self.day + np.where(self.is_fraud, self.fraud(random, self.day), self.good(random, self.day))

    def events(self, rows: np.ndarray) -> Batch:
        names, marks = [f"x{column}" for column in range(self.columns)], np.ones(len(rows), bool)
        streams, cells = Coded(np.zeros(len(rows), np.int64), ["shop"]), cells_of_table(names, self.cells[rows], {})
        labels, kinds = Coded(np.full(len(rows), -1), CLASSES), np.full(len(rows), EVENT)
        return Batch(rows.tolist(), streams, START + DAY * self.day[rows], cells, labels, kinds, marks, marks)

    def labels(self, rows: np.ndarray, is_fraud: np.ndarray, dated: bool = False) -> Batch:
        streams, marks = Coded(np.zeros(len(rows), np.int64), ["labels"]), np.zeros(len(rows), bool)
        times = START + DAY * self.known[rows] if dated else np.full(len(rows), np.nan)
        cells, labels = cells_of_table([], np.zeros((len(rows), 0)), {}), Coded(is_fraud.astype(np.int64), CLASSES)
        return Batch(rows.tolist(), streams, times, cells, labels, np.full(len(rows), LABEL), marks, marks | dated)

    def labels_between(self, start: float, end: float) -> np.ndarray:
        rows = np.flatnonzero((self.known >= start) & (self.known < end))
        return rows[self.known[rows].argsort(kind="stable")]

    def live(self, start: float = 0, end: float | None = None) -> Batch:
        """The records of these days, in the order in which they happened."""
        end = self.days if end is None else end
        rows, labelled = np.arange(*self.day.searchsorted([start, end])), self.labels_between(start, end)
        first = rows[: len(rows) * self.first_called_good]
        parts = self.events(rows), self.labels(first, first < 0), self.labels(labelled, self.is_fraud[labelled])
        moments = np.concatenate((self.day[rows], self.day[first], self.known[labelled]))
        return concatenated(parts)[moments.argsort(kind="stable")]

    def rate_ratio(self, served: np.ndarray, start: float, end: float) -> float:
        """The predicted share of frauds over the true one, among the events that were answered."""
        own = (self.day >= start) & (self.day < end) & ~np.isnan(served)
        return float(served[own].sum() / self.chances[own].sum()) if own.any() else np.nan

    def auc(self, served: np.ndarray, start: float, end: float) -> float:
        """As expected under the true chances, which is far steadier than by the few labels."""
        own = (self.day >= start) & (self.day < end)
        scores, chances = np.nan_to_num(served[own]), self.chances[own]
        truths = np.repeat([1, 0], len(scores))
        return float(roc_auc_score(truths, np.tile(scores, 2), sample_weight=np.append(chances, 1 - chances)))


def fraud_chances(engine: Engine, batch: Batch, served: np.ndarray) -> np.ndarray:
    """Writes each answer into `served`, by its event's id."""
    answers = engine.process(batch).predictions
    if "fraud" in answers.classes:
        ids, has_answer = np.array(batch.ids)[answers.positions], answers.probabilities.any(axis=1)
        served[ids[has_answer]] = answers.probabilities[has_answer, answers.classes.index("fraud")]
    return served


def run_live(payments: Payments, **settings: object) -> tuple[Engine, np.ndarray]:
    engine = Engine(EngineConfig.model_validate({"step": "1d"} | settings))
    return engine, fraud_chances(engine, payments.live(), np.full(len(payments.day), np.nan))


def run_loaded(payments: Payments, until: float, order: str, dated: bool = False, **settings: object) -> np.ndarray:
    """The days before `until` are loaded one topic after the other, and the rest happen live."""
    engine, served = Engine(EngineConfig.model_validate({"step": "1d"} | settings)), np.full(len(payments.day), np.nan)
    labelled = payments.labels_between(0, until)
    events = payments.events(np.flatnonzero(payments.day < until))
    labels = payments.labels(labelled, payments.is_fraud[labelled], dated)
    for batch in (events, labels) if order == "events first" else (labels, events):
        engine.process(batch)
    return fraud_chances(engine, payments.live(until), served)
