"""An engine to bytes and back."""

import time
from typing import Any

from pydantic import ValidationError

from driftchain.models.arrays import State
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine, Waiting
from driftchain.service.engine.migrations import migrated
from driftchain.streams.errors import UserError
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Mark, Sealing, Snapshot, seal, unseal

MOST_WAITING_IN_A_FILE = 512 << 20


def save_engine(
    engine: Engine, mark: Mark | None = None, waiting: Waiting = "whole", fields: State | None = None
) -> bytes:
    return seal(Snapshot(engine.config.model_dump(), dict(engine.state(waiting=waiting)), mark, dict(fields or {})))


def save_to_stand_alone(engine: Engine, fields: State | None = None) -> tuple[bytes, int]:
    """For a file. Also says how many waiting events were left out, as too many to hold in memory."""
    gauges = engine.gauges()
    if gauges["waiting_bytes"] <= MOST_WAITING_IN_A_FILE:
        return save_engine(engine, fields=fields), 0
    return save_engine(engine, waiting="none", fields=fields), int(gauges["waiting_events"])


def begin_saving(engine: Engine, mark: Mark | None) -> Sealing:
    """The engine may run on while the rest is sealed."""
    return Sealing(Snapshot(engine.config.model_dump(), dict(engine.state(frozen=True, waiting="named")), mark))


def load_engine(sealed: bytes, shelf: Shelf | None = None, with_waiting: bool = True) -> tuple[Engine, Mark | None]:
    config = stored_config((snapshot := unseal(sealed, Snapshot)).config)
    state = snapshot.state if with_waiting else {**migrated(snapshot.state, config), "waiting": None}
    return new_engine(config, state, shelf), snapshot.mark


def new_engine(config: EngineConfig, state: State | None = None, shelf: Shelf | None = None) -> Engine:
    return Engine(config, state, time.perf_counter, shelf)


def reconfigured(engine: Engine, config: EngineConfig) -> Engine:
    return new_engine(config, engine.state(waiting="named"), engine.shelf)


def stored_config(config: dict[str, Any]) -> EngineConfig:
    try:
        return EngineConfig.model_validate(config)
    except ValidationError as error:
        names = ", ".join(str(fault["loc"][0]) for fault in error.errors() if fault["loc"])
        raise UserError(f"the state was saved with settings ({names}) that need a newer driftchain") from error
