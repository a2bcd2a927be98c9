"""Commits a model's outputs, state and input offsets in one transaction."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.own_topics import checked_own_topics
from driftchain.streams.kafka.producer import Transactions, partition_for
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.records import Answers, Message, Partition, Positions

# A commit names only the offsets that moved. The group can lose one: on Kafka 2.8 a late copy of an earlier
# request cancels it, and a group with no members forgets it in a week. So all are stated again this long after one
# has moved, and this often when none does.
RESTATE_SECONDS, IDLE_RESTATE_SECONDS = 2.0, 3600.0


class Publisher:
    """Opening one fences the shard's previous owner, whose open transaction is then finished or aborted."""

    def __init__(self, cluster: Cluster, shard: Shard) -> None:
        self._cluster = cluster
        self._topics = checked_own_topics(cluster, shard)
        settings = cluster.settings
        self._transactions = Transactions(settings, settings.model_id(shard), settings.model_id(shard.model))
        self._offsets: dict[Partition, int] = {}  # as last committed
        self._restate_at = math.inf

    @property
    def offsets_are_due(self) -> bool:
        return time.monotonic() >= self._restate_at

    def close(self) -> None:
        self._transactions.close()

    def commit(
        self,
        answers: Answers,
        state: Mapping[Partition, list[Message]],
        receipt: tuple[Partition, Message] | None,
        positions: Positions,
        meanwhile: Callable[[], None],
    ) -> None:
        messages: defaultdict[Partition, list[Message]] = defaultdict(list, state)
        partitions = self._topics["predictions"].partitions
        if len(partitions) == 1:
            messages[partitions[0]] = answers.predictions
        else:
            for prediction in answers.predictions:
                messages[partitions[partition_for(prediction[0], len(partitions))]].append(prediction)
        messages[self._topics["drift"].partitions[0]] = [(None, message) for message in answers.drift]
        messages[self._topics["rejected"].partitions[0]] = [(None, message) for message in answers.rejected]

        offsets = {Partition(name, n): at for name, topic in positions.items() for n, at in topic.offsets.items()}
        offsets, now = offsets or self._offsets, time.monotonic()
        moved = stated = dict(offsets.items() - self._offsets.items())
        if offsets and (now >= self._restate_at or not self._offsets):
            # An offset for a topic that is gone would fail every transaction.
            topics = self._cluster.topics({partition.topic for partition in offsets}).values()
            present = {partition for topic in topics for partition in topic.partitions}
            stated = {partition: at for partition, at in offsets.items() if partition in present}
            self._restate_at = now + IDLE_RESTATE_SECONDS
        self._transactions.commit(messages, receipt, stated, meanwhile)
        self._offsets = offsets
        if moved:
            self._restate_at = min(self._restate_at, now + RESTATE_SECONDS)
