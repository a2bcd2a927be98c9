"""`driftchain backtest`: replay a file through the engine and score what it would have served."""

import gzip
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from threadpoolctl import threadpool_limits

from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.cli.progress import show_progress
from driftchain.service.cli.source import Reading, SourceFile
from driftchain.service.cli.summary import Scores, as_text
from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.idle_settings import idle_settings
from driftchain.service.engine.lost_labels import lost_labels
from driftchain.service.replay.batches import replay
from driftchain.service.replay.label_delay import parse_delay
from driftchain.streams.batch import Batch
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL
from driftchain.streams.messages import drift_message, prediction_messages
from driftchain.streams.state.shelf import Shelf, temporary_shelf


@dataclass(frozen=True)
class Outputs:
    predictions: Path | None = None
    drift: Path | None = None
    report: Path | None = None
    state: Path | None = None


def run(
    file: Path,
    model: ModelConfig,
    topic: str | None,
    reading: Reading,
    label_delay: str | None,
    outputs: Outputs,
    as_json: bool,
    scratch: Path | None = None,
) -> None:
    announce_compiling()
    source = SourceFile(file, model, topic, reading)
    with temporary_shelf(scratch) as shelf:
        summary = _backtest(source, model, label_delay, outputs, shelf)
    source.print_rejects()
    if not summary["scored"] + summary["unanswered"]:
        print("nothing was scored: no label was learned; --label names the field that holds it", file=sys.stderr)
    for warning in summary["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(json.dumps(summary) if as_json else as_text(summary))


def _backtest(
    source: SourceFile, model: ModelConfig, label_delay: str | None, outputs: Outputs, shelf: Shelf
) -> dict[str, Any]:
    paths = [path.resolve() for path in (source.file.path, *vars(outputs).values()) if path]
    if len(set(paths)) < len(paths):
        raise UserError("the input and each output must be different files")
    if Path("-") in vars(outputs).values():
        raise UserError("standard output carries the summary, so give each output a file")
    is_delayed = any(parse_delay(label_delay))
    head = next(batches := source.batches())
    _check_head(head, source, model)
    own_labels = _LabelMessageCount(chain([head], batches))
    engine, scorecard, alarms, report = Engine(model.engine, shelf=shelf), Scores(), 0, None
    if outputs.report:
        from driftchain.service.report.page import Report

        report = Report(Path(source.file.name).name, ranking=scorecard.ranking)

    # BLAS threads only slow matrices of this size.
    with ExitStack() as stack, threadpool_limits(1), show_progress(source.file) as progress:
        predictions, drift, page, state = (
            stack.enter_context(_writing(path)) if path else None for path in vars(outputs).values()
        )
        started = time.perf_counter()
        for batch, output in replay(engine, source.replayed(own_labels, label_delay)):
            scorecard.add(output.scored)
            for position, refusal in output.refusals:
                source.refuse_row(batch.ids[position], refusal)
            output.drift.extend(engine.note_rejects(len(batch), source.codes))
            source.codes.clear()
            for fault in output.faults:
                print(f"warning: {fault}", file=sys.stderr)
            if is_delayed:
                _check_none_lost(engine, own_labels.count)
            if predictions:
                _write_lines(predictions, prediction_messages(batch, output.predictions))
            if drift:
                _write_lines(drift, list(map(drift_message, output.drift)))
            if report:
                report.tally.see(output, engine.monitor)
            alarms += sum(message["kind"] == "alarm" for message in output.drift)
            progress(f"{engine.counts['events']:,} events, {scorecard.headline()}")
        seconds = time.perf_counter() - started
        if report and page:
            page.write(report.html().encode())
        if state:
            from driftchain.service.runtime.recovery import save_to_stand_alone

            sealed, left_out = save_to_stand_alone(engine)
            state.write(sealed)
            if left_out:
                print(f"the saved state leaves out the {left_out:,} events that still wait", file=sys.stderr)

    return {
        "events": engine.counts["events"],
        "rejected": source.rejected,
        "flagged": engine.counts["events_flagged"] if model.flags else None,
        "corrected": engine.counts["labels_corrected"],
        "label_delays": engine.label_delays,
        **(figures := scorecard.summary()),
        "streams": int(engine.gauges()["streams"]),
        "classes": len(engine.classes),
        "columns": int(engine.gauges()["columns"]),
        "entities": engine.entities,
        "importance": engine.importance,
        "steps": engine.step,
        "alarms": alarms,
        "warnings": _warnings(engine, source, figures),
        "seconds": round(seconds, 3),
        "events_per_second": round(engine.counts["events"] / seconds),
    }


class _LabelMessageCount:
    """Counts the label messages that the file itself holds; unlike delayed labels, they may match no event."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.count = 0
        self._batches = batches

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches:
            self.count += int(np.count_nonzero(batch.kinds == LABEL))
            yield batch


def _warnings(engine: Engine, source: SourceFile, figures: dict[str, Any]) -> list[str]:
    """Of settings that had no effect, and of labels that had none."""
    warnings, compare = idle_settings(engine.config, engine.classes, engine.names.columns), source.file.config.compare
    warnings += lost_labels(engine.config, engine.counts, engine.fullness).values()
    if compare and figures["ranked"]:
        if missed := figures["ranked"]["labels"] - (figures["compare"] or {}).get("labels", 0):
            warnings.append(f"compare: {missed:,} scored events have no probability from 0 to 1 in {excerpt(compare)}")
    elif compare and figures["scored"]:
        warnings.append("compare needs to know the class that its probability is of; set positive")
    return warnings


def _check_head(head: Batch, source: SourceFile, model: ModelConfig) -> None:
    if source.file.is_table and source.file.config.constant_label is None:
        field_map = source.file.field_maps[0]
        if field_map.roles["label"] is None:
            raise UserError(f"{source.file.name} has no column named label; name it with --label ({field_map.listing})")
    if np.isnan(head.times).all():
        if model.unlabelled_as is not None or (model.step_seconds and "step" in model.model_fields_set):
            setting = "label_wait" if model.unlabelled_as is not None else f"a step of {model.step}"
            raise UserError(f"{setting} needs times: name their column with --time, or count labels, as in --step 500")
        if model.step_seconds:
            note = f"the rows have no time, so a step is {model.max_step_labels:,} labels; see --time and --step"
            print(note, file=sys.stderr)


def _check_none_lost(engine: Engine, own_labels: int) -> None:
    if (
        engine.counts["labels_unmatched"] + engine.counts["labels_too_late"] + engine.gauges()["waiting_labels"]
        > own_labels
    ):
        cause = (
            "more events wait than fit: raise --max-waiting, give --scratch a larger disk, or shorten the delay"
            if engine.counts["events_sampled_out"]
            else "they expired: set a longer --label-wait"
        )
        raise UserError(f"some delayed labels came after the engine had let their events go, because {cause}")


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    """Opened at once, so that a bad path shows early; a run that fails leaves an earlier file as it was."""
    in_place = path.exists() and (path.is_symlink() or not path.is_file())  # a pipe or /dev/stdout
    draft = path if in_place else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        file = draft.open("wb")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file, gzip.GzipFile("", "wb", 3, file) if path.suffix == ".gz" else file as writer:
            yield cast(BinaryIO, writer)
        if not in_place:
            draft.replace(path)
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)


def _write_lines(file: BinaryIO, messages: list[bytes]) -> None:
    file.write(b"\n".join([*messages, b""]))
