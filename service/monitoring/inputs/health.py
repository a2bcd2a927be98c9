"""Runs every test on the input, and has their faults judged in the order of the events."""

from collections.abc import Mapping
from heapq import merge
from itertools import repeat
from typing import TypedDict

from driftchain.models.arrays import Floats, Ints
from driftchain.service.engine.observations import Answered, Names
from driftchain.service.monitoring.alarms import Finding, Moment
from driftchain.service.monitoring.inputs import faults, fields, losses, silence


class Saved(TypedDict):
    faults: faults.Saved
    fields: fields.Saved
    silence: silence.Saved
    strays: Floats
    rejects: losses.SavedRejects


class InputHealth:
    def __init__(self, names: Names, saved: Saved | None = None) -> None:
        self.faults = faults.Faults(saved["faults"] if saved else None)
        self._fields = fields.FieldWatch(names, saved["fields"] if saved else None)
        self._silence = silence.SilenceWatch(names, saved["silence"] if saved else None)
        self._strays = losses.StrayWatch(saved["strays"] if saved else None)
        self._rejects = losses.RejectWatch(saved["rejects"] if saved else None)

    def state(self) -> Saved:
        return {
            "faults": self.faults.state(),
            "fields": self._fields.state(),
            "silence": self._silence.state(),
            "strays": self._strays.state(),
            "rejects": self._rejects.state(),
        }

    def see(self, answered: Answered) -> list[Finding]:
        watches: list[faults.Watch] = [self._fields, self._strays, self._silence]
        stops, findings = (self._fields.see(answered), self._strays.see(answered), self._silence.see(answered)), []
        # A watch runs on only once its stop has been dealt with.
        for at, which in merge(*(zip(own, repeat(which)) for which, own in enumerate(stops))):
            now = Moment(answered.times.item(at), answered.first + at + 1)
            findings += self.faults.review(watches[which], answered.items.item(at), now)
        return findings

    @property
    def counts_rejects(self) -> bool:
        return self._rejects.lead > 0

    def see_rejects(self, taken: int, rejects: Mapping[str, int], now: Moment) -> list[Finding]:
        self._rejects.see(taken, rejects, now)
        return self.faults.review(self._rejects, 0, now)

    def close_step(self, reliance: dict[str, float], label_delay: float) -> None:
        self._fields.rely_on(reliance)
        self._silence.label_delay = label_delay

    def retire_streams(self, slots: Ints, now: Moment) -> list[Finding]:
        self._fields.retire_streams(slots)
        self._silence.retire_streams(slots)
        return [*self.faults.review(self._fields, 0, now, True), *self.faults.review(self._silence, 0, now, True)]

    def retire_columns(self, slots: Ints, now: Moment) -> list[Finding]:
        self._fields.retire_columns(slots)
        return self.faults.review(self._fields, 0, now, True)
