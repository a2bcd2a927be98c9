"""A model's control topic. Partition 0 holds state commands and their replies, and partition 1 its layout in shards.

A command stands until each shard has replied, and a reply is in the transaction that carries it out. So it takes
effect exactly once, whoever owns the shard then.
"""

import contextlib
import secrets
from typing import Literal

import msgspec

from driftchain.streams.kafka.cluster import Cluster, Place
from driftchain.streams.kafka.history import Archived
from driftchain.streams.kafka.producer import Transactions
from driftchain.streams.kafka.reader import OffsetsGone, read_range
from driftchain.streams.records import Message, Partition, Positions, Start
from driftchain.streams.state.chunks import assemble, messages_of

Records = dict[Partition, list[Message]]


class Layout(msgspec.Struct):
    shards: int = 1
    generation: int = 0
    # While the number of shards changes, none may serve.
    target: int | None = None
    positions: Positions | None = None  # where they all stopped, once that is known


class Command(msgspec.Struct):
    action: Literal["import", "rollback", "reset"]
    start: Start | None
    time: float
    layout: Layout
    state: bytes = b""  # to import
    points: list[tuple[int, Archived]] = []  # for each shard: in whose history its rollback point is, and which
    id: int = msgspec.field(default_factory=lambda: secrets.randbits(48))


class Reply(msgspec.Struct):
    shard: int
    error: str | None = None
    lines: list[str] = []  # what was kept and discarded
    step: int = 0
    labels: int = 0
    undo: float | None = None  # the time of the rollback point that the replaced state left


class Control:
    def __init__(self, cluster: Cluster, model: str) -> None:
        self._cluster, self.topic = cluster, cluster.settings.topic(model, "control")
        self._commands, self._layouts = Partition(self.topic, 0), Partition(self.topic, 1)
        self._layout, self._read_to = Layout(), {self._commands: 0, self._layouts: 0}

    @property
    def has_news(self) -> bool:
        ends = self._cluster.offsets(self._read_to, "committed end")
        return any(end != self._read_to[partition] for partition, end in ends.items())

    def layout(self) -> Layout:
        """Waits for a transaction that is changing it."""
        if (end := self._offset(self._layouts, "end")) != self._read_to[self._layouts]:
            records = list(read_range(self._cluster.settings, self._layouts, self._offset(self._layouts, "first"), end))
            self._layout = msgspec.json.decode(records[-1].value or b"", type=Layout) if records else Layout()
            self._read_to[self._layouts] = end
        return self._layout

    def layout_records(self, layout: Layout) -> Records:
        return {self._layouts: [(b"layout", msgspec.json.encode(layout))]}

    def send(self, command: Command) -> None:
        with contextlib.closing(Transactions(self._cluster.settings, self.topic)) as transactions:
            chunks = messages_of("command", command.id, msgspec.msgpack.encode(command))
            transactions.commit({self._commands: chunks}, None, {})

    def pending(self, shard: int, generation: int) -> Command | None:
        """The oldest that this shard has yet to carry out."""
        # The reply of its last owner can be committed, and not yet visible.
        for end in "committed end", "end":
            own = (
                command
                for command, replies in self.read(end)
                if command.layout.generation == generation and shard not in replies
            )
            if not (command := next(own, None)):
                break
        return command

    def reply_records(self, command: Command, reply: Reply) -> Records:
        return {self._commands: messages_of("reply", command.id, msgspec.msgpack.encode(reply))}

    def read(self, until: Place = "committed end") -> list[tuple[Command, dict[int, Reply]]]:
        """Oldest first, each with its replies by shard."""
        found: dict[int, tuple[Command, dict[int, Reply]]] = {}
        start, end = (self._offset(self._commands, at) for at in ("first", until))
        try:
            for whole in assemble(read_range(self._cluster.settings, self._commands, start, end)):
                if whole.kind == "command" and whole.content:
                    found[whole.sequence] = msgspec.msgpack.decode(whole.content, type=Command), {}
                elif whole.kind == "reply" and whole.content and whole.sequence in found:
                    reply = msgspec.msgpack.decode(whole.content, type=Reply)
                    found[whole.sequence][1][reply.shard] = reply
        except OffsetsGone:
            return self.read(until)
        self._read_to[self._commands] = end
        return list(found.values())

    def trim(self) -> None:
        """If no command stands. An imported state holds events' cells, and should not stay."""
        generation = self.layout().generation
        if all(
            len(replies) == each.layout.shards or each.layout.generation < generation for each, replies in self.read()
        ):
            self._cluster.delete_before(self._commands, self._read_to[self._commands])

    def _offset(self, partition: Partition, which: Place) -> int:
        return self._cluster.offsets([partition], which)[partition]
