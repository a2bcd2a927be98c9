"""Commits a model's outputs, state and input offsets in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.own_topics import checked_own_topics
from driftchain.streams.kafka.producer import Transactions, partition_for
from driftchain.streams.records import Answers, Message, Partition, Positions


class Publisher:
    """Opening one fences the model's previous owner, whose open transaction is then finished or aborted."""

    def __init__(self, cluster: Cluster, model: str) -> None:
        self._cluster = cluster
        self._topics = checked_own_topics(cluster, model)
        self._transactions = Transactions(cluster.settings, cluster.settings.model_id(model))
        self._offsets: dict[Partition, int] | None = None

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
        if self._offsets is None and offsets:
            # An offset for a topic that is gone would fail every transaction.
            present = {p for topic in self._cluster.topics(positions).values() for p in topic.partitions}
            self._offsets = {partition: at for partition, at in offsets.items() if partition not in present}
        moved = dict(offsets.items() - (self._offsets or {}).items())
        self._transactions.commit(messages, receipt, moved, meanwhile)
        self._offsets = offsets or self._offsets
