"""Starts an engine from a file that `--save-state`, `state export` or `save` wrote."""

from pathlib import Path

from pydantic import ValidationError

from driftchain.service.config import ModelConfig, describe
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.saving import stored_config
from driftchain.streams.errors import UserError
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Damaged, Snapshot, unseal


def read_state(path: Path) -> Snapshot:
    try:
        return unseal(path.read_bytes(), Snapshot)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except Damaged as error:
        raise UserError(f"{path} is no saved model, or is damaged: {error}") from None


def started_from(saved: Snapshot | None, model: ModelConfig, shelf: Shelf) -> tuple[Engine, ModelConfig]:
    """The engine, and the settings. Those that were not given are the saved model's."""
    if saved:
        given = {name: getattr(model, name) for name in model.model_fields_set}
        stored = stored_config(saved.config).model_dump(exclude_defaults=True)
        if {"threshold", "flag_rate"} & given.keys():
            stored = {name: value for name, value in stored.items() if name not in ("threshold", "flag_rate")}
        try:
            model = ModelConfig.model_validate(stored | given)
        except ValidationError as error:
            raise UserError(describe(error)) from None
    return Engine(model.engine, saved.state if saved else None, shelf=shelf), model
