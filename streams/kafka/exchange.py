"""The exchange topics of a model's shards. Each holds one shard's letters until all the others have read them."""

import logging
import time

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.own_topics import checked_own_topics
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.tail import Tail
from driftchain.streams.records import Message, Partition
from driftchain.streams.state.chunks import messages_of
from driftchain.streams.state.letters import Letter
from driftchain.streams.state.snapshots import Damaged, Mark, seal, unseal

log = logging.getLogger(__name__)

MOST_BYTES = 16 << 20  # of each shard's letters, in memory and in one transaction
TRIM_SECONDS = 5.0


class Exchange:
    def __init__(self, cluster: Cluster, model: str, mark: Mark) -> None:
        self._cluster, self._place, self._shard = cluster, mark.place, Shard(model, mark.place.number)
        topics = [cluster.settings.topic(Shard(model, number), "exchange") for number in range(mark.place.shards)]
        self._partitions = [Partition(topic, 0) for topic in topics]
        self._others = [number for number in range(mark.place.shards) if number != mark.place.number]
        checked_own_topics(cluster, self._shard, ("exchange",))
        firsts, self._ends = (cluster.offsets(self._partitions, at) for at in ("first", "end"))
        self.read_to = [firsts[partition] for partition in self._partitions]
        for number, offset in enumerate(mark.letters_read):
            if self.read_to[number] <= offset <= self._ends[self._partitions[number]]:
                self.read_to[number] = offset
            elif number in self._others:
                log.error("letters in %s were deleted before they were read", topics[number], extra=self._shard.about)
        offsets = {self._partitions[number]: self.read_to[number] for number in self._others}
        self._tail = Tail(cluster.settings, offsets, "letter", MOST_BYTES)
        self._next: dict[int, tuple[Letter, int, int]] = {}  # by shard: with the offset after it, and its size
        self._read_by = dict.fromkeys(self._others, 0)  # how far each has read this shard's
        self._trimmed, self._trim_at = firsts[self._partitions[mark.place.number]], 0.0

    def close(self) -> None:
        self._tail.close()

    def take(self, until: float) -> list[Letter]:
        """The next letters that were written before this Kafka timestamp of the input."""
        letters = []
        for number in self._others:
            taken = 0
            while taken < MOST_BYTES and (upcoming := self._peek(number)) and upcoming[0].arrival < until:
                letter, self.read_to[number], size = self._next.pop(number)
                self._read_by[number], taken = letter.read_to[self._place.number], taken + size
                letters.append(letter)
        return letters

    def records(self, letter: Letter, sequence: int) -> dict[Partition, list[Message]]:
        return {self._partitions[self._place.number]: messages_of("letter", sequence, seal(letter))}

    def trim(self) -> None:
        if (offset := min(self._read_by.values())) > self._trimmed and time.monotonic() > self._trim_at:
            self._trim_at = time.monotonic() + TRIM_SECONDS
            self._cluster.delete_before(self._partitions[self._place.number], offset)
            self._trimmed = offset

    def _peek(self, number: int) -> tuple[Letter, int, int] | None:
        partition = self._partitions[number]
        while number not in self._next and (held := self._tail.take(partition)):
            (whole, after), content = held, held[0].content or b""
            try:
                letter = unseal(content, Letter)
            except Damaged as error:
                log.error("a letter in %s is left out, since %s", partition.topic, error, extra=self._shard.about)
                continue
            # Lessons from before this owner began may be what a rollback undid, or what made the last owner fail.
            if whole.offset < self._ends[partition]:
                letter.lessons = []
            if letter.generation == self._place.generation:
                self._next[number] = letter, after, len(content)
        return self._next.get(number)
