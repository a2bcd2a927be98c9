"""Gets a rollback, an import or a reset carried out: by the model's owners if it has any, and otherwise here."""

import sys
import time
from contextlib import closing

from driftchain.service.cli.moments import iso
from driftchain.service.config import Settings
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.commands import carry_out_stopped, planned, present_state
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.control import Command, Control, Layout, Reply
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog, Stored
from driftchain.streams.state.scratch import own_folder
from driftchain.streams.state.shelf import temporary_shelf

NOTICE_SECONDS, PATIENCE_SECONDS = 5.0, 900.0
STANDS = "The command stands, and each shard's owner carries it out as soon as it can"


def replace_state(cluster: Cluster, settings: Settings, command: Command, dry_run: bool) -> None:
    name, _ = settings.one_model()
    shards = [Shard(name, number) for number in range(command.layout.shards)]
    if dry_run:
        replies = [_rehearsed(cluster, settings, command, shard) for shard in shards]
    else:
        replies = _carried_out(cluster, settings, command, shards)
    for line in (line for reply in replies for line in reply.lines):
        print(line)
    if errors := [reply.error for reply in replies if reply.error]:
        raise UserError(errors[0] + ". The other shards were changed" * (len(errors) < len(replies)))
    summary = f"step {replies[0].step:,} with {sum(reply.labels for reply in replies):,} labels learned"
    if dry_run:
        print(f"Nothing was changed. {name} would be at {summary}.")
        return
    reading = f"from the {command.start} offsets" if command.start else "on from where it stopped"
    print(f"{name} is now at {summary}, and reads {reading}.")
    if (undo := replies[0].undo) and all(reply.undo == undo for reply in replies):
        print(f"To undo this within a day: driftchain state rollback --to {iso(undo)}")


def layout_of(cluster: Cluster, model: str, may_be_changing: bool = False) -> Layout:
    control = Control(cluster, model)
    layout = control.layout() if cluster.topics([control.topic]) else Layout()
    if layout.positions is not None and not may_be_changing:
        raise UserError(f"{model} is changing to {layout.target} shard(s); try again once `serve` has finished that")
    return layout


def owner_of(cluster: Cluster, shard: Shard) -> str | None:
    members, topic = cluster.members(cluster.settings.replica_group), cluster.settings.topic(shard, "state")
    if members is None:
        return "being chosen"
    # Between the two rounds of a handover, the shard has candidates but no owner.
    candidates = sorted((member for member in members if topic in member.subscribed), key=lambda m: topic in m.assigned)
    return candidates[-1].client_id if candidates else None


def warn(fault: str) -> None:
    print(f"Warning: {fault}.", file=sys.stderr)


def _rehearsed(cluster: Cluster, settings: Settings, command: Command, shard: Shard) -> Reply:
    log = StateLog(cluster, shard)
    stored = log.read(fenced=False) if cluster.topics([log.partition.topic]) else Stored()
    with temporary_shelf(settings.scratch, log.waiting) as shelf:
        present = present_state(stored, shelf, log.waiting, warn)
        return planned(cluster, command, shard, settings.models[shard.model], present).reply


def _carried_out(cluster: Cluster, settings: Settings, command: Command, shards: list[Shard]) -> list[Reply]:
    model, control, started, has_said = shards[0].model, Control(cluster, shards[0].model), time.monotonic(), False
    if not cluster.topics([control.topic]):
        if owner := owner_of(cluster, shards[0]):
            raise UserError(f"{model} has an owner ({owner}) of an older version; stop its replicas first")
        create_own_topics(cluster, shards[0])
    control.send(command)
    replies: dict[int, Reply] = {}
    while len(replies) < len(shards):
        if (layout := control.layout()).generation != command.layout.generation:
            raise UserError(f"the shards of {model} changed meanwhile; run the command again")
        waiting = [shard for shard in shards if shard.number not in replies]
        for shard in waiting:
            if not owner_of(cluster, shard):
                _as_the_owner(cluster, settings, control, shard, layout)
        if (waited := time.monotonic() - started) > PATIENCE_SECONDS:
            raise UserError(f"the owner of {waiting[0]} has not replied; see its log. {STANDS}")
        if waited > NOTICE_SECONDS and not has_said and (owner := owner_of(cluster, waiting[0])):
            has_said = True
            print(f"Waiting for the owner of {waiting[0]} ({owner}). {STANDS}.", file=sys.stderr)
        time.sleep(0.05)
        replies = next((own for each, own in control.read() if each.id == command.id), replies)
    control.trim()
    return [replies[shard.number] for shard in shards]


def _as_the_owner(cluster: Cluster, settings: Settings, control: Control, shard: Shard, layout: Layout) -> None:
    with (
        own_folder(settings.scratch, settings.kafka.model_id(shard)) as folder,
        closing(Checkpoints(cluster, ModelStatus(*shard), folder)) as checkpoints,
    ):
        if command := control.pending(shard.number, layout.generation):
            carry_out_stopped(cluster, control, command, checkpoints, settings.models[shard.model], warn)
