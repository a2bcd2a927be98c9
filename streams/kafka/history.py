"""A day of a model's snapshots, for rolling back. Partition 0 holds their chunks and partition 1 lists them."""

import time

import msgspec

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.own_topics import HISTORY_SECONDS
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.records import Partition
from driftchain.streams.state.chunks import Chunk, assemble, split
from driftchain.streams.state.snapshots import Damaged, Mark


class Archived(msgspec.Struct):
    time: float
    sequence: int
    step: int
    events: int
    offset: int  # at or before its first chunk
    generation: int = 0


class History:
    def __init__(self, cluster: Cluster, shard: Shard) -> None:
        self._cluster = cluster
        self._chunks, self._index = (Partition(cluster.settings.topic(shard, "history"), number) for number in (0, 1))

    def listing(self) -> list[Archived]:
        """Oldest first."""
        start, end = (self._cluster.offsets([self._index], at)[self._index] for at in ("first", "committed end"))
        records = read_range(self._cluster.settings, self._index, start, end)
        listed = [msgspec.json.decode(r.value or b"", type=Archived) for r in records if r.key == b"archived"]
        return [archived for archived in listed if archived.time > time.time() - HISTORY_SECONDS]

    def read(self, archived: Archived) -> bytes:
        start, end = (self._cluster.offsets([self._chunks], at)[self._chunks] for at in ("first", "committed end"))
        for whole in assemble(read_range(self._cluster.settings, self._chunks, max(start, archived.offset), end)):
            if whole.content and whole.sequence == archived.sequence:
                return whole.content
            break
        raise Damaged(f"some of its records are no longer in {self._chunks.topic}")

    def records(self, sealed: bytes | bytearray, mark: Mark, now: float) -> list[tuple[Partition, Chunk]]:
        """What to write, in order, to archive a snapshot."""
        offset = self._cluster.offsets([self._chunks], "end")[self._chunks]
        listed = msgspec.json.encode(
            Archived(now, mark.sequence, mark.step, mark.events, offset, mark.place.generation)
        )
        chunks = [(self._chunks, chunk) for chunk in split("snapshot", mark.sequence, sealed)]
        return [*chunks, (self._index, (b"archived", memoryview(listed)))]
