"""Reads a shard's partitions of its model's topics in order of record time, and keeps its place in them."""

import time
from collections.abc import Collection, Mapping, Sequence

from driftchain.streams.kafka.cluster import Cluster, Topic
from driftchain.streams.kafka.connection import CALL_SECONDS, BrokerError
from driftchain.streams.kafka.merge import Merge, Precedence
from driftchain.streams.kafka.reader import OffsetsGone, Reader
from driftchain.streams.records import Gap, Partition, Positions, Progress, Record, Start, TopicPosition, share_of
from driftchain.streams.state.snapshots import Mark

SURVEY_SECONDS = 2.0
# Fetches go by name, so records are used only once a recent look shows that their topic is still the same one.
TRUST_SECONDS = 0.25


def starting_positions(cluster: Cluster, topics: Collection[str], start: Start) -> Positions:
    """A topic or partition that appears later is read from its beginning, whatever `start` says."""
    positions = {name: TopicPosition(None, {}) for name in topics}
    if start == "latest" and topics:
        for name, topic in cluster.topics(topics).items():
            ends = cluster.offsets(topic.partitions, "committed end")
            positions[name] = TopicPosition(topic.id, {partition.partition: end for partition, end in ends.items()})
    return positions


class Consumer:
    def __init__(
        self, cluster: Cluster, topics: Collection[str], mark: Mark, start: Start, precedence: Precedence
    ) -> None:
        self._cluster, self._names, self._precedence = cluster, list(topics), precedence
        self._place, positions = mark.place, mark.positions
        added = starting_positions(cluster, [name for name in topics if name not in positions], start)
        self._positions = share_of(positions | added, mark.place.number, mark.place.shards)
        self._moved = bool(added)
        self._gaps: list[Gap] = []
        self._rewind: dict[Partition, int] = {}
        self._topics: dict[str, Topic] | None = None
        self._reader: Reader | None = None
        self._merge = Merge(precedence)
        self._ready: list[Record] = []
        self._fetched: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        self._looked = self._surveyed = self._progressed = 0.0
        self.waiting_for: str | None = None

    def close(self) -> None:
        """Forget what was fetched but not processed. The next `peek` starts again from the positions."""
        if self._reader:
            self._reader.close()
        self._topics, self._reader, self._merge, self._fetched = None, None, Merge(self._precedence), {}

    def peek(self, wait: float) -> Sequence[Record]:
        """The next records. They stay here until `advance` passes them."""
        if not self._ready:
            try:
                self._fill(wait)
            except OffsetsGone as gone:
                self.close()
                self._rewind = dict(gone.rewind)
            except BrokerError as error:
                self.close()
                self.waiting_for = f"the broker: {error}"
                time.sleep(wait)
        return self._ready

    def advance(self, count: int) -> Progress:
        offsets = {(record.topic, record.partition): record.offset + 1 for record in self._ready[:count]}
        self._ready = self._ready[count:]
        if not self._ready:
            offsets.update((p, offset) for p, offset in self._fetched.items() if p not in self._merge.holding)
        for (topic, number), offset in offsets.items():
            self._moved |= self._positions[topic].offsets[number] != offset
            self._positions[topic].offsets[number] = offset
        positions = {name: TopicPosition(at.id, dict(at.offsets)) for name, at in self._positions.items()}
        progress = Progress(positions, self._gaps, self._moved)
        self._gaps, self._moved = [], False
        return progress

    @property
    def is_connected(self) -> bool:
        return self._topics is not None

    @property
    def caught_up(self) -> bool:
        return bool(self._topics) and not any(self.lag.values())

    @property
    def lag(self) -> dict[str, int]:
        lag = dict.fromkeys(self._topics or (), 0)
        for partition, fetched in self._fetched.items():
            done = self._positions[partition.topic].offsets[partition.partition]
            lag[partition.topic] += max(self._ends[partition], fetched) - done
        return lag

    def _fill(self, wait: float) -> None:
        if self._topics is None:
            self._open()
        fetched: Mapping[Partition, list[Record]] = {}
        if self._reader:
            fetched = self._reader.poll(min(wait, 0.02) if self._merge.holding else wait, paused=self._merge.holding)
        else:
            time.sleep(wait)

        now = time.monotonic()
        if now - self._looked > (TRUST_SECONDS if fetched or not self._reader else SURVEY_SECONDS):
            if self._cluster.topics(self._names) != self._topics:
                return self.close()
            self._looked = now
        if not self._reader:
            return

        self._note_positions(self._reader.positions(), now)
        for partition, records in fetched.items():
            self._merge.add(partition, records, time.time() * 1000)
        # A fetch shows that more was written, but not whether it is committed.
        grown = any(end > max(self._ends[p], self._fetched[p]) for p, end in self._reader.ends().items())
        if (grown and fetched) or now - self._surveyed > SURVEY_SECONDS:
            self._ends, self._surveyed = self._cluster.offsets(self._fetched, "committed end"), now
        self._ready = self._merge.release([p for p, offset in self._fetched.items() if offset < self._ends[p]])

    def _note_positions(self, positions: dict[Partition, int], now: float) -> None:
        """The client tries a failed fetch again without end, and without a word."""
        wanted = [p for p, offset in positions.items() if offset < self._ends[p] and p not in self._merge.holding]
        if positions != self._fetched or not wanted:
            self._fetched, self._progressed = positions, now
        elif now - self._progressed > CALL_SECONDS:
            raise BrokerError(f"no record of {wanted[0].topic} has come for {CALL_SECONDS} s, though it has more")

    def _open(self) -> None:
        topics = self._cluster.topics(self._names)
        own = {name: topic.partitions[self._place.number :: self._place.shards] for name, topic in topics.items()}
        partitions = [partition for each in own.values() for partition in each]
        firsts, ends = self._cluster.offsets(partitions, "first"), self._cluster.offsets(partitions, "end")
        self._ends, self._surveyed = self._cluster.offsets(partitions, "committed end"), time.monotonic()

        for name, topic in topics.items():
            position = self._positions[name]
            # Brokers before 2.8 have no topic ids, and an upgrade gives their topics one.
            if topic.id and position.id not in (None, topic.id):
                reason = "the topic was deleted and made again; any records that it held from this offset on are lost"
                self._gaps += [Gap(name, number, offset, reason) for number, offset in position.offsets.items()]
                position.offsets.clear()
            self._moved |= topic.id not in (None, position.id) or len(position.offsets) != len(own[name])
            position.id = topic.id or position.id
        for partition in partitions:
            first = firsts[partition]
            end = max(first, self._rewind.pop(partition, ends[partition]))
            offset = self._positions[partition.topic].offsets.setdefault(partition.partition, first)
            if offset < first:
                self._jump(partition, first, f"offsets {offset} to {first - 1} were deleted before they were read")
            elif offset > end:
                self._jump(partition, end, f"the log was cut back to offset {end} after it had been read")

        if partitions:
            offsets = {p: self._positions[p.topic].offsets[p.partition] for p in partitions}
            self._reader, self._fetched = Reader(self._cluster.settings, offsets), offsets
        self._topics = topics
        self._looked = self._progressed = time.monotonic()
        missing = [name for name in self._names if name not in topics]
        self.waiting_for = f"the topic {', '.join(missing)} to be created" if missing else None

    def _jump(self, partition: Partition, offset: int, reason: str) -> None:
        offsets = self._positions[partition.topic].offsets
        self._gaps.append(Gap(*partition, offsets[partition.partition], reason))
        offsets[partition.partition], self._moved = offset, True
