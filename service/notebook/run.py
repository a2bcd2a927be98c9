"""`backtest` in Python."""

import functools
import html
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from driftchain.service.cli.summary import as_text
from driftchain.service.engine.output import Output
from driftchain.service.monitoring.monitor import Outlook
from driftchain.service.notebook.answers import Answers
from driftchain.service.notebook.arguments import in_python, is_path, settings_of, source_of, value_errors
from driftchain.service.notebook.trained import TrainedModel, answers_like
from driftchain.service.replay.backtest import Backtest
from driftchain.service.replay.saved_models import read_state, started_from
from driftchain.service.report.page import Report
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Snapshot, unseal

Seen = tuple[Output, Outlook]
_NO_CELLS = np.zeros((0, 0))


class Run:
    """What a backtest found. A notebook shows it as the report."""

    def __init__(
        self, summary: dict[str, Any], model: TrainedModel, answers: Callable[[], Any], report: Report, seen: list[Seen]
    ) -> None:
        """What was `seen` is tallied when the report is first drawn."""
        self.summary, self.model, self._answers, self._report, self._seen = summary, model, answers, report, seen
        self.drift = [message for output, _ in seen for message in output.drift]
        self.importance: list[dict[str, Any]] = summary["importance"]

    @functools.cached_property
    def predictions(self) -> Any:
        """A row for each event that was answered, in the order and with the index of the input."""
        return self._answers()

    def save_report(self, path: str | os.PathLike[str]) -> None:
        with value_errors():
            self._filled_report().write(Path(path).expanduser())

    def __repr__(self) -> str:
        return as_text(self.summary)

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its styles and the notebook's stay apart."""
        page = html.escape(self._filled_report().html())
        style = "width: 100%; height: 48em; border: 0"
        return f'<iframe sandbox title="driftchain report" style="{style}" srcdoc="{page}"></iframe>'

    def _filled_report(self) -> Report:
        seen, self._seen = self._seen, []
        for output, outlook in seen:
            self._report.tally.see(output, outlook)
        return self._report


def backtest(
    data: Any,
    *,
    label_delay: str | int | timedelta | None = None,
    load_state: str | os.PathLike[str] | TrainedModel | None = None,
    **settings: Any,
) -> Run:
    """Replay a table in the order of its times, predicting each row before its label is known.

    Parameters
    ----------
    data
        A pandas or Polars DataFrame, an Arrow table, or the path of a file that `driftchain backtest` reads.
    label_delay
        How long each label is held back: a duration such as "7d", or a number of rows.
    load_state
        A model, or its file, to go on from. That one stays as it is.
    settings
        Those of a model and of a topic, such as `label`, `time`, `stream`, `ignore`, `step` and `flag_rate`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> payments = pa.table({"amount": [5, 900, 12, 750, 900] * 50, "fraud": [False, True, False, True, False] * 50})
    >>> run = backtest(payments, label="fraud")
    >>> run.model.predict(pa.table({"amount": [750]}))["prediction"].to_pylist()
    [True]
    """
    settings = {name: _as_setting(value) for name, value in settings.items()}
    with value_errors():
        model, reading = settings_of(({} if is_path(data) else {"order": "time"}) | settings)
        saved = _saved(load_state)
        engine, model = started_from(saved, model, Shelf())
        source = source_of(data, model, reading)
        replay, answers, seen = Backtest(source, model, engine, _as_setting(label_delay)), Answers(), []
        for batch, output in replay:
            answers.add(batch, output.predictions)
            # The events' cells are most of an output, and no report needs them.
            answered = [replace(each, cells=_NO_CELLS) for each in output.answered]
            seen.append((replace(output, answered=answered), engine.outlook))
        summary = replay.summary()
    summary["warnings"] = list(map(in_python, summary["warnings"]))
    for warning in *source.rejects, *summary["warnings"]:
        warnings.warn(warning, stacklevel=2)
    trained, keep = TrainedModel(engine, source.saved_fields), source.file.config.keep
    report = Report(Path(source.file.name).name, ranking=replay.scores.ranking)
    return Run(summary, trained, lambda: answers_like(data, *answers.table(), keep), report, seen)


def _saved(model: str | os.PathLike[str] | TrainedModel | None) -> Snapshot | None:
    if isinstance(model, TrainedModel):
        return unseal(model.sealed(), Snapshot)
    return None if model is None else read_state(Path(model).expanduser())


def _as_setting(value: Any) -> Any:
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    return value.tolist() if hasattr(value, "tolist") else value
