"""A standby: it replays a shard's committed journal as that grows, and writes nothing."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from driftchain.service.runtime.recovery import recover
from driftchain.service.runtime.replay import Replay
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import REQUEST_SECONDS, BrokerError
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.kafka.state_log import StateLog
from driftchain.streams.kafka.tail import Tail
from driftchain.streams.kafka.waiting_log import WaitingLog
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Damaged

log = logging.getLogger(__name__)

MOST_JOURNAL_BYTES = 1 << 30  # held while a restore goes on
# A follower's pages are the owner's, unless the two differ in version or the owner's engine has failed. Those that
# Kafka lacks stay in memory, to be written after a takeover. Past this size it is better to restore again.
MOST_UNWRITTEN_BYTES = 256 << 20
TURN_SECONDS = 0.2
CAUGHT_UP_SECONDS = 3.0


class Follower:
    """If any method raises, it must be closed."""

    def __init__(self, cluster: Cluster, shard: Shard, waiting: WaitingLog, offset: int) -> None:
        """It reads from this offset of the state topic at once, and needs a `replay` that has got so far."""
        self.replay: Replay
        self.waiting, self._cluster = waiting, cluster
        self._partition = StateLog(cluster, shard, waiting).partition
        self._topics = cluster.topics([self._partition.topic, waiting.partition.topic])
        self._tail = Tail(cluster.settings, {self._partition: offset}, "journal", MOST_JOURNAL_BYTES)
        self.current_at = 0.0  # when its engine last had all that was committed
        self._emptied_at = -CAUGHT_UP_SECONDS

    @classmethod
    def restored(
        cls, cluster: Cluster, shard: Shard, folder: Path | None, on_damage: Callable[[str], None]
    ) -> Follower | None:
        """None while the shard has no state."""
        state = StateLog(cluster, shard)
        if not (stored := state.read(fenced=False)).snapshots:
            return None
        follower = cls(cluster, shard, state.waiting, stored.end)
        log.debug("restoring to follow", extra=shard.about)
        try:
            recovered = recover(stored, Shelf(folder, state.waiting), state.waiting, on_damage)
            follower.replay = recovered.replay
            if recovered.has_lost_pages(state.waiting):
                raise Damaged(f"{state.waiting.partition.topic} has lost the waiting events")
        except BaseException:
            follower.close()
            raise
        return follower

    @classmethod
    def of_former_owner(cls, cluster: Cluster, shard: Shard, state: StateLog, replay: Replay) -> Follower:
        """It reads the whole topic, since a successor may have been writing for some time."""
        state.waiting.start_page_again()
        follower = cls(cluster, shard, state.waiting, cluster.offsets([state.partition], "first")[state.partition])
        follower.replay = replay
        return follower

    def close(self) -> None:
        self._tail.close()

    @property
    def has_caught_up(self) -> bool:
        return time.monotonic() < self._emptied_at + CAUGHT_UP_SECONDS

    def advance(self, wait: float) -> bool:
        """Work for a turn. Returns whether it has taken all that had come."""
        self._tail.wait(wait)
        current_at, turn_ends = self._tail.current_at, time.monotonic() + TURN_SECONDS
        while time.monotonic() < turn_ends and (held := self._tail.take(self._partition)):
            if held[0].sequence > self.replay.mark.sequence:
                self.replay.take(held[0].sequence, held[0].content)
        self.replay.catch_up(self.waiting)
        if sum(self.waiting.unwritten.values()) > MOST_UNWRITTEN_BYTES:
            raise Damaged("its pages of waiting events are not those of the owner")
        self.current_at = max(self.current_at, self.replay.mark.time, 0.0 if held else current_at)
        if not held and current_at:
            self._emptied_at = time.monotonic()
        return not held

    def finish(self) -> None:
        """Call once the last owner is fenced. Its last transaction can be committed, and not yet visible."""
        if self._cluster.topics(self._topics) != self._topics:
            raise Damaged("one of its topics was deleted")
        end = self._cluster.offsets([self._partition], "end")[self._partition]
        position, deadline = -1, 0.0
        while True:
            if (reached := self._tail.positions[self._partition]) > position:
                position, deadline = reached, time.monotonic() + REQUEST_SECONDS
            if self.advance(0 if position >= end else 0.02):
                if position >= end:
                    return
                if time.monotonic() > deadline:
                    raise BrokerError(f"could not read {self._partition.topic} past offset {position}")
