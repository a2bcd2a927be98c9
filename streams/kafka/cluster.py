"""Questions about topics, offsets and groups, and the few changes that the service makes to them."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetTimestamp

from driftchain.streams.errors import UserError
from driftchain.streams.kafka import internals
from driftchain.streams.kafka.connection import CALL_SECONDS, BrokerError, connect, disconnect, knock, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Partition

log = logging.getLogger(__name__)

# About how long news takes to reach every broker. A topic that stays unknown for longer does not exist.
SETTLING_SECONDS = 3.0
_REFUSALS = (
    *(errors.PolicyViolationError, errors.InvalidTopicError),
    *(errors.InvalidConfigurationError, errors.InvalidRequestError),
)


Place = Literal["first", "committed end", "end"] | int  # or a timestamp


class TopicRefused(UserError):
    """The cluster's rules forbid a topic like that."""


class TooFewBrokers(BrokerError):
    """A topic was to have more replicas than there are brokers."""


class Topic(NamedTuple):
    id: str | None  # None on brokers that have no topic ids
    partitions: tuple[Partition, ...]
    replicas: int


class Member(NamedTuple):
    client_id: str
    subscribed: frozenset[str]
    assigned: frozenset[str]


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._admin: Any = None
        self._connect()

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            disconnect(admin)

    def live_brokers(self) -> int:
        # The client's describe_cluster fails on brokers before 3.7.
        return self._ask("count the brokers", lambda admin: len(internals.connection_manager(admin).cluster.brokers()))

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the named topics that exist."""
        return self._ask(f"describe {', '.join(names)}", lambda admin: _topics(admin, names))

    def expected_topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Topics that must exist, though some broker may not have heard of them yet."""

        def describe(admin: Any) -> dict[str, Topic]:
            if len(found := _topics(admin, names)) < len(names):
                raise errors.UnknownTopicOrPartitionError()
            return found

        return self._ask(f"describe {', '.join(names)}", describe)

    def create_topic(self, name: str, partitions: int = -1, replicas: int = -1, **config: object) -> None:
        """-1 is the cluster's default. Somebody else may be creating it too."""
        self._create(name, partitions, replicas, config, validate_only=False)
        self._ask(f"create the topic {name}", lambda admin: admin.wait_for_topics([name]))

    def try_topic(self, name: str, partitions: int, replicas: int, **config: object) -> int:
        """Raises as `create_topic` would, but creates nothing. Returns the topic's replicas, or -1 if not told."""
        return int(self._create(name, partitions, replicas, config, validate_only=True).get("replication_factor", -1))

    def topic_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        def describe(admin: Any) -> dict[str, dict[str, str]]:
            resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
            found = admin.describe_configs(resources, config_filter="all")["topic"]
            # The client drops the error code. Refused or just created, such a topic comes with no entries.
            if not all(found.values()):
                allowed = [topic["authorized_operations"] for topic in admin.describe_topics(list(names))]
                refused = any(operations and "DESCRIBE_CONFIGS" not in operations for operations in allowed)
                raise errors.TopicAuthorizationFailedError() if refused else errors.UnknownTopicOrPartitionError()
            return {name: {key: entry["value"] for key, entry in config.items()} for name, config in found.items()}

        return self._ask(f"describe the configs of {', '.join(names)}", describe)

    def offsets(self, partitions: Collection[Partition], which: Place) -> dict[Partition, int]:
        """The committed end stops short of any open transaction. A timestamp gives the first record since, or -1."""
        spec = OffsetSpec.EARLIEST if which == "first" else OffsetSpec.LATEST
        spec = OffsetTimestamp(which) if isinstance(which, int) else spec
        isolation = "read_committed" if which == "committed end" else "read_uncommitted"
        found = self._ask(
            f"list the offsets of {', '.join({partition.topic for partition in partitions})}",
            lambda admin: admin.list_partition_offsets({TopicPartition(*p): spec for p in partitions}, isolation),
        )
        return {partition: found[partition].offset for partition in partitions}

    def delete_before(self, partition: Partition, offset: int) -> None:
        task = f"delete old records of {partition.topic}"
        self._ask(task, lambda admin: admin.delete_records({TopicPartition(*partition): offset}))

    def group_offsets(self, group: str) -> dict[Partition, int]:
        found = self._ask(f"read the offsets of the group {group}", lambda admin: admin.list_group_offsets(group))
        return {Partition(*partition): entry.offset for partition, entry in found[group].items() if entry.offset >= 0}

    def members(self, group: str) -> list[Member] | None:
        """What the group's coordinator says now; None during a rebalance."""

        def describe(admin: Any) -> Any:
            found = admin.describe_groups([group])[group]
            # The client gives the error as text. All but these two are the coordinator's, which is moving or loading.
            if found["error"] and "GroupIdNotFound" not in found["error"]:
                refused = "Authorization" in found["error"]
                raise errors.GroupAuthorizationFailedError() if refused else errors.RetriableError(found["error"])
            return found

        described = self._ask(f"describe the group {group}", describe)
        if described["members"] and described["group_state"] != "Stable":
            return None
        return [_member(member) for member in described["members"]]

    def _create(
        self, name: str, partitions: int, replicas: int, config: Mapping[str, object], validate_only: bool
    ) -> Mapping[str, Any]:
        configs = {key: str(value) for key, value in config.items()}
        request = {name: {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}}

        def create(admin: Any) -> Mapping[str, Any]:
            reply = admin.create_topics(request, validate_only=validate_only, raise_errors=False)
            result: Mapping[str, Any] = reply["topics"][0]
            error = errors.for_code(result["error_code"])
            if error in _REFUSALS:
                raise TopicRefused(f"Kafka will not create the topic {name}: {result['error_message']}")
            if error is errors.InvalidReplicationFactorError:
                raise TooFewBrokers(f"could not create the topic {name}: {result['error_message']}")
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(result["error_message"])
            return result

        return self._ask(f"create the topic {name}", create)

    def _connect(self) -> Any:
        if not self._admin:
            knock(self.settings)
            self._admin = connect(KafkaAdminClient, self.settings)
        return self._admin

    def _ask[Answer](self, task: str, question: Callable[[Any], Answer]) -> Answer:
        """A failure that Kafka calls passing is tried again, with a new client: the old one holds on to stale news."""
        started, pause, has_warned = time.monotonic(), 0.05, False
        while True:
            admin = self._connect()
            try:
                with trying_to(task):
                    return question(admin)
            except BrokerError as error:
                if not isinstance(error.__cause__, errors.RetriableError):
                    raise
                self.close()
                waited = time.monotonic() - started
                is_missing = isinstance(error.__cause__, errors.UnknownTopicOrPartitionError)
                if waited > (SETTLING_SECONDS if is_missing else CALL_SECONDS):
                    raise
                if waited > SETTLING_SECONDS and not has_warned:
                    log.warning("%s; trying again", error)
                    has_warned = True
            time.sleep(pause)
            pause = min(2 * pause, 1.0)


def _topics(admin: Any, names: Collection[str]) -> dict[str, Topic]:
    found = {}
    for topic in admin.describe_topics(list(names)):
        name, error = topic["name"], errors.for_code(topic["error_code"])
        if error is errors.InvalidTopicError:
            raise UserError(f"{name!r} cannot name a topic: use up to 249 letters, digits, dots, dashes and _")
        if error is errors.NoError:
            partitions = tuple(Partition(name, number) for number in range(len(topic["partitions"])))
            replicas = min(len(partition["replica_nodes"]) for partition in topic["partitions"])
            found[name] = Topic(str(topic["topic_id"]) if topic.get("topic_id") else None, partitions, replicas)
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error()
    return found


def _member(described: Mapping[str, Any]) -> Member:
    assigned = described["member_assignment"]["assigned_partitions"]
    return Member(
        described["client_id"],
        frozenset(described["member_metadata"]["topics"]),
        frozenset(entry["topic"] for entry in assigned if entry["partitions"]),
    )
