"""`driftchain backtest`: replay a file through the engine and score what it would have served."""

import gzip
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.cli.progress import show_progress
from driftchain.service.cli.summary import as_text
from driftchain.service.config import ModelConfig
from driftchain.service.replay.backtest import Backtest
from driftchain.service.replay.saved_models import read_state, started_from
from driftchain.service.replay.source import Reading, SourceFile
from driftchain.service.runtime.saving import save_to_stand_alone
from driftchain.streams.errors import UserError
from driftchain.streams.messages import drift_message, prediction_messages
from driftchain.streams.state.shelf import temporary_shelf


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
    load_state: Path | None = None,
) -> None:
    paths = [path.resolve() for path in (file, *vars(outputs).values()) if path]
    if len(set(paths)) < len(paths):
        raise UserError("the input and each output must be different files")
    if Path("-") in vars(outputs).values():
        raise UserError("standard output carries the summary, so give each output a file")
    announce_compiling()
    with temporary_shelf(scratch) as shelf:
        engine, model = started_from(read_state(load_state) if load_state else None, model, shelf)
        source = SourceFile(file, model, topic, reading)
        backtest = Backtest(source, model, engine, label_delay)
        _say(backtest.notes)
        _replay(backtest, source, outputs)
        summary = backtest.summary()
    _say(source.rejects)
    if not summary["scored"] + summary["unanswered"]:
        _say(["nothing was scored: no label was learned; --label names the field that holds it"])
    _say([f"warning: {warning}" for warning in summary["warnings"]])
    print(json.dumps(summary) if as_json else as_text(summary))


def _replay(backtest: Backtest, source: SourceFile, outputs: Outputs) -> None:
    report = None
    if outputs.report:
        from driftchain.service.report.page import Report

        report = Report(Path(source.file.name).name, ranking=backtest.scores.ranking)
    with ExitStack() as stack, show_progress(source.file) as progress:
        predictions, drift, page, state = (
            stack.enter_context(_writing(path)) if path else None for path in vars(outputs).values()
        )
        for batch, output in backtest:
            if predictions:
                _write_lines(predictions, prediction_messages(batch, output.predictions))
            if report:
                report.tally.see(output, backtest.engine.outlook)
            if drift:
                _write_lines(drift, list(map(drift_message, output.drift)))
            progress(f"{backtest.count('events'):,} events, {backtest.scores.headline()}")
        if report and page:
            page.write(report.html().encode())
        if state:
            sealed, left_out = save_to_stand_alone(backtest.engine, source.saved_fields)
            state.write(sealed)
            if left_out:
                _say([f"the saved state leaves out the {left_out:,} events that still wait"])


def _say(lines: list[str]) -> None:
    sys.stderr.writelines(f"{line}\n" for line in lines)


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
