"""A model's waiting topic: the durable copy of its store's pages, each compressed and in chunks."""

from collections import deque
from collections.abc import Container, Iterator, Sequence

import lz4.frame  # type: ignore[import-untyped]

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.records import Partition
from driftchain.streams.state.chunks import Chunk, assemble, split
from driftchain.streams.state.shelf import PageId
from driftchain.streams.state.snapshots import Damaged

# A page that lies more chunks ahead than this is sought, and not read up to.
_FAR = 256
MOST_CHUNKS, _PILE = 128, 8


class WaitingLog:
    """A replay or a follower makes pages too. They wait here until the journal says that the owner wrote them."""

    def __init__(self, cluster: Cluster, shard: Shard) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.settings.topic(shard, "waiting"), 0)
        self.end = 0  # at or before the next page
        self.added = self._trimmed = 0
        self._unwritten: deque[tuple[int, bytes]] = deque()
        self._chunks: deque[Chunk] = deque()  # what is left of the first of those
        self._has_written = False
        self._begun_at, self._finished = 0, list[tuple[int, int]]()

    def look(self) -> None:
        self.end, self._has_written = self._cluster.offsets([self.partition], "end")[self.partition], False

    def add(self, name: int, content: bytes) -> int:
        self._unwritten.append((name, content))
        self.added += 1
        return self.end

    @property
    def written(self) -> int:
        """A count of pages, as is `added`."""
        return self.added - len(self._unwritten)

    def next_chunks(self, usual: int) -> list[Chunk]:
        """For the next transaction. There are more than usual only if pages are piling up."""
        chunks, most = list[Chunk](), MOST_CHUNKS if len(self._unwritten) > _PILE else usual
        while self._unwritten and len(chunks) < most:
            name, content = self._unwritten[0]
            if not self._chunks:
                self._chunks, self._begun_at = deque(split("page", name, lz4.frame.compress(content))), self.end
            chunks.append(self._chunks.popleft())
            if not self._chunks:
                self._finished.append((self._unwritten.popleft()[0], self._begun_at))
        self._has_written |= bool(chunks)
        return chunks

    def take_finished(self) -> list[tuple[int, int]]:
        """The name and offset of each page whose last chunk has been given out since the last call."""
        finished, self._finished = self._finished, []
        return finished

    @property
    def unwritten(self) -> dict[int, int]:
        """Their sizes, by name."""
        return {name: len(content) for name, content in self._unwritten}

    def leave_out(self, names: Container[int]) -> None:
        """These need not be written."""
        self._unwritten = deque(page for page in self._unwritten if page[0] not in names)
        self.start_page_again()

    def start_page_again(self) -> None:
        """One that was begun will be written from its start."""
        self._chunks = deque()

    def committed(self) -> None:
        if self._has_written:
            self.look()

    def trim(self, offset: int) -> None:
        if offset > self._trimmed:
            self._cluster.delete_before(self.partition, offset)
            self._trimmed = offset

    def has(self, page: PageId) -> bool:
        """Whether it has been committed, and is still there."""
        try:
            return bool(list(self._read_on({page.name: page})))
        except Damaged:
            return False

    def fetch(self, pages: Sequence[PageId]) -> Iterator[tuple[PageId, bytes]]:
        """The pages are oldest first."""
        wanted = {page.name: page for page in pages}
        for name, content in self._unwritten:
            if name in wanted:
                yield wanted.pop(name), content
        while wanted:
            yield from self._read_on(wanted)

    def _read_on(self, wanted: dict[int, PageId]) -> Iterator[tuple[PageId, bytes]]:
        """Takes at least one page out of `wanted`."""
        partition, start, count = self.partition, next(iter(wanted.values())).offset, len(wanted)
        if self._cluster.topics([partition.topic]):
            first, end = (self._cluster.offsets([partition], at)[partition] for at in ("first", "end"))
            for whole in assemble(read_range(self._cluster.settings, partition, max(start, first), end)):
                if (
                    whole.content
                    and (page := wanted.get(whole.sequence))
                    and page.fits(content := _unpacked(whole.content))
                ):
                    yield wanted.pop(page.name), content
                    if not wanted or next(iter(wanted.values())).offset > whole.offset + _FAR:
                        return
        if len(wanted) == count:
            raise Damaged(f"{count:,} pages of waiting events are missing from {partition.topic}")


def _unpacked(content: bytes) -> bytes:
    try:
        return bytes(lz4.frame.decompress(content))
    except RuntimeError:
        return b""
