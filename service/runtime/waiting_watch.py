"""Measures the room that a model's waiting events have, and logs when labels are being lost or soon will be."""

import logging
import math
import time

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.lost_labels import lost_labels

log = logging.getLogger(__name__)

MEASURE_SECONDS, WARN_SECONDS = 2.0, 600.0
# A replay must stop at each change of the room, so small ones are passed over.
LEAST_CHANGE = 0.05


class WaitingWatch:
    def __init__(self, model: str, engine: Engine) -> None:
        self._model, self._engine = model, engine
        self._measured_at, self._counts = -math.inf, dict(engine.counts)
        self._warned_at: dict[str, float] = {}

    def room(self) -> int | None:
        had = self._engine.room
        if (now := time.monotonic()) < self._measured_at + MEASURE_SECONDS:
            return had
        self._measured_at, room = now, self._engine.shelf.room()
        return room if had is None or (room is not None and abs(room - had) > LEAST_CHANGE * had) else had

    def report(self) -> None:
        """Call after each commit."""
        engine, now = self._engine, time.monotonic()
        added = {name: count - self._counts.get(name, 0) for name, count in engine.counts.items()}
        for cause, warning in lost_labels(engine.config, added, engine.fullness).items():
            if now >= self._warned_at.get(cause, -math.inf) + WARN_SECONDS:
                log.warning("%s", warning, extra={"model": self._model})
                self._warned_at[cause], self._counts[cause] = now, engine.counts.get(cause, 0)
        if added["relearnings"]:
            log.info(
                "learned the stored events again, by what is now known of their labels", extra={"model": self._model}
            )
            self._counts["relearnings"] = engine.counts["relearnings"]
