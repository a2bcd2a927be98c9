"""Made-up card payments with planted frauds of three kinds, and the features of someone who knows the kinds.

A payment has an account, a terminal, an amount, a country and a number that means nothing. Nothing in one payment
alone tells a fraud from the rest, except for a slight lean of the amount.
"""

import time
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import joined
from driftchain.service.replay.label_delay import delay_labels
from driftchain.streams.batch import Batch, Coded, cells_of_table, coded

START, DAY, HOUR, MINUTE = 1_772_323_200.0, 86_400.0, 3600.0, 60.0
LABEL_DELAY, COUNTRIES = DAY, 8
ORACLE = {
    "learning_rate": 0.06,
    "max_leaf_nodes": 15,
    "min_samples_leaf": 40,
    "l2_regularization": 5,
    "early_stopping": False,
}
KINDS = ("burst", "terminal", "habit")
GOOD, BURST, TERMINAL, AMOUNT, COUNTRY = range(5)
TRUE_REASONS = {
    BURST: "account, by its recent activity",
    TERMINAL: "terminal, by its recent labels",
    AMOUNT: "amount, against this account's usual",
    COUNTRY: "country, against this account's usual",
}


@dataclass
class Payments:
    times: np.ndarray
    accounts: np.ndarray
    terminals: np.ndarray
    amounts: np.ndarray
    countries: np.ndarray
    noise: np.ndarray
    causes: np.ndarray
    # What only the generator knows: the amount in its account's standard deviations, and how usual the country is.
    oddness: np.ndarray
    country_chances: np.ndarray
    label_delay = "1d"

    @property
    def labels(self):
        return (self.causes != GOOD).astype(np.int64)

    @property
    def batch(self):
        count, names = len(self.times), ["account", "terminal", "country", "amount", "noise"]
        numbers = np.column_stack((np.zeros((count, 3)), self.amounts, self.noise))
        ids = zip("atc", (self.accounts, self.terminals, self.countries), strict=True)
        texts = {place: coded([f"{letter}{id}" for id in own.tolist()]) for place, (letter, own) in enumerate(ids)}
        streams, everywhere = Coded(np.zeros(count, np.int64), ["default"]), np.ones(count, bool)
        return Batch(
            *(list(range(count)), streams, self.times, cells_of_table(names, numbers, texts)),
            *(coded(self.labels.tolist()), np.zeros(count, np.int64), ~everywhere, everywhere),
        )

    def drift(self, day):
        """From this day on every amount is three times as large, and people pay in other countries."""
        is_late = self.times >= START + day * DAY
        self.amounts[is_late] *= 3
        self.countries[is_late] = (self.countries[is_late] + 1) % COUNTRIES
        return self

    def true_features(self):
        """From the labels that were known at the time, and from what only the generator knows."""
        ones, columns = np.ones(len(self.times)), [self.amounts, self.oddness, self.country_chances]
        for span in 3 * MINUTE, 10 * MINUTE, HOUR, DAY, 14 * DAY:
            columns.append(self._sums(self.accounts, ones, 1e-3, span))
        for days in 0.5, 1, 3, 7, 14:
            frauds, all = (self._sums(self.terminals, each, LABEL_DELAY, days * DAY) for each in (self.labels, ones))
            columns += [frauds, frauds / np.maximum(all, 1)]
        return np.column_stack(columns)

    def oracle(self, first_day, refit_days=3):
        """The probabilities of boosted trees on the true features, refitted on all the labels that are known."""
        features, days, chances = self.true_features(), (self.times - START) / DAY, np.zeros(len(self.times))
        for day in range(first_day, int(days[-1]) + 1, refit_days):
            known, due = days < day - LABEL_DELAY / DAY, (days >= day) & (days < day + refit_days)
            trees = HistGradientBoostingClassifier(**ORACLE).fit(features[known], self.labels[known])
            chances[due] = trees.predict_proba(features[due])[:, 1]
        return chances

    def _sums(self, ids, values, delay, span):
        keys = ids * 1e8 + (self.times - START)
        order = keys.argsort()
        running = np.append(0, values[order].cumsum())
        return (
            running[keys[order].searchsorted(keys - delay, "right")]
            - running[keys[order].searchsorted(keys - delay - span)]
        )


