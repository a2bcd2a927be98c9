"""An engine to bytes, and back from a snapshot and the journal after it."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from driftchain.models.arrays import State
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine, Waiting
from driftchain.service.engine.migrations import migrated, read_entry
from driftchain.service.engine.model import ROUND
from driftchain.service.engine.output import Output
from driftchain.service.engine.safeguard import guarded
from driftchain.service.report.tally import Tally
from driftchain.streams.batch import Batch, concatenated
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.state.chunks import Whole
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.shelf import PageId, Shelf
from driftchain.streams.state.snapshots import Damaged, Mark, Sealing, Snapshot, seal, unseal

if TYPE_CHECKING:
    from driftchain.streams.kafka.state_log import Stored

log = logging.getLogger(__name__)

WAYS_OUT = "stop its replicas, then run `driftchain state rollback`, `import` or `reset`"
MOST_WAITING_IN_A_FILE = 512 << 20


class Recovered(NamedTuple):
    engine: Engine
    mark: Mark
    tally: Tally  # of the outputs that the report topic lacks
    snapshot: Whole
    pages: list[PageId]  # that the snapshot names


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


def recover(stored: "Stored", shelf: Shelf, on_damage: Callable[[str], None]) -> Recovered:
    """The engine as the last committed transaction left it, from the newest snapshot that leads there."""
    fault = "no snapshot is left in its state topic"
    for snapshot in reversed(stored.snapshots):
        try:
            engine, mark = load_engine(snapshot.content or b"", shelf)
            if mark is None or mark.sequence != snapshot.sequence:
                raise Damaged("it is not the snapshot that its key names")
        except Damaged as error:
            fault = f"the snapshot at offset {snapshot.offset} cannot be read: {error}"
            on_damage(fault)
            continue
        try:
            pages = engine.pages
            return Recovered(*_caught_up(engine, mark, snapshot, stored), snapshot, pages)
        except Damaged as error:
            # Every older snapshot would need the same entry.
            fault = str(error) if snapshot is stored.snapshots[-1] else f"{fault}, and {error}"
            break
    raise Damaged(f"the model's state is damaged ({fault}); {WAYS_OUT}")


def last_mark(stored: "Stored") -> Mark | None:
    """Where the model stands, which may be known even when its engine cannot be recovered."""
    try:
        return read_entry(stored.entries.get(stored.latest) or b"").mark
    except UserError:
        return None


def _entries_after(sequence: int, stored: "Stored") -> Iterator[Entry]:
    for number in range(sequence + 1, stored.latest + 1):
        if (sealed := stored.entries.get(number)) is None:
            raise Damaged(f"journal entry {number} is missing")
        try:
            entry = read_entry(sealed)
        except Damaged as error:
            raise Damaged(f"journal entry {number} cannot be read: {error}") from error
        if entry.action == "replace":
            raise Damaged("the snapshots before it are from before an import, a rollback or a reset")
        yield entry


def _caught_up(engine: Engine, mark: Mark, snapshot: Whole, stored: "Stored") -> tuple[Engine, Mark, Tally]:
    try:
        return _replay(engine, mark, _entries_after(mark.sequence, stored), Engine.process)
    except (UserError, Unavailable):
        raise
    except Exception:
        # These events passed once, perhaps under another version. They have their answers, so the rest can go on.
        log.exception("the journal fails in a replay; leaving out the records that do it")
        engine = load_engine(snapshot.content or b"", engine.shelf)[0]
        return _replay(engine, mark, _entries_after(mark.sequence, stored), lambda at, batch: guarded(at)(batch))


def _replay(
    engine: Engine, mark: Mark, entries: Iterator[Entry], process: Callable[[Engine, Batch], Output]
) -> tuple[Engine, Mark, Tally]:
    # Batching changes no output, and a quiet model's entries hold one event each.
    batches, records, tally = list[Batch](), 0, Tally()

    def catch_up() -> None:
        nonlocal batches, records
        tally.see(process(engine, concatenated(batches)), engine.outlook)
        batches, records = [], 0

    for entry in entries:
        if entry.action != "process" or entry.renewal or entry.room != engine.room or records >= ROUND:
            catch_up()
        mark = entry.mark
        if entry.renewal:
            engine.renew(entry.renewal)
        engine.room = entry.room
        if entry.action == "process" and entry.batch is not None:
            batches.append(entry.batch)
            records += len(entry.batch)
            if engine.minds(entry.rejects):
                catch_up()
                tally.see_messages(engine.note_rejects(len(entry.batch), entry.rejects), engine.outlook)
        elif entry.action == "tick":
            tally.see(engine.tick(), engine.outlook)
        elif entry.action == "configure":
            engine = reconfigured(engine, stored_config(entry.config))
        if entry.is_tallied:
            catch_up()
            tally = Tally()
    catch_up()
    return engine, mark, tally


def stored_config(config: dict[str, Any]) -> EngineConfig:
    try:
        return EngineConfig.model_validate(config)
    except ValidationError as error:
        names = ", ".join(str(fault["loc"][0]) for fault in error.errors() if fault["loc"])
        raise UserError(f"the state was saved with settings ({names}) that need a newer driftchain") from error
