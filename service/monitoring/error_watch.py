"""Reads the tests on errors and on log loss: whose answers got worse and since when, and when that is over."""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown, only_kept, room_for
from driftchain.service.engine.observations import Names, Scored
from driftchain.service.monitoring import error_tests as tests
from driftchain.service.monitoring import past_hours, slow_rise
from driftchain.service.monitoring.alarms import ANSWERS, Finding, Message, Moment
from driftchain.service.monitoring.chain_witness import new_record
from driftchain.service.monitoring.climbs import likeliest_change
from driftchain.service.monitoring.error_tests import CHAIN, MODEL
from driftchain.service.monitoring.scoring import Outcomes
from driftchain.service.monitoring.slow_rise import LossBlock, SlowRise

WITNESS = "errors"
MAX_STREAM_ALARMS = 50
# Log-likelihood ratios at which the other streams count as affected too, or as unharmed.
_OTHERS_AFFECTED, _OTHERS_UNHARMED = 6.0, -2.0
_LONGEST_WAIT_FOR_OTHERS = 512
_WINDOWS_TO_SETTLE = 32
_PROBED = 32  # labels, to see whether they come in the order of their events
_FOR_MORE_LOOKS = 1.0  # on the threshold
# An episode is over once the log loss is at most this many times what it was, plus the slack.
_RESTORED_RATIO, _RESTORED_SLACK = 1.15, 0.03
_SILENT_LABELS_PER_STREAM = 1000

# The answers are worse than the baseline once their log losses have added up to this much more than so many times its.
_BEHIND_BY, _BEHIND_RATIO = 50.0, 1.05
_SHORTEST_RUN_BEHIND, _LONGEST_RUN_BEHIND = 16, 256  # blocks
_WINDOW = "labels", "loss", "errors", "usual", "baseline", "serials", "times"


class Trouble(TypedDict):
    row: int
    stream: str | None
    loss_before: float
    windows: int
    last: list[float]  # the means of the last window, by _WINDOW


class Saved(TypedDict):
    table: Floats  # the fields of ROW, row after row; and so for TOTALS, RECENT and CLASS
    totals: Floats
    recent: Floats
    classes: Floats
    chain_record: Floats
    hours: Floats
    slow_rise: slow_rise.Saved
    behind: list[list[float]]  # the blocks since the answers were last ahead of the baseline
    open: list[Trouble]
    waited: int


