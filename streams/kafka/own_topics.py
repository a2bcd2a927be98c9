"""The five topics of a model: how they are made, and what must be true of ones that exist."""

from typing import get_args

from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster, Topic
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.settings import OwnTopic

HISTORY_SECONDS = 24 * 3600
KINDS: tuple[OwnTopic, ...] = get_args(OwnTopic)

# Other values would lose records that are still needed.
_REQUIRED: dict[OwnTopic, dict[str, object]] = {
    "state": {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1},
}
_CHOSEN: dict[OwnTopic, dict[str, object]] = {
    "state": {"segment.bytes": 50 << 20},
    "history": {"retention.ms": HISTORY_SECONDS * 1000, "retention.bytes": -1, "segment.ms": 3_600_000},
}
_PARTITIONS: dict[OwnTopic, int] = {"state": 1, "history": 2}
_MESSAGE_BYTES = 1_000_000


def create_own_topics(cluster: Cluster, model: str) -> None:
    names = {kind: cluster.settings.topic(model, kind) for kind in KINDS}
    present = cluster.topics(names.values())
    for kind, name in names.items():
        if name not in present:
            replicas = min(3, cluster.brokers())
            common = {
                "cleanup.policy": "delete",
                "min.insync.replicas": 2 if replicas == 3 else 1,
                "max.message.bytes": 1 << 20,
            }
            config = common | _CHOSEN.get(kind, {}) | _REQUIRED.get(kind, {})
            cluster.create_topic(name, _PARTITIONS.get(kind, 1), replicas, **config)


def checked_own_topics(cluster: Cluster, model: str) -> dict[OwnTopic, Topic]:
    create_own_topics(cluster, model)
    names = {kind: cluster.settings.topic(model, kind) for kind in KINDS}
    topics, configs = cluster.topics(names.values()), cluster.topic_configs(names.values())
    for kind, name in names.items():
        if name not in topics:
            raise BrokerError(f"the topic {name} is not ready")
        partitions = len(topics[name].partitions)
        if partitions != _PARTITIONS.get(kind, partitions):
            raise UserError(f"the topic {name} must have {_PARTITIONS[kind]} partition(s), not {partitions}")
        config = configs[name]
        wrong = {key: value for key, value in _REQUIRED.get(kind, {}).items() if config.get(key) != str(value)}
        if "compact" in config["cleanup.policy"] and kind != "predictions":  # which alone have keys to compact by
            wrong["cleanup.policy"] = "delete"
        if int(config["max.message.bytes"]) < _MESSAGE_BYTES:
            wrong["max.message.bytes"] = _MESSAGE_BYTES
        if wrong:
            changes = ",".join(f"{key}={value}" for key, value in wrong.items())
            raise UserError(
                f"the topic {name} would lose or refuse records; "
                f"mend it with kafka-configs --alter --topic {name} --add-config {changes}"
            )
    return {kind: topics[name] for kind, name in names.items()}
