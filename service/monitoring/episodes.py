"""Makes episodes of what the tests find: one alarm, with its scope and evidence, and later one recovery."""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown, room_for
from driftchain.service.engine.observations import Names, Scored
from driftchain.service.monitoring import error_tests as tests
from driftchain.service.monitoring import slow_rise
from driftchain.service.monitoring.chain_witness import new_record
from driftchain.service.monitoring.error_tests import CHAIN, MODEL
from driftchain.service.monitoring.scoring import Outcomes
from driftchain.service.monitoring.slow_rise import LossBlock, SlowRise

Message = dict[str, Any]

MAX_STREAM_ALARMS = 50
# Log-likelihood ratios at which the other streams count as affected too, or as unharmed.
_OTHERS_AFFECTED, _OTHERS_UNHARMED = 6.0, -2.0
_LONGEST_WAIT_FOR_OTHERS = 512
_WINDOWS_TO_SETTLE = 32
# An episode is over once the log loss is at most this many times what it was, plus the slack.
_RESTORED_RATIO, _RESTORED_SLACK = 1.15, 0.03
_SILENT_LABELS_PER_STREAM = 1000


class Saved(TypedDict):
    table: Floats  # the fields of ROW, row after row; and so for TOTALS and RECENT
    totals: Floats
    recent: Floats
    chain_record: Floats
    slow_rise: slow_rise.Saved
    open: list[Message]
    unsent: list[Message]
    count: int
    waited: int


