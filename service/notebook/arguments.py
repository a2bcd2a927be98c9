"""A Python call's keywords as settings, and errors in the words of Python and not of the command line."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from driftchain.service.config import ModelConfig, describe, is_of_topic
from driftchain.service.replay.source import Reading, SourceFile
from driftchain.streams.errors import UserError
from driftchain.streams.files.frames import EventFrame, table_of

_OF_FILES = "encoding", "delimiter", "order"


@contextlib.contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ValueError(in_python(str(error))) from None


def in_python(message: str) -> str:
    return re.sub(r"(?<![\w'-])--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), message)


def settings_of(given: dict[str, Any]) -> tuple[ModelConfig, Reading]:
    fields = {name: value for name, value in given.items() if is_of_topic(name, value) and value is not None}
    of_files = {name: given[name] for name in _OF_FILES if name in given}
    of_model = {name: value for name, value in given.items() if not is_of_topic(name, value) and name not in _OF_FILES}
    if of_files.get("order", "time") not in ("time", "file", "check"):
        raise UserError("order must be 'time', 'file' or 'check'")
    try:
        return ModelConfig.model_validate(of_model), Reading(fields, **of_files)
    except ValidationError as error:
        raise UserError(re.sub(r", (under|at the top)[^?]*\?", "?", describe(error))) from None


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def source_of(data: Any, model: ModelConfig, reading: Reading) -> SourceFile:
    """Its batches keep their rows' numbers."""
    if is_path(data):
        source = SourceFile(Path(data).expanduser(), model, None, reading)
    else:
        source = SourceFile(table_of(data), model, None, reading, EventFrame)
    source.file.numbers_rows = True
    return source
