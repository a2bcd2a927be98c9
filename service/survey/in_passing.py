"""The warnings of `check`, for `backtest` and `serve`: from a sample small enough to hold neither up."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.survey.findings import NO_LABEL, ONE_CLASS, Sample, survey
from driftchain.streams.batch import Batch, concatenated
from driftchain.streams.decode.field_map import FieldMap
from driftchain.streams.decode.topics import TopicConfig

MOST_ROWS, MOST_CELLS = 4000, 40_000
_EVENTS_TO_JUDGE_LABELS = 200


class FirstRows:
    def __init__(self) -> None:
        self._parts: list[Batch] = []
        self.rows = self._cells = 0

    @property
    def is_full(self) -> bool:
        return self.rows >= MOST_ROWS or self._cells >= MOST_CELLS

    def add(self, batch: Batch) -> None:
        if len(batch) and not self.is_full:
            cells = (batch.cells.ends - batch.cells.starts)[: MOST_ROWS - self.rows].cumsum()
            count = min(int(cells.searchsorted(MOST_CELLS - self._cells)) + 1, len(cells))
            self._parts.append(batch[:count].trimmed())
            self.rows, self._cells = self.rows + count, self._cells + int(cells[count - 1])

    def warnings(self, model: ModelConfig, name: str, config: TopicConfig, field_maps: Sequence[FieldMap]) -> list[str]:
        read = concatenated(self._parts)
        sample = Sample(name, False, config, read, np.arange(len(read)), False, Counter(), list(field_maps))
        warnings: list[str] = survey([sample], model, is_in_passing=True)["warnings"]
        return warnings


def label_warnings(engine: Engine, counts: Mapping[str, int], model: ModelConfig, is_at_end: bool) -> list[str]:
    """`is_at_end` of a file. On a topic, labels may yet come."""
    warnings = []
    learned, stray = (
        counts["labels_learned"],
        counts["labels_unmatched"] + engine.gauges()["waiting_labels"] * is_at_end,
    )
    is_due = is_at_end or counts["events"] >= _EVENTS_TO_JUDGE_LABELS
    has_label_topic = not is_at_end and any(topic.role == "labels" for topic in model.topics.values())
    if is_due and not (learned or stray or has_label_topic):
        warnings.append(NO_LABEL + ("" if is_at_end else ", unless the first is still to come"))
    if len(engine.classes) == 1 and model.unlabelled_as is None and (is_at_end or learned >= _EVENTS_TO_JUDGE_LABELS):
        warnings.append(ONE_CLASS)
    if stray > learned - counts["labels_assumed"]:
        warnings.append("most labels match no event: the ids or streams differ, or the events are older than the input")
    return warnings
