"""Drives an engine, or only its join, from a file's batches instead of from Kafka."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.model import ROUND
from driftchain.service.engine.output import Output
from driftchain.service.engine.safeguard import guarded
from driftchain.service.engine.waiting.agenda import Agenda
from driftchain.service.engine.waiting.join import Join, Told
from driftchain.service.engine.waiting.ledger import Ledger
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, LABEL, Label, Refusal
from driftchain.streams.state.scratch import temporary_root


def replay(engine: Engine, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Output]]:
    """Each batch beside what the engine made of it."""
    process = guarded(engine)
    for batch in batches:
        engine.room = engine.shelf.room()
        yield batch, process(batch)


class DryJoin:
    """The engine's join with no model behind it. It takes no event for a repeat."""

    def __init__(self, config: EngineConfig) -> None:
        self.classes: list[Label] = []
        self.counts, self._records = Counter[str](), 0
        self._join = Join(config, self.classes, self.counts, Ledger(temporary_root()))

    @property
    def unmatched(self) -> int:
        """Labels that have found no event so far."""
        return self.counts["labels_unmatched"] + self._join.waiting_labels

    def run(self, batch: Batch) -> Iterator[tuple[Told, Agenda]]:
        """Part after part."""
        start = 0
        while start < len(batch):
            told = self._join.tell(batch, start, ROUND - self._records % ROUND)
            contents = (1 + self._records + (told.kinds == EVENT).nonzero()[0]) << 32
            yield told, self._join.run(told, contents, np.full(len(told.kinds), np.nan))
            if self._join.reviews.is_due_after(told.batch.labels.codes >= 0):
                self._join.review(False)
            start, self._records = start + len(told.kinds), self._records + len(told.kinds)
            if self._records % ROUND == 0:
                self._join.tidy(None)
                self._join.ledger.reclaim_rows()


def settled(
    batches: Iterable[Batch], config: EngineConfig, on_unclear: Callable[[str | int, Refusal], None]
) -> Iterator[Batch]:
    """With every record an event or a label message, as the engine would tell. One that stays unclear is a label."""
    dry = DryJoin(config)
    for batch in filter(len, batches):
        kinds = []
        for told, agenda in dry.run(batch):
            kinds.append(np.where(told.kinds == EVENT, EVENT, LABEL))
            for position, refusal in agenda.refusals:
                if told.kinds[position] == EVENT_OR_LABEL:
                    on_unclear(told.batch.ids[position], refusal)
        is_event = np.concatenate(kinds) == EVENT
        cells = replace(batch.cells, ends=np.where(is_event, batch.cells.ends, batch.cells.starts))
        yield replace(batch, kinds=np.concatenate(kinds), cells=cells)
