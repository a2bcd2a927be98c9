"""Replays a file or a frame through an engine, and scores what it would have served."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.idle_settings import idle_settings
from driftchain.service.engine.lost_labels import lost_labels
from driftchain.service.engine.output import Output
from driftchain.service.replay.batches import replay
from driftchain.service.replay.label_delay import parse_delay
from driftchain.service.replay.scores import Scores
from driftchain.service.replay.source import SourceFile
from driftchain.service.survey.field_warnings import numeric_target
from driftchain.service.survey.in_passing import FirstRows, label_warnings
from driftchain.streams.batch import Batch
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL


class Backtest:
    """Iterate over it once, and then read its summary. The engine may have learned before."""

    def __init__(self, source: SourceFile, model: ModelConfig, engine: Engine, label_delay: str | None) -> None:
        self._source, self._model, self.engine, self._label_delay = source, model, engine, label_delay
        self._is_delayed, self._batches = any(parse_delay(label_delay)), source.batches()
        self.notes = self._check_head(source.head)
        self.scores, self._first_rows, self._faults = Scores(), FirstRows(), list[str]()
        self._before, self._step_before, self._unjoined_before = dict(engine.counts), engine.step, self._unjoined
        self._alarms = self._own_labels = 0
        self._seconds = 0.0

    def count(self, name: str) -> int:
        return self.engine.counts[name] - self._before[name]

    def __iter__(self) -> Iterator[tuple[Batch, Output]]:
        engine, source, started = self.engine, self._source, time.perf_counter()
        # BLAS threads only slow matrices of this size.
        with threadpool_limits(1):
            for batch, output in replay(engine, source.replayed(self._watched(self._batches), self._label_delay)):
                self.scores.add(output.scored)
                for position, refusal in output.refusals:
                    source.refuse_row(batch.ids[position], refusal)
                output.drift.extend(engine.note_rejects(len(batch), source.codes))
                source.codes.clear()
                self._faults += output.faults
                self._alarms += sum(message["kind"] == "alarm" for message in output.drift)
                if self._is_delayed:
                    self._check_none_lost()
                yield batch, output
        self._seconds = time.perf_counter() - started

    def summary(self) -> dict[str, Any]:
        engine, source = self.engine, self._source
        return {
            "events": self.count("events"),
            "rejected": source.rejected,
            "skipped": dict(source.file.skipped),
            "flagged": self.count("events_flagged") if engine.config.flags else None,
            "corrected": self.count("labels_corrected"),
            "label_delays": engine.label_delays,
            **(figures := self.scores.summary()),
            "streams": int(engine.gauges()["streams"]),
            "classes": len(engine.classes),
            "columns": int(engine.gauges()["columns"]),
            "entities": engine.entities,
            "importance": engine.importance,
            "steps": engine.step - self._step_before,
            "alarms": self._alarms,
            "warnings": self._warnings(figures),
            "seconds": round(self._seconds, 3),
            "events_per_second": round(self.count("events") / self._seconds),
        }

    def _watched(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            # Unlike delayed labels, the label messages that the file itself holds may match no event.
            self._own_labels += int(np.count_nonzero(batch.kinds == LABEL))
            self._first_rows.add(batch)
            yield batch

    def _warnings(self, figures: dict[str, Any]) -> list[str]:
        engine, file, counts = self.engine, self._source.file, {name: self.count(name) for name in self._before}
        warnings = [*file.notices, *self._first_rows.warnings(self._model, file.name, file.config, file.field_maps)]
        warnings += label_warnings(engine, counts, self._model, is_at_end=True)
        warnings += idle_settings(engine.config, engine.classes, engine.names.columns)
        warnings += lost_labels(engine.config, counts, engine.fullness).values()
        if (compare := file.config.compare) and figures["ranked"]:
            if missed := figures["ranked"]["labels"] - (figures["compare"] or {}).get("labels", 0):
                warnings.append(
                    f"compare: {missed:,} scored events have no probability from 0 to 1 in {excerpt(compare)}"
                )
        elif compare and figures["scored"]:
            warnings.append("compare needs to know the class that its probability is of; set positive")
        return warnings + self._faults

    def _check_head(self, head: Batch) -> list[str]:
        """Returns what is worth saying at once."""
        file, model = self._source.file, self.engine.config
        if (
            file.is_table
            and file.config.constant_label is None
            and not (field_map := file.field_maps[0]).roles["label"]
        ):
            raise UserError(f"{file.name} has no column named label; name it with --label ({field_map.listing})")
        if cause := numeric_target([label for label in head.labels.tolist() if label is not None], model.max_classes):
            raise UserError(cause)
        if np.isnan(head.times).all():
            if model.unlabelled_as is not None or (model.step_seconds and "step" in self._model.model_fields_set):
                setting = "label_wait" if model.unlabelled_as is not None else f"a step of {model.step}"
                raise UserError(
                    f"{setting} needs times: name their column with --time, or count labels, as in --step 500"
                )
            if model.step_seconds:
                return [f"the rows have no time, so a step is {model.max_step_labels:,} labels; see --time and --step"]
        return []

    @property
    def _unjoined(self) -> float:
        counts = self.engine.counts
        return counts["labels_unmatched"] + counts["labels_too_late"] + self.engine.gauges()["waiting_labels"]

    def _check_none_lost(self) -> None:
        if self._unjoined - self._unjoined_before > self._own_labels:
            cause = (
                "more events wait than fit: raise --max-waiting, give --scratch a larger disk, or shorten the delay"
                if self.count("events_sampled_out")
                else "they expired: set a longer --label-wait"
            )
            raise UserError(f"some delayed labels came after the engine had let their events go, because {cause}")
