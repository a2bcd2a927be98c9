"""Reads the tests on the positive class: when its ranking or its rate went wrong, and when that is over."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.service.engine.observations import Taught
from driftchain.service.monitoring import rare_tests as tests
from driftchain.service.monitoring.alarms import ANSWERS, Finding, Message, Moment
from driftchain.service.monitoring.climbs import likeliest_change
from driftchain.service.monitoring.rare_tests import EXPECTED, LESSONS, POSITIVES, RANKS, SERIALS, TIMES

_WITNESS = "positives"
_AUC_SLACK, _RATE_SLACK = 0.04, 1.6
_WINDOWS_TO_SETTLE, _WINDOWS_JUDGED = 16, 8
_ABOVE_CHANCE = 0.56  # an AUC that so many windows do not reach by luck


class Saved(TypedDict):
    watch: Floats  # the fields of WATCH
    positive: str | None
    windows: list[list[float]]  # the newest of the open episode


class RareWatch:
    def __init__(self, saved: Saved | None = None) -> None:
        self._records = np.array(saved["watch"]).view(tests.WATCH) if saved else np.zeros(1, tests.WATCH)
        self._watch: Any = self._records[0]
        self._positive, self._windows = (saved["positive"], list(saved["windows"])) if saved else (None, [])

    def state(self) -> Saved:
        return {"watch": self._records.view(np.float64), "positive": self._positive, "windows": self._windows}

    def see(self, taught: Taught) -> list[Finding]:
        dates, findings = taught.dates, list[Finding]()

        def found(at: int, outcome: str | None, change: Moment, evidence: Message) -> None:
            now, item, newest = self._now(taught, at), dates.items.item(at), dates.serials.item(at)
            findings.append(Finding(item, now, _WITNESS, ANSWERS, None, outcome, change, evidence, newest))

        if taught.positive.name != self._positive:
            if self._watch.alarmed:
                found(0, "silent", self._now(taught, 0), {"labels": int(self._watch.episode_labels)})
            self._start_over(taught.positive.name)
        arrays = (
            *(taught.is_positive, taught.expected, taught.ranks, taught.lifts),
            *(dates.serials, dates.answered_at, dates.events, taught.is_even),
        )
        at = tests.advance(0, *arrays, self._records)
        while at < len(taught.ranks):
            if not self._watch.alarmed:
                found(at, None, *self._begin(self._now(taught, at)))
            elif ending := self._check_recovery():
                found(at, *ending)
            at = tests.advance(at + 1, *arrays, self._records)
        return findings

    @staticmethod
    def _now(taught: Taught, at: int) -> Moment:
        return Moment(taught.dates.times.item(at), taught.dates.events.item(at))

    def _start_over(self, positive: str) -> None:
        self._records.view(np.float64)[:] = 0
        self._watch.heeds_from, self._watch.peak_height = np.inf, 1
        self._positive, self._windows = positive, []

    def _begin(self, now: Moment) -> tuple[Moment, Message]:
        watch = self._watch
        thresholds = [float(tests.threshold(watch, test)) for test in range(len(tests.SIZES))]
        run = watch.run[test := int(np.argmax(watch.cusum - thresholds))]
        since = Moment(float(watch.onset_time[test]), int(watch.onset_serial[test]))
        if test < tests.FIRST_RATE and run[POSITIVES] < tests.RECENT_POSITIVES:
            recent = watch.recent[:, watch.recent[2 + test] != 0]
            since = likeliest_change(recent[0], recent[1], recent[2 + test])
        evidence = {
            "test": "ranking" if test < tests.FIRST_RATE else "rate",
            **self._figures(run),
            "labels": int(run[LESSONS]),
            "log_likelihood_ratio": round(float(watch.cusum[test]), 1),
            "threshold": round(thresholds[test], 1),
        }
        for each in range(len(tests.SIZES)):
            tests.end_climb(watch, each)
        watch.alarmed, watch.heeds_from, watch.recent = 1, now.serial, 0
        return since, evidence

    def _check_recovery(self) -> tuple[str, Moment, Message] | None:
        watch = self._watch
        self._windows, watch.window = [*self._windows[1 - _WINDOWS_TO_SETTLE :], watch.window.tolist()], 0
        before, lately = self._auc(watch.calm), np.sum(self._windows[-2:], axis=0)
        least = before - _AUC_SLACK
        if len(self._windows) > 1 and self._is_sound(lately, max(least, min(before, _ABOVE_CHANCE))):
            outcome, watch.usual = "restored", watch.calm
        elif len(self._windows) == _WINDOWS_TO_SETTLE and self._is_sound(
            lately := np.sum(self._windows[-_WINDOWS_JUDGED:], axis=0), min(before, _ABOVE_CHANCE)
        ):
            outcome = "settled"
        else:
            return None
        evidence = {"labels": int(watch.episode_labels), **self._figures(lately)}
        first = self._windows[-2] if self._windows[-2][POSITIVES] else lately
        until = Moment(float(first[TIMES] / first[POSITIVES]), round(first[SERIALS] / first[POSITIVES]))
        watch.alarmed, watch.episode_labels, watch.heeds_from, self._windows = 0, 0, until.serial, []
        if outcome == "settled":
            watch.usual = watch.calm = 0
        return outcome, until, evidence

    def _is_sound(self, sums: Floats, least_auc: float) -> bool:
        habit = tests.habit(self._watch.calm)
        fewest, most = sums[EXPECTED] * min(habit, 1) / _RATE_SLACK, sums[EXPECTED] * max(habit, 1) * _RATE_SLACK
        return bool(fewest < sums[POSITIVES] <= most and self._auc(sums) >= least_auc)

    def _figures(self, sums: Floats) -> Message:
        return {
            "positive": self._positive,
            "positives": int(sums[POSITIVES]),
            "predicted_positives": round(float(sums[EXPECTED]), 1),
            "auc": round(self._auc(sums), 4) if sums[POSITIVES] else None,
            "auc_before": round(self._auc(self._watch.calm), 4),
        }

    def _auc(self, sums: Floats) -> float:
        """A positive's rank is among all events, the other positives too."""
        rate = min(self._watch.calm[POSITIVES] / max(self._watch.calm[LESSONS], 1), 0.9)
        return min(max(float((sums[RANKS] / sums[POSITIVES] - rate / 2) / (1 - rate)), 0.0), 1.0)