class Episodes:
    """Its messages hold times in seconds, and no step; the monitor completes them."""

    def __init__(self, names: Names, state: Saved | None = None) -> None:
        self._names = names
        if state:
            self._table = np.array(state["table"]).view(tests.ROW)
            self._totals = np.array(state["totals"]).view(tests.TOTALS)
            self._recent = np.array(state["recent"]).view(tests.RECENT)
        else:
            self._table, self._totals = np.zeros(1, tests.ROW), np.zeros(1, tests.TOTALS)
            self._recent = np.zeros(tests.RECENT_LABELS, tests.RECENT)
            self._totals["peak_height"] = 1
        self._block = self._totals.view(np.float64)[tests.BLOCK]
        self._chain_record = np.array(state["chain_record"]) if state else new_record()
        self._slow_rise = SlowRise(state["slow_rise"] if state else None)
        self._open: dict[int, Message] = {each["row"]: dict(each) for each in state["open"]} if state else {}
        self._unsent: list[Message] = list(state["unsent"]) if state else []
        self._count: int = state["count"] if state else 0
        self._waited: int = state["waited"] if state else 0

    def see(self, scored: Scored, outcomes: Outcomes) -> list[Message]:
        if len(self._table) <= len(self._names.streams):
            self._table = grown(self._table, room_for(len(self._names.streams) + 1))
        arrays = (
            *(scored.streams, scored.times, outcomes.wrong, outcomes.confidence, outcomes.loss),
            *(scored.labels, scored.margins, self._chain_record, self._table, self._totals, self._recent),
        )
        messages: list[Message] = []
        at, needs_look = tests.advance(0, *arrays)
        while at < len(scored.streams):
            time, row = float(scored.times[at]), int(scored.streams[at]) + 1
            messages += [message | {"time": time} for message in self._decide(row, time, needs_look)]
            at, needs_look = tests.advance(at + 1, *arrays)
        return messages

    def close_step(self) -> list[Message]:
        """Ends the episodes of streams that have stopped sending labels."""
        messages, self._unsent = self._unsent, []
        for row in [row for row in self._open if row != MODEL]:
            totals = self._totals[0]
            if totals["labels"] - self._table[row]["last_label"] > _SILENT_LABELS_PER_STREAM * totals["streams"]:
                messages.append(self._end(row, "silent"))
        return messages

    def retire(self, slots: Ints) -> None:
        rows = slots[slots + 1 < len(self._table)] + 1
        self._unsent += [self._end(row, "silent") for row in rows.tolist() if row in self._open]
        self._totals["streams"] -= np.count_nonzero(self._table["labels"][rows])
        self._table[rows] = 0
        self._recent["row"][np.isin(self._recent["row"], rows)] = MODEL

    def open_alarms(self) -> list[Message]:
        return [episode["subject"] for episode in self._open.values()]

    def state(self) -> Saved:
        return {
            "table": self._table.view(np.float64),
            "totals": self._totals.view(np.float64),
            "recent": self._recent.view(np.float64),
            "chain_record": self._chain_record,
            "slow_rise": self._slow_rise.state(),
            "open": list(self._open.values()),
            "unsent": self._unsent,
            "count": self._count,
            "waited": self._waited,
        }

    def _decide(self, stream_row: int, time: float, needs_look: bool) -> list[Message]:
        messages = []
        for row in dict.fromkeys((stream_row, MODEL)) if needs_look else ():
            if row in self._open:
                messages.append(self._check_recovery(row))
            elif MODEL not in self._open and max(self._table["cusum"][row].tolist()) > tests.THRESHOLD[row != MODEL]:
                messages.append(self._check_errors(row))
        if self._block[0] >= tests.BLOCK_LABELS:
            messages.append(self._check_slow_rise(time))
        return [message for message in messages if message]

    def _check_errors(self, row: int) -> Message | None:
        track, totals = self._table[row], self._totals[0]
        scope = int(row != MODEL)
        progress = [tests.progress(track, scope, totals, test) for test in range(len(tests.SPOILED_SHARES))]
        test = int(np.argmax(progress))
        if progress[test] <= 1 or (blamed := self._blame(row, test)) is None:
            return None
        evidence = {
            "test": "chain_cusum" if test == CHAIN else "cusum",
            "since": float(track["onset_time"][test]),
            "labels": int(track["run_labels"][test]),
            "accuracy": round(float(1 - track["run_errors"][test] / track["run_labels"][test]), 4),
            "accuracy_before": round(float(1 - track["calm_error"]), 4),
            "log_likelihood_ratio": round(float(track["cusum"][test]), 1),
            "threshold": round(float(tests.threshold(totals, scope, test)), 1),
        }
        self._waited = 0
        self._restart_tests(row)
        # A stream that the shared chain fits badly, or a newcomer that it serves badly, has not changed.
        if blamed != MODEL and (test == CHAIN or self._table["labels"][blamed] <= tests.MIN_LABELS[1]):
            return None
        return self._begin(blamed, evidence, float(self._table["calm_loss"][blamed]))

    def _blame(self, row: int, test: int) -> int | None:
        """The row that the alarm belongs to, or None while the other streams have said too little to tell."""
        labels, streams = int(self._totals["labels"][0]), int(self._totals["streams"][0])
        first = max(int(self._table["onset"][row, test]), labels - tests.RECENT_LABELS)
        recent = self._recent[np.arange(first, labels) % tests.RECENT_LABELS]
        rows = recent["row"].astype(np.int64)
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

    def _check_slow_rise(self, time: float) -> Message | None:
        _, loss, error = (self._block / tests.BLOCK_LABELS).tolist()
        self._block[:] = 0
        if MODEL in self._open or (rise := self._slow_rise.see(LossBlock(loss, error, time))) is None:
            return None
        evidence = {
            "test": "adwin",
            "since": rise.after.time,
            "labels": rise.blocks * tests.BLOCK_LABELS,
            "accuracy": round(1 - rise.after.error, 4),
            "accuracy_before": round(1 - rise.before.error, 4),
            "log_loss": round(rise.after.loss, 4),
        }
        return self._begin(MODEL, evidence, rise.before.loss)

    def _begin(self, row: int, evidence: Message, loss_before: float) -> Message:
        self._count += 1
        stream = None if row == MODEL else self._names.streams[row - 1]
        subject = {"scope": "model" if row == MODEL else "stream", "stream": stream, "episode": self._count}
        self._open[row] = {"row": row, "subject": subject, "loss_before": loss_before, "windows": 0, "loss": math.inf}
        self._restart_tests(row)
        self._table["alarmed"][row], self._totals["alarms"] = 1, len(self._open)
        # What this change added to the other tests must not count towards a second alarm.
        cleared = slice(None) if row == MODEL else MODEL
        self._table["cusum"][cleared] = self._table["peak"][cleared] = 0
        if row == MODEL:
            self._slow_rise = SlowRise()
        return {"kind": "alarm", **subject, "evidence": evidence | {"log_loss_before": round(loss_before, 4)}}

    def _restart_tests(self, row: int) -> None:
        for test in range(len(tests.SPOILED_SHARES)):
            tests.end_climb(self._table[row], int(row != MODEL), self._totals[0], test)

    def _check_recovery(self, row: int) -> Message | None:
        track, episode = self._table[row], self._open[row]
        window = tests.RECOVERY_WINDOW[row != MODEL]
        if track["window_labels"] < window:
            return None
        loss, error = float(track["window_loss"]) / window, float(track["window_errors"]) / window
        track["window_labels"] = track["window_loss"] = track["window_errors"] = 0
        # Two windows, so that one lucky run does not end an episode that would then begin again.
        lately = (loss + episode["loss"]) / 2
        episode["windows"], episode["loss"] = episode["windows"] + 1, loss
        restored = lately <= _RESTORED_RATIO * episode["loss_before"] + _RESTORED_SLACK
        if not restored and episode["windows"] < _WINDOWS_TO_SETTLE:
            return None
        if not restored:
            track["calm_loss"], track["calm_error"] = lately, error
            track["calm_excess"] = 0
        return self._end(row, "restored" if restored else "settled", log_loss=round(lately, 4))

    def _end(self, row: int, outcome: str, **figures: float) -> Message:
        track, episode = self._table[row], self._open.pop(row)
        self._totals["alarms"] = len(self._open)
        labels = episode["windows"] * tests.RECOVERY_WINDOW[row != MODEL] + int(track["window_labels"])
        track["alarmed"] = track["window_labels"] = track["window_loss"] = track["window_errors"] = 0
        for name in ("loss", "error", "excess"):
            track[name] = track[f"calm_{name}"]
        evidence = {"labels": labels, **figures, "log_loss_before": round(episode["loss_before"], 4)}
        return {"kind": "recovered", **episode["subject"], "outcome": outcome, "evidence": evidence}
