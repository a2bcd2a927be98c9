"""A model's state topic: journal entries, with the chunks of snapshots spread among them."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.history import History
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.waiting_log import WaitingLog
from driftchain.streams.records import MAX_MESSAGE_BYTES, Message, Partition
from driftchain.streams.state.chunks import Chunk, Whole, assemble, messages_of, split
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Mark, seal

# Of a snapshot in one transaction, so that answers never wait for all of a large one.
CHUNKS_PER_TRANSACTION = (16 << 20) // MAX_MESSAGE_BYTES
# A transaction of fewer records than this is no backlog, so its answers are in a hurry and it takes fewer chunks.
BACKLOG_RECORDS, CHUNKS_IN_A_HURRY = 4096, 4


@dataclass
class Stored:
    """What a state topic holds."""

    snapshots: list[Whole] = field(default_factory=list)  # oldest first; only those with all their chunks
    entries: dict[int, bytes | None] = field(default_factory=dict)  # by sequence; None where a chunk was lost
    untouched: bool = True  # nothing was ever committed to it, but perhaps for part of a first snapshot
    end: int = 0  # the offset up to which it was read

    @property
    def latest(self) -> int:
        return max([0, *self.entries, *(snapshot.sequence for snapshot in self.snapshots)])


class StateLog:
    def __init__(self, cluster: Cluster, shard: Shard, waiting: WaitingLog | None = None) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.settings.topic(shard, "state"), 0)
        self._unwritten: deque[tuple[Partition, Chunk]] = deque()
        self._snapshots: list[tuple[int, int]] = []  # of good ones: where each begins, and where its pages do
        self._pages_needed = 0  # before the newest of them may be whole
        self.history, self.waiting = History(cluster, shard), waiting or WaitingLog(cluster, shard)

    def read(self, fenced: bool) -> Stored:
        """With the last owner fenced, wait for its last transaction too: it can be committed but not yet visible."""
        partition = self.partition
        start = self._cluster.offsets([partition], "first")[partition]
        end = self._cluster.offsets([partition], "end" if fenced else "committed end")[partition]
        stored, offsets = Stored(untouched=start == 0, end=end), dict[int, int]()
        for whole in assemble(read_range(self._cluster.settings, partition, start, end)):
            # An entry without its last chunk was never made: its input does not count as done.
            if whole.kind == "journal" and whole.ended:
                stored.entries[whole.sequence], offsets[whole.sequence] = whole.content, whole.offset
            elif whole.kind == "snapshot" and whole.content is not None:
                # A large one takes a while to seal, so its journal may begin before it does.
                stored.snapshots.append(whole._replace(offset=min(whole.offset, offsets.get(whole.sequence + 1, end))))
            stored.untouched &= whole.kind == "snapshot" and whole.content is None
        return stored

    def keep(self, snapshot: Whole, pages_from: int) -> None:
        """Trimming spares this snapshot until two newer ones are whole."""
        self._snapshots = [(snapshot.offset, pages_from)]

    @property
    def busy(self) -> bool:
        return bool(self._unwritten)

    @property
    def has_pages_to_write(self) -> bool:
        return self.waiting.written < self.waiting.added

    @property
    def last_transaction_is_next(self) -> bool:
        return len(self._unwritten) <= CHUNKS_PER_TRANSACTION and not self.has_pages_to_write

    def end(self) -> int:
        return self._cluster.offsets([self.partition], "end")[self.partition]

    def add_snapshot(self, sealed: bytes | bytearray, mark: Mark, begun_at: int, pages_from: int) -> None:
        """`begun_at` is where the log ended when the snapshot was begun. The journal from there on belongs to it."""
        self._snapshots.append((begun_at, pages_from))
        self._pages_needed = self.waiting.added
        self._unwritten.extend((self.partition, chunk) for chunk in split("snapshot", mark.sequence, sealed))

    def archive(self, sealed: bytes | bytearray, mark: Mark, now: float) -> None:
        self._unwritten.extend(self.history.records(sealed, mark, now))

    def next_records(
        self, entry: Entry | None
    ) -> tuple[dict[Partition, list[Message]], tuple[Partition, Message] | None]:
        """The state's share of the next transaction, and its receipt: the last chunk of the journal entry."""
        records: dict[Partition, list[Message]] = defaultdict(list)
        is_hurried = entry is not None and entry.batch is not None and len(entry.batch) < BACKLOG_RECORDS
        most = min(CHUNKS_PER_TRANSACTION, CHUNKS_IN_A_HURRY) if is_hurried else CHUNKS_PER_TRANSACTION
        if pages := self.waiting.next_chunks(most):
            records[self.waiting.partition] = [(key, bytes(value)) for key, value in pages]
        share = max(most - len(pages), 1) if self.waiting.written >= self._pages_needed else 0
        for _ in range(min(share, len(self._unwritten))):
            partition, (key, value) = self._unwritten.popleft()
            records[partition].append((key, bytes(value)))
        if not entry:
            return records, None
        entry = replace(entry, pages=self.waiting.take_finished())
        *chunks, receipt = messages_of("journal", entry.mark.sequence, seal(entry))
        records[self.partition] += chunks
        return records, (self.partition, receipt)

    def trim(self) -> None:
        """After a commit: keep the newest two snapshots, the journal since the older one, and their pages."""
        self.waiting.committed()
        if not self._unwritten and len(self._snapshots) > 1:
            (older, pages_from), self._snapshots = self._snapshots[-2], self._snapshots[-1:]
            self._cluster.delete_before(self.partition, older)
            self.waiting.trim(pages_from)