class Answers:
    """What an engine says to a batch of events whose labels come so late. `chances` are of the class 1."""

    def __init__(self, batch, label_delay, **settings):
        self.engine = Engine(config := EngineConfig(**settings))
        parts = (batch[start : start + 4096].trimmed() for start in range(0, len(batch), 4096))
        records = [part.trimmed() for part in delay_labels(parts, label_delay, config)]
        started = time.thread_time()
        outputs = list(map(self.engine.process, records))
        self.seconds, output = time.thread_time() - started, joined(outputs)
        assert not output.faults, output.faults
        answers, self.drift = output.predictions, output.drift
        self.chances = answers.probabilities[:, answers.classes.index(1)] if 1 in answers.classes else None
        self.flagged, self.reasons = answers.flagged, answers.reasons

    def first_reasons_right(self, causes, rows):
        """For each flagged fraud among these rows."""
        found = np.flatnonzero(rows & self.flagged & (causes != GOOD))
        return np.array([self.reasons[row][0].feature == TRUE_REASONS[causes[row]] for row in found]), causes[found]

    def daily_flag_rates(self, times):
        """From the first whole day with answers."""
        days = ((times - START) // DAY).astype(int)
        return (np.bincount(days, self.flagged) / np.bincount(days))[days[(self.chances > 0).argmax()] + 1 :]


def generate(kinds, seed, days=40, a_day=4000):
    """`kinds` is one of KINDS, or several joined by `+`."""
    random, count, people, shops = np.random.default_rng(seed), days * a_day, a_day // 2, a_day // 8
    eagerness = random.lognormal(0, 0.6, people)
    accounts, times = random.choice(people, count, p=eagerness / eagerness.sum()), random.uniform(0, days * DAY, count)
    # Honest people also pay again within the hour.
    again = random.random(count) < 0.08
    accounts[again], times[again] = (
        np.roll(accounts, 1)[again],
        np.roll(times, 1)[again] + random.exponential(HOUR / 2, count)[again],
    )
    causes, terminals = np.full(count, GOOD), random.integers(shops, size=count)

    if "burst" in kinds:
        for first in random.choice(count // 16, count // 1200, replace=False) * 16:
            own = slice(first, first + (size := random.integers(4, 13)))
            accounts[own], causes[own] = random.integers(people), BURST
            times[own] = times[first] + random.exponential(4 * MINUTE, size).cumsum()
    if "terminal" in kinds:
        for _ in range(count // 4000):
            since = times - random.uniform(-5, days) * DAY
            is_open = (terminals == random.integers(shops)) & (since > 0) & (since < random.uniform(5, 12) * DAY)
            causes[is_open & (random.random(count) < 0.6)] = TERMINAL

    levels, spreads = random.normal(3.5, 1.1, people), random.uniform(0.2, 0.45, people)
    homes = random.integers(COUNTRIES, size=(2, people))
    chances = 0.86 * np.eye(COUNTRIES)[homes[0]] + 0.136 * np.eye(COUNTRIES)[homes[1]] + 0.004 / COUNTRIES
    oddness = random.normal(size=count)
    countries = (chances[accounts].cumsum(axis=1)[:, :-1] < random.random(count)[:, None]).sum(axis=1)
    if "habit" in kinds:
        spends, travels = (draws := random.random(count)) < 0.004, draws > 0.997
        oddness[spends], causes[spends] = random.normal(4.5, 1, spends.sum()), AMOUNT
        elsewhere = (random.random((travels.sum(), COUNTRIES)) * (chances[accounts[travels]] < 0.01)).argmax(axis=1)
        countries[travels], causes[travels] = elsewhere, COUNTRY
    amounts = np.exp(levels[accounts] + spreads[accounts] * oddness).round(2)

    columns = START + times.round(), accounts, terminals, amounts, countries, random.normal(size=count).round(3), causes
    order = times.argsort()
    order = order[times[order] < days * DAY]
    return Payments(*(each[order] for each in (*columns, oddness, chances[accounts, countries])))
