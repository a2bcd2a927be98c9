"""A trained model, which answers frames and can be saved for `driftchain state import`."""

import difflib
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from driftchain.service.engine.engine import Engine
from driftchain.service.notebook.answers import Answers
from driftchain.service.notebook.arguments import is_path, settings_of, source_of, value_errors
from driftchain.service.replay.saved_models import read_state, started_from
from driftchain.service.replay.time_order import sorted_by_time
from driftchain.service.runtime.saving import save_to_stand_alone
from driftchain.streams.batch import Ints
from driftchain.streams.decode.field_map import FieldMap
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.event import Label
from driftchain.streams.files.frames import frame_like, table_of
from driftchain.streams.state.shelf import Shelf

_NAMES_SHOWN = 8


class TrainedModel:
    def __init__(self, engine: Engine, fields: dict[str, Any]) -> None:
        self._engine, self._fields = engine, fields

    @property
    def classes(self) -> list[Label]:
        return list(self._engine.classes)

    def __repr__(self) -> str:
        return f"<TrainedModel: {self._engine.counts['labels_learned']:,} labels of the classes {self.classes}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """It holds the features of recent events, so guard it as you guard those."""
        Path(path).expanduser().write_bytes(self.sealed())

    def sealed(self) -> bytes:
        return save_to_stand_alone(self._engine, self._fields)[0]

    def predict(self, data: Any, **fields: Any) -> Any:
        """An answer for each row, as `serve` would give if these came next with no labels. The model does not change.

        The frame is read as the one that the model was trained on, but for the settings in `fields`. It need have no
        id and no label. Any other column that the model knows and the frame lacks raises ValueError.
        """
        with value_errors(), threadpool_limits(1):
            model, reading = settings_of(fields)
            if model.model_fields_set:
                raise UserError(f"{min(model.model_fields_set)} is a setting of the model; give it to load")
            source, answers = (
                source_of(data, model, replace(reading, fields=self._reading() | reading.fields)),
                Answers(),
            )
            past = self._engine.model.memory.copy()
            for batch in sorted_by_time(source.file):
                answers.add(batch, self._engine.predict(batch, past))
            self._check_columns(source.file.field_maps, source.file.config.stream_name)
            if source.rejected:
                raise UserError(f"{source.rejected:,} rows cannot be read; {source.reasons[0]}")
            return answers_like(data, *answers.table(), source.file.config.keep)

    def _reading(self) -> dict[str, Any]:
        """The fields that only learning needs may be absent, and are no features if they are there."""
        fields = dict(self._fields)
        unused = [name for role in ("id", "label", "compare") if (name := fields.pop(role, None))]
        return fields | {"ignore": (*fields.get("ignore", ()), *unused), "role": "events", "constant_label": None}

    def _check_columns(self, field_maps: list[FieldMap], stream: str | None) -> None:
        """`stream` is that of rows which name none."""
        names = self._engine.names
        needs_stream = stream not in names.streams and sum(map(bool, names.streams)) > 1
        if not field_maps:  # the records have the standard shape
            return
        present = {name for each in field_maps for name in each.features.values()}
        roots = {name.partition(".")[0] for name in present}
        known = dict.fromkeys(name for name in names.columns if name)
        # The fields inside a column of lists or JSON come and go from row to row.
        missing = [
            name for name in known if name not in present and not ("." in name and name.partition(".")[0] in roots)
        ]
        missing += ["stream"] * (needs_stream and not any(each.roles["stream"] for each in field_maps))
        if missing := list(dict.fromkeys(name.partition(".#")[0] for name in missing)):
            close = difflib.get_close_matches(
                missing[0].casefold(), [name for name in present if name not in known], 1, 0.5
            )
            listed = ", ".join(map(excerpt, missing[:_NAMES_SHOWN])) + ", …" * (len(missing) > _NAMES_SHOWN)
            hint = f"is {excerpt(close[0])} meant for the first? Otherwise " if close else ""
            raise UserError(
                f"the model needs columns that are not there: {listed}; {hint}add them, with nulls if they are unknown"
            )


def load(path: str | os.PathLike[str], **settings: Any) -> TrainedModel:
    """A model that `save`, `backtest --save-state` or `state export` wrote. `settings` replace the saved ones."""
    with value_errors():
        saved, (model, reading) = read_state(Path(path).expanduser()), settings_of(settings)
        return TrainedModel(started_from(saved, model, Shelf())[0], saved.fields | reading.fields)


def answers_like(data: Any, table: Any, rows: Ints, keep: tuple[str, ...]) -> Any:
    """In the library of the input. For a file, that is pandas if it is installed."""
    if is_path(data):
        return table.to_pandas().set_axis(rows) if find_spec("pandas") else table
    for name in keep:
        if name in (given := table_of(data)).column_names:
            table = table.append_column(name, given[name].take(rows))
    return frame_like(data, table, rows)
