"""`driftchain state`: list, export and replace what Kafka holds of a model."""

import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from driftchain.service.cli.commanding import layout_of, owner_of, replace_state, warn
from driftchain.service.cli.moments import iso, read_moment
from driftchain.service.config import Settings
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.shards import dividing
from driftchain.service.runtime.commands import offsets_of
from driftchain.service.runtime.recovery import last_mark, recover
from driftchain.service.runtime.saving import MOST_WAITING_IN_A_FILE, load_engine, save_engine
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.control import Command
from driftchain.streams.kafka.history import Archived, History
from driftchain.streams.kafka.records import visit
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog, Stored
from driftchain.streams.records import Start
from driftchain.streams.state.shelf import temporary_shelf
from driftchain.streams.state.snapshots import Damaged, Place


def list_models(settings: Settings, as_json: bool = False) -> None:
    with visit(settings.kafka) as cluster:
        models = [_describe_model(cluster, name, settings.scratch) for name in settings.models]
    if as_json:
        print(json.dumps({"models": models}))
        return
    for model in models:
        print(f"{model['model']}: {model['condition']}; owner: {model['owner'] or 'none'}")
        for number, shard in enumerate(model["shards"] if len(model["shards"]) > 1 else ()):
            events = (shard["current"] or {}).get("events", 0)
            print(f"  shard {number}: {shard['condition']}; owner: {shard['owner'] or 'none'}; {events:,} events")
        points = [(point, "rollback point") for point in model["history"]]
        for point, kind in [*points, *([(model["current"], "current")] if model["current"] else [])]:
            print(f"  {point['time']}  step {point['step']:>7,}  {point['events']:>13,} events  {kind}")


def export_state(settings: Settings, file: Path) -> None:
    name, _ = settings.one_model()
    with visit(settings.kafka) as cluster, ExitStack() as shelves:
        _require_model(cluster, name)
        engines = []
        for number in range(layout_of(cluster, name).shards):
            log = StateLog(cluster, Shard(name, number))
            shelf = shelves.enter_context(temporary_shelf(settings.scratch, log.waiting))
            engines.append(recover(log.read(fenced=False), shelf, log.waiting, warn).replay.engine)
        fits = sum(each.gauges()["waiting_bytes"] for each in engines) <= MOST_WAITING_IN_A_FILE
        left_out = 0 if fits else sum(int(each.gauges()["waiting_events"]) for each in engines)
        sealed = save_engine(engine := _as_one(engines, fits), waiting="whole" if fits else "none")
    try:
        # Private, since it holds events' cells, and never half written over an earlier export.
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "state")
            draft.touch(0o600)
            draft.write_bytes(sealed)
            os.replace(draft, file)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    print(f"Wrote {name} at step {engine.step:,} with {engine.counts['labels_learned']:,} labels learned to {file}.")
    if left_out:
        print(f"The file leaves out the {left_out:,} waiting events, which are too many. The model keeps them.")


