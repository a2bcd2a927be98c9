"""A model's report topic: the tallies from which `driftchain report` draws, each in chunks."""

from collections.abc import Iterator

from driftchain.streams.kafka.cluster import Cluster, Place
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.records import Message, Partition
from driftchain.streams.state.chunks import assemble, messages_of

_LAST_OFFSETS = 64


class ReportLog:
    def __init__(self, cluster: Cluster, model: str) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.settings.topic(model, "report"), 0)

    def records(self, sealed: bytes, sequence: int, shard: int) -> dict[Partition, list[Message]]:
        """Shards write at the same time, so each has a kind of its own."""
        return {self.partition: messages_of(f"tally{shard or ''}", sequence, sealed)}

    def read(self, written_since: float | None = None) -> Iterator[bytes]:
        """Oldest first."""
        return self._read(self._offset("first" if written_since is None else max(int(1000 * written_since), 0)))

    def last(self) -> list[bytes]:
        """A few of the newest."""
        return list(self._read(max(self._offset("committed end") - _LAST_OFFSETS, self._offset("first"))))

    def _read(self, start: int) -> Iterator[bytes]:
        end = self._offset("committed end")
        records = read_range(self._cluster.settings, self.partition, end if start < 0 else start, end)
        return (whole.content for whole in assemble(records) if whole.content and whole.kind.startswith("tally"))

    def _offset(self, which: Place) -> int:
        return self._cluster.offsets([self.partition], which)[self.partition]
