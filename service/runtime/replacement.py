"""What a rollback, an import or a reset keeps and discards."""

from collections.abc import Iterator

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.saving import new_engine
from driftchain.streams.records import Start
from driftchain.streams.state.shelf import Shelf


class Replacement:
    def __init__(
        self, new: Engine, current: Engine | None, keeps_waiting: bool, moves: Start | None, config: EngineConfig
    ) -> None:
        """`moves` says where the input will be read from, if not from where it stopped."""
        self._new, self._current = new, current
        self._why_not = None
        if not keeps_waiting:
            self._why_not = "a reset forgets them"
        elif moves == "earliest":
            self._why_not = "the input is read again"
        elif moves and config.unlabelled_as is not None:
            self._why_not = "their labels may be skipped, and they would then be taken for unlabelled"
        # The model's own belong to its input. A file's are of use only where there are none.
        source = current if current and (any(_waiting(current)) or not any(_waiting(new))) else new
        self._source = None if self._why_not else source

    def described(self, name: str, is_damaged: bool) -> Iterator[str]:
        if is_damaged:
            yield f"Discards all that {name} had learned, and its waiting events, which cannot be read."
        elif self._current:
            learned = self._current.counts["labels_learned"]
            yield f"Discards {name} as it is at step {self._current.step:,}, with {learned:,} labels learned."
        for engine, whose in (self._current, "its"), (self._new, "the file's"):
            if engine and (any(counts := _waiting(engine)) or engine is self._current):
                what = f"{whose} {counts[0]:,} waiting events" + f" and {counts[1]:,} early labels" * bool(counts[1])
                why = self._why_not or "the model has its own"
                yield f"Keeps {what}." if engine is self._source else f"Discards {what}, since {why}."

    def engine_on(self, shelf: Shelf) -> Engine:
        """The current engine is on this shelf, and is spent."""
        if self._source and self._source is self._current:
            self._new.take_waiting_from(self._source)
            return self._new
        return new_engine(self._new.config, self._new.state(waiting="whole" if self._source else "none"), shelf)


def _waiting(engine: Engine) -> tuple[int, int]:
    gauges = engine.gauges()
    return int(gauges["waiting_events"]), int(gauges["waiting_labels"])
