"""Plain writing and reading of a topic, for `send` and `check`."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator

from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.producer import write_all
from driftchain.streams.kafka.reader import read_range
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Message, Record

SEND_PATIENCE_SECONDS = 60


@contextlib.contextmanager
def visit(
    settings: KafkaSettings, patience: float = 0, on_wait: Callable[[str], None] | None = None
) -> Iterator[Cluster]:
    """The cluster, for a command that ends: any failure of Kafka's becomes a one-line error."""
    deadline = time.monotonic() + patience
    try:
        while True:
            try:
                cluster = Cluster(settings)
                break
            except BrokerError as error:
                if time.monotonic() >= deadline:
                    raise
                if on_wait:
                    on_wait(f"Waiting up to {patience:g} s for Kafka: {error}")
                    on_wait = None
                time.sleep(0.5)
        with contextlib.closing(cluster):
            yield cluster
    except BrokerError as error:
        raise UserError(str(error)) from error


def send_records(
    settings: KafkaSettings, topic: str, records: Iterable[Message], on_wait: Callable[[str], None] | None = None
) -> int:
    """Returns how many were written. A topic that does not exist is made with the broker's defaults."""
    with visit(settings, SEND_PATIENCE_SECONDS, on_wait) as cluster:
        if not cluster.topics([topic]):
            cluster.create_topic(topic)
        return write_all(settings, cluster.expected_topics([topic])[topic].partitions, records)


def sample_records(settings: KafkaSettings, topic: str, limit: int) -> list[Record]:
    """Up to `limit` of the newest records, from every partition, oldest first."""
    with visit(settings) as cluster:
        if not (found := cluster.topics([topic])):
            raise UserError(f"there is no topic {topic} at {settings.bootstrap_servers}")
        partitions = found[topic].partitions
        firsts, ends = cluster.offsets(partitions, "first"), cluster.offsets(partitions, "committed end")
        records: list[Record] = []
        # Shortest first, so that the longer ones make up for them.
        for done, partition in enumerate(sorted(partitions, key=lambda p: ends[p] - firsts[p])):
            share = -((len(records) - limit) // (len(partitions) - done))
            # Transaction markers can take every other offset.
            start = max(firsts[partition], ends[partition] - 2 * share)
            records += list(read_range(settings, partition, start, ends[partition]))[-share:]
    return sorted(records, key=lambda record: record.timestamp)
