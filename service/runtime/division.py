"""Changes the number of a model's shards. The owner of its first shard does it, and the next goes on after a crash.

Each new shard takes the learners of one old shard, and the entities of all whose partitions it gets. Waiting events
stay where they are, since labels find them anywhere, unless their shard ends.
"""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import joined
from driftchain.service.engine.shards import dividing
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.consumer import starting_positions
from driftchain.streams.kafka.control import Control, Layout
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.settings import OwnTopic, Shard
from driftchain.streams.messages import drift_message
from driftchain.streams.records import Answers, Partition, Positions, TopicPosition, share_of
from driftchain.streams.state.scratch import own_folder
from driftchain.streams.state.snapshots import Mark, Place

log = logging.getLogger(__name__)


def divide(
    cluster: Cluster, control: Control, first: Checkpoints, engine: Engine, config: ModelConfig, scratch: Path | None
) -> None:
    """`engine` is the first shard's, and is spent."""
    model, layout = first.shard.model, control.layout()

    def publish(layout: Layout) -> Layout:
        first.commit(Answers(others=control.layout_records(layout)), None)
        return layout

    # 1. Say so first, and then fence the others. An owner that fences back looks at the layout afterwards.
    if layout.positions is None:
        layout = publish(replace(layout, target=config.shards))
    old, new, generation = layout.shards, layout.target or config.shards, layout.generation + 1
    log.info("changing from %d shard(s) to %d", old, new, extra={"model": model})
    with ExitStack() as stack:
        logs = [first]
        for number in range(1, max(old, new)):
            folder = stack.enter_context(own_folder(scratch, cluster.settings.model_id(Shard(model, number))))
            logs.append(stack.enter_context(closing(Checkpoints(cluster, ModelStatus(model, number), folder))))
        engines = [engine, *(each.restore(config.engine) for each in logs[1:old])]
        if control.layout().generation != layout.generation:  # this owner was frozen, and another has done it
            return

        # 2. Keep where they all stopped, since each new state overwrites its shard's part of that.
        if layout.positions is None:
            positions = _all_positions(cluster, [each.mark for each in logs[:old]], config)
            layout = publish(replace(layout, positions=positions))
        if new > max((len(each.offsets) for each in (layout.positions or {}).values() if each.offsets), default=new):
            log.warning("no topic has %d partitions, so some shards get no input", new, extra={"model": model})

        # 3. Give each new shard its state. Those that are copies of another go first.
        for number in reversed(range(new)):
            if new > 1:
                create_own_topics(cluster, Shard(model, number), ("exchange",))
            if logs[number].mark.place.generation < generation:
                _bequeath(engines, logs[number], Place(number, new, generation), layout.positions or {})

        # 4. Let them serve, and free the broker's disk of the shards that have ended.
        kinds: list[OwnTopic] = ["state", "waiting", "exchange"]
        ended = [cluster.settings.topic(Shard(model, number), kind) for number in range(new, old) for kind in kinds]
        ends = cluster.offsets([Partition(topic, 0) for topic in ended], "end")
        publish(Layout(new, generation))
        for partition, end in ends.items():
            cluster.delete_before(partition, end)


def _bequeath(engines: list[Engine], heir: Checkpoints, place: Place, positions: Positions) -> None:
    old, number = len(engines), place.number
    if number < old:
        engine, sequence = engines[number], 0
    else:
        engine = dividing.copy_of(engines[number % old], heir.shelf)
        sequence = heir.read().latest
    share = share_of(positions, number, place.shards)
    partitions = (partition for topic in share.values() for partition in topic.offsets)
    for source in sorted({partition % old for partition in partitions} - {number % old}):
        dividing.take_entities(engine, engines[source])
    ending = engines[place.shards + number :: place.shards]
    output = joined([dividing.take_waiting(engine, other, heir.write_pages) for other in ending])
    ends = dividing.stop_watching_streams(engine)
    output.drift.extend([] if number else ends)  # a copy of the first shard has the same alarms
    heir.tally.see(output, engine.outlook)
    counts = dividing.added(engine.own_counts, *(other.own_counts for other in ending)) if number < old else {}
    open_alarms = [] if number else engine.open_alarms
    dividing.take_place(engine, place, counts)
    output.drift.extend(engine.ends_of_replaced(open_alarms))
    after = Mark(max(sequence, heir.mark.sequence), 0, 0, 0, share, place)
    heir.replace(engine, after, Answers(drift=list(map(drift_message, output.drift))))


def _all_positions(cluster: Cluster, marks: list[Mark], config: ModelConfig) -> Positions:
    """A shard may not have seen yet that a topic was made again, and its offsets are then of no use."""
    names = {name for mark in marks for name in mark.positions}
    present = cluster.topics(names) if names else {}
    positions = starting_positions(cluster, [name for name in config.topics if name not in names], config.start)
    for name in names:
        own = [mark.positions[name] for mark in marks if name in mark.positions]
        own = [each for each in own if name in present and each.id == present[name].id] or own
        offsets = {number: offset for each in own for number, offset in each.offsets.items()}
        positions[name] = TopicPosition(next(filter(None, (each.id for each in own)), None), offsets)
    return positions