def import_state(settings: Settings, file: Path, start: Start | None = None, dry_run: bool = False) -> None:
    try:
        load_engine(sealed := file.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except Damaged as error:
        raise UserError(f"cannot import {file}: {error}") from None
    with visit(settings.kafka) as cluster:
        layout = layout_of(cluster, settings.one_model()[0])
        replace_state(cluster, settings, Command("import", start, time.time(), layout, state=sealed), dry_run)


def rollback(settings: Settings, to: str, start: Start | None = None, dry_run: bool = False) -> None:
    (name, _), moment = settings.one_model(), read_moment("--to", to, time.time())
    with visit(settings.kafka) as cluster:
        _require_model(cluster, name)
        layout = layout_of(cluster, name)
        listings = [History(cluster, Shard(name, number)).listing() for number in range(layout.shards)]
        first, *others = ([point for point in each if iso(point.time) <= iso(moment)] for each in listings)
        if not first:
            oldest = (
                f"the oldest is from {iso(listings[0][0].time)}" if listings[0] else "it has none from the last day"
            )
            raise UserError(f"{name} has no rollback point at or before {iso(moment)}; {oldest}")
        # A shard that did not exist at that time starts from the first one's.
        points = [(0, first[-1])] + [
            (number, own[-1]) if own and own[-1].generation == first[-1].generation else (0, first[-1])
            for number, own in enumerate(others, 1)
        ]
        for number, point in dict(points).items():
            _check_point(cluster, Shard(name, number), point)
        print(f"Using the rollback point {iso(first[-1].time)}.")
        replace_state(cluster, settings, Command("rollback", start, time.time(), layout, points=points), dry_run)


def reset(settings: Settings, start: Start | None = None, dry_run: bool = False) -> None:
    name, _ = settings.one_model()
    with visit(settings.kafka) as cluster:
        if not cluster.group_offsets(settings.kafka.model_id(name)):
            _require_model(cluster, name)
        replace_state(cluster, settings, Command("reset", start, time.time(), layout_of(cluster, name)), dry_run)


def _as_one(shards: list[Engine], with_waiting: bool) -> Engine:
    """The first one's learners, with the entities and the waiting events of all."""
    engine = shards[0]
    for other in shards[1:]:
        dividing.take_entities(engine, other)
        if with_waiting:
            dividing.take_waiting(engine, other)
    counts = dividing.added(*(each.own_counts for each in shards))
    dividing.take_place(engine, Place(), counts)
    engine.counts["labels_learned"] = counts["labels_learned"]
    return engine


def _check_point(cluster: Cluster, shard: Shard, point: Archived) -> None:
    try:
        load_engine(History(cluster, shard).read(point), with_waiting=False)
    except Damaged as error:
        raise UserError(f"the rollback point {iso(point.time)} is damaged: {error}; try an older one") from None


def _describe_model(cluster: Cluster, name: str, scratch: Path | None) -> dict[str, Any]:
    count = layout_of(cluster, name, may_be_changing=True).shards
    first, *_ = shards = [_describe(cluster, Shard(name, number), scratch) for number in range(count)]
    offsets: dict[str, dict[int, int]] = {}
    for topic, own in (each for shard in shards for each in shard["offsets"].items()):
        offsets[topic] = offsets.get(topic, {}) | own
    events, waiting = (
        sum((each["current"] or {}).get("events", 0) for each in shards),
        [each["waiting_events"] for each in shards],
    )
    return {
        "model": name,
        **first,
        "condition": next((each["condition"] for each in shards if each["condition"] != "sound"), "sound"),
        "current": first["current"] and first["current"] | {"events": events},
        "waiting_events": None if None in waiting else sum(waiting),
        "offsets": offsets,
        "shards": shards,
    }


def _describe(cluster: Cluster, shard: Shard, scratch: Path | None) -> dict[str, Any]:
    state, history = cluster.settings.topic(shard, "state"), cluster.settings.topic(shard, "history")
    present = cluster.topics([state, history])
    log, waiting = StateLog(cluster, shard), None
    stored = log.read(fenced=False) if state in present else Stored()
    points = log.history.listing() if history in present else []
    condition, mark = "no state", last_mark(stored)
    if points or not stored.untouched:
        try:
            with temporary_shelf(scratch, log.waiting) as shelf:
                current = recover(stored, shelf, log.waiting, warn).replay
            mark, condition, waiting = current.mark, "sound", int(current.engine.gauges()["waiting_events"])
        except UserError as error:
            condition = str(error)
    return {
        "owner": owner_of(cluster, shard),
        "condition": condition,
        "current": mark and {"time": iso(mark.time), "step": mark.step, "events": mark.events},
        "waiting_events": waiting,
        "offsets": offsets_of(mark.positions if mark else {}),
        "history": [{"time": iso(point.time), "step": point.step, "events": point.events} for point in points],
    }


def _require_model(cluster: Cluster, name: str) -> None:
    if not cluster.topics([cluster.settings.topic(name, kind) for kind in ("state", "history")]):
        raise UserError(f"Kafka holds no model {name} under the prefix {cluster.settings.prefix}; see --model")
