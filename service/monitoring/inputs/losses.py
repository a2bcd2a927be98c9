"""Finds that most of the input is being lost: records that are rejected, and labels that find no event.

Each is a count that rises with every loss and falls with everything else. It ends the fault when it is back at 0.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Answered
from driftchain.service.monitoring.alarms import Moment
from driftchain.service.monitoring.inputs.faults import Fault

Handle = tuple[()]
LEAD = 100  # of the losses over the rest
_REMIND_EVERY = 256  # events
_MOST_AT_ONCE = 8  # labels between two events, since a file of them may come a moment before its events
_FEWEST_LABELS, _MEMORY, _RARELY = 400, 4000, 0.25
_STRAYS: np.dtype[Any] = np.dtype(
    (np.record, [(name, "f8") for name in ("lead", "is_faulty", "labels", "rate", "onset_time", "onset_serial")])
)


class SavedRejects(TypedDict):
    lead: int
    since: list[float]
    is_faulty: bool
    reasons: dict[str, int]


class RejectWatch:
    name = "rejects"

    def __init__(self, saved: SavedRejects | None = None) -> None:
        self.lead, self._is_faulty = (saved["lead"], saved["is_faulty"]) if saved else (0, False)
        self._since = Moment(saved["since"][0], int(saved["since"][1])) if saved else Moment(0.0, 0)
        self._reasons = Counter(saved["reasons"] if saved else {})

    def state(self) -> SavedRejects:
        reasons = dict(self._reasons)
        return {"lead": self.lead, "since": list(self._since), "is_faulty": self._is_faulty, "reasons": reasons}

    def see(self, taken: int, rejects: Mapping[str, int], now: Moment) -> None:
        if not self.lead:
            self._since, self._reasons = now, Counter()
        self._reasons.update(rejects)
        self.lead = min(max(self.lead + sum(rejects.values()) - taken, 0), 2 * LEAD)
        self._is_faulty = self.lead >= (1 if self._is_faulty else LEAD)

    def faults(self) -> dict[Handle, Fault]:
        if not self._is_faulty:
            return {}
        return {(): Fault("rejects", None, None, self._since, details={"reason": self._reasons.most_common(1)[0][0]})}

    def ended(self, handle: Handle) -> None:
        pass

    def accept(self, handle: Handle) -> None:
        self.lead, self._is_faulty = 0, False

    def toughen(self, handle: Handle) -> None:
        pass


class StrayWatch:
    """It is off where many labels usually come before their events, or are for events that the model never gets."""

    name = "strays"

    def __init__(self, saved: Floats | None = None) -> None:
        self._records = np.zeros(1, _STRAYS) if saved is None else np.array(saved).view(_STRAYS)

    def state(self) -> Floats:
        return self._records.view(np.float64)

    def see(self, answered: Answered) -> Iterator[int]:
        """Stops at each event after which `faults` must be read."""
        at, arrays = -1, (answered.first, answered.times, answered.labels_before, self._records)
        while (at := _advance(at + 1, *arrays)) < len(answered.items):
            yield at

    def faults(self) -> dict[Handle, Fault]:
        own: Any = self._records[0]
        since = Moment(float(own.onset_time), int(own.onset_serial))
        return {(): Fault("stray_labels", None, None, since)} if own.is_faulty else {}

    def ended(self, handle: Handle) -> None:
        pass

    def accept(self, handle: Handle) -> None:
        self._records[:] = 0

    def toughen(self, handle: Handle) -> None:
        pass


@compiled
def _advance(start: int, first: int, times: Floats, labels: Ints, records: Any) -> int:
    own = records[0]
    for at in range(start, len(times)):
        joined, strays, was_faulty = labels[at, 0], labels[at, 1], own.is_faulty > 0
        if own.lead == 0:
            own.onset_time, own.onset_serial = times[at], first + at
        if own.labels >= _FEWEST_LABELS and own.rate < _RARELY:
            own.lead = min(max(own.lead + min(strays - joined, _MOST_AT_ONCE), 0.0), 2.0 * LEAD)
        own.is_faulty = own.lead >= (1 if was_faulty else LEAD)
        count = joined + strays
        if count and not own.is_faulty:
            own.labels += min(count, _MOST_AT_ONCE)
            own.rate += (strays / count - own.rate) * min(count, _MOST_AT_ONCE) / min(own.labels, _MEMORY)
            own.lead *= own.rate < _RARELY
        if was_faulty != (own.is_faulty > 0) or (was_faulty and (first + at) % _REMIND_EVERY == 0):
            return at
    return len(times)
