"""Carries out a rollback, an import or a reset on one shard: in its owner, or in `driftchain state` if it has none."""

import time
from collections.abc import Callable
from typing import NamedTuple

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.shards.dividing import take_place
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.recovery import last_mark, recover
from driftchain.service.runtime.replacement import Replacement
from driftchain.service.runtime.replay import Replay
from driftchain.service.runtime.saving import load_engine, new_engine
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.consumer import starting_positions
from driftchain.streams.kafka.control import Command, Control, Reply
from driftchain.streams.kafka.history import History
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import Stored
from driftchain.streams.kafka.waiting_log import WaitingLog
from driftchain.streams.messages import drift_message
from driftchain.streams.records import Answers, Positions, TopicPosition, share_of
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Mark, Place

# The states that a command replaces within this time all get its time as rollback points, so that one time undoes it.
PROMPT_SECONDS = 600.0


class Present(NamedTuple):
    """What is known of the state that is to be replaced."""

    replay: Replay | None  # None if it has none, or one that cannot be loaded
    mark: Mark | None
    sequence: int
    is_new: bool


class Plan(NamedTuple):
    replacement: Replacement
    after: Mark
    own_counts: dict[str, int]
    reply: Reply


def present_state(stored: Stored, shelf: Shelf, waiting: WaitingLog, warn: Callable[[str], None]) -> Present:
    replay = None
    try:
        replay = None if stored.untouched else recover(stored, shelf, waiting, warn).replay
    except Unavailable:
        raise
    except Exception:  # whatever keeps the state from loading may be why it is being replaced
        warn("the present state cannot be loaded, so it leaves no rollback point")
    return Present(replay, replay.mark if replay else last_mark(stored), stored.latest, stored.untouched)


def planned(cluster: Cluster, command: Command, shard: Shard, config: ModelConfig, present: Present) -> Plan:
    """This changes nothing."""
    engine, source = _new_engine(cluster, command, shard, config)
    place = Place(shard.number, command.layout.shards, command.layout.generation)
    positions = then = present.mark.positions if present.mark else _positions_of_group(cluster, shard, present.is_new)
    if command.start:
        positions = starting_positions(cluster, {*config.topics, *(then or {})}, command.start)
    elif positions is None:
        raise UserError(f"the input offsets of {shard} are lost; say where to read from with --start")
    positions, then = (share_of(each or {}, place.number, place.shards) for each in (positions, then))
    moves = None if then and offsets_of(positions) == offsets_of(then) else command.start
    current = present.replay.engine if present.replay else None
    replacement = Replacement(engine, current, command.action != "reset", moves, config)
    lines = list(replacement.described(str(shard), is_damaged=not (current or present.is_new)))
    own_counts = engine.own_counts if source == shard.number else {}
    after = Mark(present.sequence, 0, 0, 0, positions, place, present.mark.letters_read if present.mark else [])
    return Plan(
        replacement,
        after,
        own_counts,
        Reply(shard.number, None, lines, engine.step, own_counts.get("labels_learned", 0)),
    )


def carry_out(
    cluster: Cluster,
    control: Control,
    command: Command,
    checkpoints: Checkpoints,
    config: ModelConfig,
    present: Present,
) -> Engine | None:
    """Returns the new engine, or None if the command was refused and the present one is as it was."""
    try:
        replacement, after, own_counts, reply = planned(cluster, command, checkpoints.shard, config, present)
    except UserError as error:
        refusal = Reply(checkpoints.shard.number, str(error))
        checkpoints.commit(Answers(others=control.reply_records(command, refusal)), None)
        return None
    if present.replay:
        reply.undo = command.time if time.time() < command.time + PROMPT_SECONDS else time.time()
        checkpoints.archive(present.replay.engine, present.replay.mark, reply.undo)
    open_alarms = present.replay.engine.open_alarms if present.replay else []
    engine = replacement.engine_on(checkpoints.shelf)
    take_place(engine, after.place, own_counts)
    after.sequence = max(after.sequence, checkpoints.mark.sequence)
    ends = list(map(drift_message, engine.ends_of_replaced(open_alarms)))
    checkpoints.replace(engine, after, Answers(drift=ends, others=control.reply_records(command, reply)))
    checkpoints.archive(engine, checkpoints.mark, max(time.time(), command.time + 0.002))
    return engine


def carry_out_stopped(
    cluster: Cluster,
    control: Control,
    command: Command,
    checkpoints: Checkpoints,
    config: ModelConfig,
    warn: Callable[[str], None],
) -> None:
    """On a shard whose state has not been restored, and perhaps cannot be."""
    present = present_state(checkpoints.read(), checkpoints.shelf, checkpoints.log.waiting, warn)
    if present.replay:
        checkpoints.carry_on(present.replay)
    carry_out(cluster, control, command, checkpoints, config, present)


def offsets_of(positions: Positions) -> dict[str, dict[int, int]]:
    return {topic: position.offsets for topic, position in positions.items()}


def _new_engine(cluster: Cluster, command: Command, shard: Shard, config: ModelConfig) -> tuple[Engine, int]:
    """And the shard whose counts it has."""
    if command.action == "reset":
        return new_engine(config.engine), shard.number
    if command.action == "import":
        return load_engine(command.state, with_waiting=not shard.number)[0], 0
    source, point = command.points[shard.number]
    return load_engine(History(cluster, Shard(shard.model, source)).read(point), with_waiting=False)[0], source


def _positions_of_group(cluster: Cluster, shard: Shard, is_new: bool) -> Positions | None:
    """The group got the same offsets in the same transactions, but forgets them after some idle days."""
    positions: Positions = {}
    for (topic, partition), offset in cluster.group_offsets(cluster.settings.model_id(shard.model)).items():
        positions.setdefault(topic, TopicPosition(None, {})).offsets[partition] = offset
    has_history = cluster.topics([cluster.settings.topic(shard, "history")]) and History(cluster, shard).listing()
    return positions if positions or (is_new and not has_history) else None