class ErrorWatch:
    def __init__(self, names: Names, saved: Saved | None = None) -> None:
        self._names = names
        if saved:
            self._table = np.array(saved["table"]).view(tests.ROW)
            self._totals = np.array(saved["totals"]).view(tests.TOTALS)
            self._recent = np.array(saved["recent"]).view(tests.RECENT)
        else:
            self._table, self._totals = np.zeros(1, tests.ROW), np.zeros(1, tests.TOTALS)
            self._recent = np.zeros(tests.RECENT_LABELS, tests.RECENT)
            self._totals["peak_height"] = 1
        self._classes = np.array(saved["classes"] if saved else []).view(tests.CLASS)
        self._chain_record = np.array(saved["chain_record"]) if saved else new_record()
        self._hours = np.array(saved["hours"]) if saved else past_hours.no_hours()
        self._slow_rise = SlowRise(saved["slow_rise"] if saved else None)
        self._behind = list(saved["behind"]) if saved else []
        self._open = {each["row"]: each.copy() for each in saved["open"]} if saved else {}
        self._waited = saved["waited"] if saved else 0
        self._item, self._now, self._label = 0, Moment(math.nan, 0), Moment(math.nan, 0)  # of the label in hand

    def see(self, scored: Scored, outcomes: Outcomes) -> list[Finding]:
        if len(self._table) <= len(self._names.streams):
            self._table = grown(self._table, room_for(len(self._names.streams) + 1))
        self._classes, dates = grown(self._classes, scored.shares.shape[1]), scored.dates
        arrays = (
            *(scored.streams, dates.answered_at, dates.serials, dates.events),
            *(outcomes.wrong, outcomes.confidence, outcomes.loss),
            *(scored.labels, scored.margins, scored.shares, scored.arrival == "even"),
            *(self._chain_record, self._table, self._totals, self._recent, self._classes, self._hours),
        )
        findings: list[Finding] = []
        at, needs_look = tests.advance(0, *arrays)
        while at < len(scored.streams):
            self._item, self._now = dates.items.item(at), Moment(dates.times.item(at), dates.events.item(at))
            self._label = Moment(dates.answered_at.item(at), dates.serials.item(at))
            findings += self._decide(scored.streams.item(at) + 1, needs_look)
            at, needs_look = tests.advance(at + 1, *arrays)
        return findings

    def close_step(self, now: Moment) -> list[Finding]:
        """Ends the episodes of streams that have stopped sending labels."""
        totals, self._item, self._now = self._totals[0], 0, now
        oldest = totals["labels"] - _SILENT_LABELS_PER_STREAM * totals["streams"]
        silent = [row for row in self._open if row != MODEL and self._table[row]["last_label"] < oldest]
        return [self._end(row, "silent", now) for row in silent]

    def retire(self, slots: Ints, now: Moment) -> list[Finding]:
        rows, self._item, self._now = slots[slots + 1 < len(self._table)] + 1, 0, now
        findings = [self._end(row, "silent", now) for row in rows.tolist() if row in self._open]
        self._totals["streams"] -= np.count_nonzero(self._table["labels"][rows])
        self._table[rows] = 0
        self._recent["row"][np.isin(self._recent["row"], rows)] = MODEL
        return findings

    def keep_classes(self, kept: Mask) -> None:
        self._classes = only_kept(self._classes, kept)

    def state(self) -> Saved:
        return {
            "table": self._table.view(np.float64),
            "totals": self._totals.view(np.float64),
            "recent": self._recent.view(np.float64),
            "classes": self._classes.view(np.float64),
            "chain_record": self._chain_record,
            "hours": self._hours,
            "slow_rise": self._slow_rise.state(),
            "behind": self._behind,
            "open": list(self._open.values()),
            "waited": self._waited,
        }

    def _decide(self, stream_row: int, needs_look: bool) -> list[Finding]:
        findings = []
        for row in dict.fromkeys((stream_row, MODEL)) if needs_look else ():
            if row in self._open:
                findings.append(self._check_recovery(row))
            elif MODEL not in self._open and max(self._table["cusum"][row].tolist()) > tests.THRESHOLD[row != MODEL]:
                findings.append(self._check_errors(row))
        if self._totals[0]["block_labels"] >= tests.BLOCK_LABELS:
            findings.append(self._check_block())
        return [finding for finding in findings if finding]

    def _check_errors(self, row: int) -> Finding | None:
        track, totals = self._table[row], self._totals[0]
        scope = int(row != MODEL)
        progress = [tests.progress(track, scope, totals, test) for test in range(len(tests.SPOILED_SHARES))]
        test = int(np.argmax(progress))
        if progress[test] <= 1 or (blamed := self._blame(row, test, self._of_climb(row, test))) is None:
            return None
        run = track["run_labels"][test], track["run_errors"][test], track["cusum"][test]
        evidence = self._evidence(row, test, *run, tests.threshold(totals, scope, test))
        self._waited, since = 0, self._since(row, blamed, test)
        self._restart_tests(row)
        # A stream that the shared chain fits badly, or a newcomer that it serves badly, has not changed.
        if blamed != MODEL and (test == CHAIN or self._table["labels"][blamed] <= tests.MIN_LABELS[1]):
            return None
        return self._begin(blamed, since, evidence, float(self._table["calm_loss"][blamed]))

    def _since(self, row: int, blamed: int, test: int) -> Moment:
        track, labels = self._table[row], int(self._totals["labels"][0])
        recent = self._recent[:labels]
        if track["onset"][test] < labels - len(recent) and track["onset_serial"][test] < recent["serial"].min():
            return Moment(float(track["onset_time"][test]), int(track["onset_serial"][test]))
        recent = recent if blamed == MODEL else recent[recent["row"] == blamed]
        return likeliest_change(recent["serial"], recent["time"], recent["log_ratio"][:, test])

    def _of_climb(self, row: int, test: int) -> tests.Records:
        labels = int(self._totals["labels"][0])
        first = max(int(self._table["onset"][row, test]), labels - tests.RECENT_LABELS)
        recent: tests.Records = self._recent[np.arange(first, labels) % tests.RECENT_LABELS]
        return recent

    def _check_in_event_order(self) -> Finding | None:
        """Where delays vary, the labels of a change come thinly among those of older answers, which hide them."""
        totals, recent = self._totals[0], self._recent
        if totals["labels"] < len(recent) or np.count_nonzero(np.diff(recent["serial"][:_PROBED]) < 0) < _PROBED / 8:
            return None
        recent = recent[
            (recent["serial"] >= totals["grown_at"]) & (self._table["alarmed"][recent["row"].astype(int)] == 0)
        ]
        recent = recent[(-recent["serial"]).argsort(kind="stable")]
        sums = recent["log_ratio"][:, :CHAIN].cumsum(axis=0)
        thresholds = np.array([tests.threshold(totals, 0, test) + _FOR_MORE_LOOKS for test in range(CHAIN)])
        if not (sums > thresholds).any():
            return None
        oldest, test = map(int, np.unravel_index(np.argmax(sums - thresholds), sums.shape))
        if self._blame(MODEL, test, recent := recent[: oldest + 1]) != MODEL:
            return None
        errors = int(np.count_nonzero(recent["log_ratio"][:, test] > 0))
        evidence = self._evidence(MODEL, test, len(recent), errors, sums[oldest, test], thresholds[test])
        self._waited, since = 0, Moment(float(recent["time"][-1]), int(recent["serial"][-1]))
        return self._begin(MODEL, since, evidence, float(self._table["calm_loss"][MODEL]))

    def _evidence(self, row: int, test: int, labels: float, errors: float, log_ratio: float, limit: float) -> Message:
        return {
            "test": "chain_cusum" if test == CHAIN else "cusum",
            "labels": int(labels),
            "accuracy": round(float(1 - errors / labels), 4),
            "accuracy_before": round(float(1 - self._table["calm_error"][row]), 4),
            "log_likelihood_ratio": round(float(log_ratio), 1),
            "threshold": round(float(limit), 1),
        }

    def _blame(self, row: int, test: int, recent: tests.Records) -> int | None:
        """The row that the alarm belongs to, or None while the other streams have said too little to tell."""
        rows, streams = recent["row"].astype(np.int64), int(self._totals["streams"][0])
        suspect = row
        if row == MODEL:
            weights = recent["log_ratio"][:, test] * (self._table["alarmed"][rows] == 0)
            suspect = int(np.argmax(np.bincount(rows, weights)))
        of_others = recent["log_ratio"][rows != suspect].sum(axis=0)
        others = of_others[CHAIN] if test == CHAIN else of_others[:CHAIN].max()
        too_many = len(self._open) >= min(MAX_STREAM_ALARMS, max(3, streams // 2))
        if suspect == MODEL or streams <= 1 or too_many or others > _OTHERS_AFFECTED:
            return MODEL
        if others < _OTHERS_UNHARMED:
            return suspect
        self._waited += 1
        if self._waited < _LONGEST_WAIT_FOR_OTHERS:
            return None
        # Streams that arrive in long runs hide each other, so a second one in trouble speaks for all.
        return MODEL if self._open or others > 0 else suspect

    def _check_block(self) -> Finding | None:
        totals, names = self._totals[0], ("block_loss", "block_errors", "block_baseline")
        loss, error, baseline = (float(totals[name]) / tests.BLOCK_LABELS for name in names)
        for name in "block_labels", *names:
            totals[name] = 0
        if MODEL in self._open:
            return None
        if finding := self._check_in_event_order():
            return finding
        if rise := self._slow_rise.see(block := LossBlock(loss, error, *self._label, baseline)):
            last_time = past_hours.loss_last_time(self._hours, rise.before.time, block.time)
            if last_time < (rise.before.loss + rise.after.loss) / 2:
                return self._begin_at_block("adwin", rise.before, rise.after, rise.blocks)
            self._slow_rise.excuse()
        self._behind.append(list(block))
        excess = tests.BLOCK_LABELS * sum(each[0] - _BEHIND_RATIO * each[-1] for each in self._behind)
        if excess <= 0 or len(self._behind) > _LONGEST_RUN_BEHIND:
            self._behind = []
        if excess <= _BEHIND_BY or len(self._behind) < _SHORTEST_RUN_BEHIND:
            return None
        (loss, error, _, _, baseline), (_, _, time, serial, _) = np.mean(self._behind, 0).tolist(), self._behind[0]
        before = LossBlock(baseline, float(self._table["calm_error"][MODEL]), time, serial, baseline)
        return self._begin_at_block("baseline", before, before._replace(loss=loss, error=error), len(self._behind))

    def _begin_at_block(self, test: str, before: LossBlock, after: LossBlock, blocks: int) -> Finding:
        evidence = {
            "test": test,
            "labels": blocks * tests.BLOCK_LABELS,
            "accuracy": round(1 - after.error, 4),
            "accuracy_before": round(1 - before.error, 4),
            "log_loss": round(after.loss, 4),
        }
        self._table["calm_loss"][MODEL] = before.loss
        return self._begin(MODEL, Moment(after.time, int(after.serial)), evidence, before.loss)

    def _begin(self, row: int, since: Moment, evidence: Message, loss_before: float) -> Finding:
        stream, track = None if row == MODEL else self._names.streams[row - 1], self._table[row]
        self._open[row] = {"row": row, "stream": stream, "loss_before": loss_before, "windows": 0, "last": []}
        self._restart_tests(row)
        # Until now the model could not have known, so the labels that are still on their way say nothing new.
        track["alarmed"], track["heeds_from"], self._totals["alarms"] = 1, self._now.serial, len(self._open)
        # What this change added to the other tests must not count towards a second alarm.
        cleared = slice(None) if row == MODEL else MODEL
        self._table["cusum"][cleared] = self._table["peak"][cleared] = 0
        self._recent["log_ratio"][slice(None) if row == MODEL else self._recent["row"] == row] = 0
        if row == MODEL:
            self._slow_rise, self._behind = SlowRise(), []
        evidence = evidence | {"log_loss_before": round(loss_before, 4)}
        return Finding(self._item, self._now, WITNESS, ANSWERS, stream, None, since, evidence, self._label.serial)

    def _restart_tests(self, row: int) -> None:
        for test in range(len(tests.SPOILED_SHARES)):
            tests.end_climb(self._table[row], int(row != MODEL), self._totals[0], test)

    def _check_recovery(self, row: int) -> Finding | None:
        track, trouble = self._table[row], self._open[row]
        if track["window_labels"] < tests.RECOVERY_WINDOW[row != MODEL]:
            return None
        earlier, trouble["last"] = trouble["last"], self._take_window(row)
        trouble["windows"] += 1
        if not earlier:
            return None
        # Two windows, so that one lucky run does not end an episode that would then begin again.
        _, loss, error, usual, baseline, _, _ = np.mean([earlier, trouble["last"]], axis=0).tolist()
        is_restored = loss <= _RESTORED_RATIO * usual + _RESTORED_SLACK
        if loss > baseline or not (is_restored or trouble["windows"] >= _WINDOWS_TO_SETTLE):
            return None
        if not is_restored:
            track["calm_loss"], track["calm_error"], track["calm_excess"] = loss, error, 0
        if not is_restored and row == MODEL:
            self._classes[:] = 0
        until = Moment(earlier[-1], round(earlier[-2]))
        return self._end(row, "restored" if is_restored else "settled", until, log_loss=round(loss, 4))

    def _take_window(self, row: int) -> list[float]:
        track = self._table[row]
        means = [float(track[f"window_{name}"] / max(track["window_labels"], 1)) for name in _WINDOW]
        for name in _WINDOW:
            track[f"window_{name}"] = 0
        return means

    def _end(self, row: int, outcome: str, until: Moment, **figures: float) -> Finding:
        track, trouble = self._table[row], self._open.pop(row)
        evidence = {"labels": int(track["episode_labels"]), **figures}
        self._take_window(row)
        self._totals["alarms"], track["heeds_from"] = len(self._open), until.serial
        track["alarmed"] = track["episode_labels"] = 0
        for name in ("loss", "error", "excess"):
            track[name] = track[f"calm_{name}"]
        evidence["log_loss_before"] = round(trouble["loss_before"], 4)
        return Finding(self._item, self._now, WITNESS, ANSWERS, trouble["stream"], outcome, until, evidence)
