"""The topics of a model: how they are made, and what must be true of ones that exist."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import get_args

from driftchain.streams.errors import UserError
from driftchain.streams.kafka.cluster import Cluster, TooFewBrokers, Topic, TopicRefused
from driftchain.streams.kafka.settings import OwnTopic, Shard

log = logging.getLogger(__name__)

HISTORY_SECONDS, REPORT_SECONDS = 24 * 3600, 90 * 24 * 3600
KINDS: tuple[OwnTopic, ...] = tuple(kind for kind in get_args(OwnTopic) if kind != "exchange")  # of every model
SAFE_REPLICAS = 3
UNCLEAN_ELECTION = "unclean.leader.election.enable"

# Other values would lose records that are still needed.
_KEPT: dict[str, object] = {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1}
_REQUIRED: dict[OwnTopic, dict[str, object]] = {"state": _KEPT, "waiting": _KEPT, "control": _KEPT, "exchange": _KEPT}
_PREFERRED: dict[OwnTopic, dict[str, object]] = {
    "state": {"segment.bytes": 50 << 20},
    "exchange": {"segment.bytes": 50 << 20},
    "control": {"segment.ms": 3_600_000},
    "waiting": {"segment.bytes": 100 << 20},
    "history": {"retention.ms": HISTORY_SECONDS * 1000, "retention.bytes": -1, "segment.ms": 3_600_000},
    "report": {"retention.ms": REPORT_SECONDS * 1000, "retention.bytes": 2 << 30, "segment.bytes": 100 << 20},
}
_PARTITIONS: dict[OwnTopic, int] = {"state": 1, "history": 2, "waiting": 1, "report": 1, "control": 2, "exchange": 1}
_MESSAGE_BYTES = 1_000_000


def create_own_topics(cluster: Cluster, shard: Shard, kinds: tuple[OwnTopic, ...] = KINDS) -> None:
    names = {kind: cluster.settings.topic(shard, kind) for kind in kinds}
    present = cluster.topics(names.values())
    for kind, name in names.items():
        if name not in present:
            _create(cluster, name, kind)


def checked_own_topics(cluster: Cluster, shard: Shard, kinds: tuple[OwnTopic, ...] = KINDS) -> dict[OwnTopic, Topic]:
    create_own_topics(cluster, shard, kinds)
    names = {kind: cluster.settings.topic(shard, kind) for kind in kinds}
    topics, configs = cluster.expected_topics(names.values()), cluster.topic_configs(names.values())
    wanted_replicas = cluster.settings.replication_factor or min(SAFE_REPLICAS, cluster.live_brokers())
    for kind, name in names.items():
        _check(name, kind, topics[name], configs[name])
        if weaknesses := list(_weaknesses(topics[name], configs[name], wanted_replicas)):
            about = shard.about
            log.warning("the topic %s can lose records if a broker fails: %s", name, "; ".join(weaknesses), extra=about)
    return {kind: topics[name] for kind, name in names.items()}


def _create(cluster: Cluster, name: str, kind: OwnTopic) -> None:
    partitions, required = _PARTITIONS.get(kind, 1), _REQUIRED.get(kind, {})
    replicas = cluster.settings.replication_factor or _choose_replicas(cluster, name, partitions, required)
    preferred = {
        "cleanup.policy": "delete",
        "max.message.bytes": 1 << 20,
        UNCLEAN_ELECTION: "false",
        **({"min.insync.replicas": _replicas_in_sync(replicas)} if replicas > 0 else {}),
        **_PREFERRED.get(kind, {}),
    }
    with contextlib.suppress(TopicRefused):
        return cluster.create_topic(name, partitions, replicas, **(preferred | required))

    # Managed services forbid some settings, and say which only in prose.
    allowed = dict(required)
    for key, value in preferred.items():
        with contextlib.suppress(TopicRefused):
            cluster.try_topic(name, partitions, replicas, **(allowed | {key: value}))
            allowed[key] = value
    cluster.create_topic(name, partitions, replicas, **allowed)
    log.info(
        "created the topic %s without %s, which Kafka refuses", name, ", ".join(sorted(preferred.keys() - allowed))
    )


def _choose_replicas(cluster: Cluster, name: str, partitions: int, config: Mapping[str, object]) -> int:
    """Never fewer than the cluster's default, whoever is down. Kafka's own default is 1, so take more if they fit."""
    default = -1
    with contextlib.suppress(TopicRefused):
        default = cluster.try_topic(name, partitions, -1, **config)
        if default < 0:
            return -1
    for replicas in range(SAFE_REPLICAS, max(default, 1), -1):
        with contextlib.suppress(TopicRefused, TooFewBrokers):
            cluster.try_topic(name, partitions, replicas, **config)
            return replicas
    return default


def _replicas_in_sync(replicas: int) -> int:
    """Of two replicas, needing both would stop the model whenever a broker restarts."""
    return replicas // 2 + 1 if replicas >= SAFE_REPLICAS else 1


def _check(name: str, kind: OwnTopic, topic: Topic, config: Mapping[str, str]) -> None:
    partitions = len(topic.partitions)
    if partitions != _PARTITIONS.get(kind, partitions):
        raise UserError(f"the topic {name} must have {_PARTITIONS[kind]} partition(s), not {partitions}")
    wrong = {key: value for key, value in _REQUIRED.get(kind, {}).items() if config.get(key) != str(value)}
    if "compact" in config.get("cleanup.policy", "") and kind != "predictions":  # which alone have keys to compact by
        wrong["cleanup.policy"] = "delete"
    if int(config.get("max.message.bytes", _MESSAGE_BYTES)) < _MESSAGE_BYTES:
        wrong["max.message.bytes"] = _MESSAGE_BYTES
    if wrong:
        changes = ",".join(f"{key}={value}" for key, value in wrong.items())
        raise UserError(
            f"the topic {name} would lose or refuse records; "
            f"mend it with kafka-configs --alter --topic {name} --add-config {changes}"
        )


def _weaknesses(topic: Topic, config: Mapping[str, str], wanted_replicas: int) -> Iterator[str]:
    if topic.replicas < wanted_replicas:
        yield f"raise its replicas from {topic.replicas} to {wanted_replicas} with kafka-reassign-partitions"
    if topic.replicas >= SAFE_REPLICAS and config.get("min.insync.replicas") == "1":
        yield f"set min.insync.replicas={_replicas_in_sync(topic.replicas)} with kafka-configs"
    if topic.replicas > 1 and config.get(UNCLEAN_ELECTION) == "true":
        yield f"set {UNCLEAN_ELECTION}=false with kafka-configs"
