"""`driftchain state`: list, export and replace what Kafka holds of a model."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from driftchain.service.cli.moments import read_moment
from driftchain.service.cli.replacement import Replacement
from driftchain.service.config import Settings
from driftchain.service.engine.engine import Engine
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.recovery import (
    Recovered,
    last_mark,
    load_engine,
    new_engine,
    recover,
    save_to_stand_alone,
)
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.consumer import starting_positions
from driftchain.streams.kafka.history import History
from driftchain.streams.kafka.records import visit
from driftchain.streams.kafka.state_log import StateLog, Stored
from driftchain.streams.records import Positions, Start, TopicPosition
from driftchain.streams.state.scratch import own_folder
from driftchain.streams.state.shelf import Shelf, temporary_shelf
from driftchain.streams.state.snapshots import Damaged


def list_models(settings: Settings, as_json: bool = False) -> None:
    with visit(settings.kafka) as cluster:
        models = [_describe(cluster, name, settings.scratch) for name in settings.models]
    if as_json:
        print(json.dumps({"models": models}))
        return
    for model in models:
        print(f"{model['model']}: {model['condition']}; owner: {model['owner'] or 'none'}")
        points = [(point, "rollback point") for point in model["history"]]
        for point, kind in [*points, *([(model["current"], "current")] if model["current"] else [])]:
            print(f"  {point['time']}  step {point['step']:>7,}  {point['events']:>13,} events  {kind}")


def export_state(settings: Settings, file: Path) -> None:
    name, _ = settings.one_model()
    with visit(settings.kafka) as cluster:
        _require_model(cluster, name)
        log = StateLog(cluster, name)
        with temporary_shelf(settings.scratch, log.waiting) as shelf:
            sealed, left_out = save_to_stand_alone(engine := recover(log.read(fenced=False), shelf, _warn).engine)
    try:
        # Private, since it holds events' cells, and never half written over an earlier export.
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "state")
            draft.touch(0o600)
            draft.write_bytes(sealed)
            os.replace(draft, file)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    print(f"Wrote {name} at {_summary(engine)} to {file}.")
    if left_out:
        print(f"The file leaves out the {left_out:,} waiting events, which are too many. The model keeps them.")


def import_state(settings: Settings, file: Path, start: Start | None = None, dry_run: bool = False) -> None:
    try:
        engine, _ = load_engine(file.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except Damaged as error:
        raise UserError(f"cannot import {file}: {error}") from None
    _replace(settings, lambda cluster, name: engine, start, dry_run)


def rollback(settings: Settings, to: str, start: Start | None = None, dry_run: bool = False) -> None:
    moment = read_moment("--to", to, time.time())

    def earlier_engine(cluster: Cluster, name: str) -> Engine:
        _require_model(cluster, name)
        history = History(cluster, name)
        listing = history.listing()
        points = [point for point in listing if _iso(point.time) <= _iso(moment)]
        if not points:
            oldest = f"the oldest is from {_iso(listing[0].time)}" if listing else "it has none from the last day"
            raise UserError(f"{name} has no rollback point at or before {_iso(moment)}; {oldest}")
        try:
            engine, _ = load_engine(history.read(points[-1]), with_waiting=False)
        except Damaged as error:
            raise UserError(
                f"the rollback point {_iso(points[-1].time)} is damaged: {error}; try an older one"
            ) from None
        print(f"Using the rollback point {_iso(points[-1].time)}.")
        return engine

    _replace(settings, earlier_engine, start, dry_run)


def reset(settings: Settings, start: Start | None = None, dry_run: bool = False) -> None:
    def empty_engine(cluster: Cluster, name: str) -> Engine:
        if not cluster.group_offsets(settings.kafka.model_id(name)):
            _require_model(cluster, name)
        return new_engine(settings.models[name].engine)

    _replace(settings, empty_engine, start, dry_run, keeps_waiting=False)


def _replace(
    settings: Settings,
    make_engine: Callable[[Cluster, str], Engine],
    start: Start | None,
    dry_run: bool,
    keeps_waiting: bool = True,
) -> None:
    name, config = settings.one_model()
    with visit(settings.kafka) as cluster, contextlib.ExitStack() as stack:
        engine, checkpoints = make_engine(cluster, name), None
        if dry_run:
            log, has_state = StateLog(cluster, name), cluster.topics([settings.kafka.topic(name, "state")])
            shelf = stack.enter_context(temporary_shelf(settings.scratch, log.waiting))
            stored = log.read(fenced=False) if has_state else Stored()
        elif owner := _owner(cluster, name):
            raise UserError(
                f"{name} has an owner ({owner}); stop its replicas first. "
                "One that was killed stays listed until its session times out"
            )
        else:
            folder = stack.enter_context(own_folder(settings.scratch, settings.kafka.model_id(name)))
            checkpoints = stack.enter_context(contextlib.closing(Checkpoints(cluster, ModelStatus(name), folder)))
            shelf, stored = checkpoints.shelf, checkpoints.read()
        positions = then = _current_positions(cluster, name, stored)
        if start:
            positions = starting_positions(cluster, {*config.topics, *(then or {})}, start)
        elif positions is None:
            raise UserError(f"the input offsets of {name} are lost; say where to read from with --start")
        current = None if stored.untouched else _present_state(stored, shelf)
        moves = None if _offsets(positions) == _offsets(then) and then else start
        replacement = Replacement(engine, current and current.engine, keeps_waiting, moves, config)
        print("\n".join(replacement.described(name, is_damaged=not (current or stored.untouched))))
        if not checkpoints:
            print(f"Nothing was changed. {name} would be at {_summary(engine)}.")
            return
        undo = current and checkpoints.archive(current.engine, current.mark)
        checkpoints.replace(
            engine := replacement.engine_on(shelf), stored.latest, positions or {}, current and current.tally
        )
        checkpoints.archive(engine, checkpoints.mark)
    reading = f"from the {start} offsets" if start else "on from where it stopped"
    print(f"{name} is now at {_summary(engine)}, and reads {reading}.")
    if undo:
        print(f"To undo this within a day: driftchain state rollback --to {_iso(undo)}")


def _present_state(stored: Stored, shelf: Shelf) -> Recovered | None:
    try:
        return recover(stored, shelf, _warn)
    except Unavailable:
        raise
    except Exception:  # whatever keeps the state from loading may be why it is being replaced
        _warn("the present state cannot be loaded, so it leaves no rollback point")
        return None


def _offsets(positions: Positions | None) -> dict[str, dict[int, int]]:
    return {topic: position.offsets for topic, position in (positions or {}).items()}


def _current_positions(cluster: Cluster, name: str, stored: Stored) -> Positions | None:
    if mark := last_mark(stored):
        return mark.positions
    # The group got the same offsets in the same transactions, but forgets them after some idle days.
    positions: Positions = {}
    for (topic, partition), offset in cluster.group_offsets(cluster.settings.model_id(name)).items():
        positions.setdefault(topic, TopicPosition(None, {})).offsets[partition] = offset
    has_history = cluster.topics([cluster.settings.topic(name, "history")]) and History(cluster, name).listing()
    return positions if positions or (stored.untouched and not has_history) else None


def _describe(cluster: Cluster, name: str, scratch: Path | None) -> dict[str, Any]:
    state, history = cluster.settings.topic(name, "state"), cluster.settings.topic(name, "history")
    present = cluster.topics([state, history])
    log, waiting = StateLog(cluster, name), None
    stored = log.read(fenced=False) if state in present else Stored()
    points = History(cluster, name).listing() if history in present else []
    condition, mark = "no state", last_mark(stored)
    if points or not stored.untouched:
        try:
            with temporary_shelf(scratch, log.waiting) as shelf:
                current = recover(stored, shelf, _warn)
            mark, condition, waiting = current.mark, "sound", int(current.engine.gauges()["waiting_events"])
        except UserError as error:
            condition = str(error)
    return {
        "model": name,
        "owner": _owner(cluster, name),
        "condition": condition,
        "current": mark and {"time": _iso(mark.time), "step": mark.step, "events": mark.events},
        "waiting_events": waiting,
        "offsets": _offsets(mark.positions if mark else None),
        "history": [{"time": _iso(point.time), "step": point.step, "events": point.events} for point in points],
    }


def _owner(cluster: Cluster, name: str) -> str | None:
    members, topic = cluster.members(cluster.settings.replica_group), cluster.settings.topic(name, "state")
    if members is None:
        return "being chosen"
    # Between the two rounds of a handover, the model has candidates but no owner.
    candidates = sorted((member for member in members if topic in member.subscribed), key=lambda m: topic in m.assigned)
    return candidates[-1].client_id if candidates else None


def _require_model(cluster: Cluster, name: str) -> None:
    if not cluster.topics([cluster.settings.topic(name, kind) for kind in ("state", "history")]):
        raise UserError(f"Kafka holds no model {name} under the prefix {cluster.settings.prefix}; see --model")


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _summary(engine: Engine) -> str:
    return f"step {engine.step:,} with {engine.counts['labels_learned']:,} labels learned"


def _warn(fault: str) -> None:
    print(f"Warning: {fault}.", file=sys.stderr)
