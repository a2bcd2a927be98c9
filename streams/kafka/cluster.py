"""Questions about topics, offsets and groups, and the few changes that the service makes to them."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from driftchain.streams.errors import UserError
from driftchain.streams.kafka.connection import connect, knock, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Partition


class Topic(NamedTuple):
    id: str
    partitions: tuple[Partition, ...]


class Member(NamedTuple):
    client_id: str
    subscribed: frozenset[str]
    assigned: frozenset[str]


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        knock(settings)
        self.settings = settings
        self._admin = connect(KafkaAdminClient, settings)

    def close(self) -> None:
        self._admin.close()

    def brokers(self) -> int:
        with trying_to("describe the cluster"):
            return sum(not broker.get("is_fenced") for broker in self._admin.describe_cluster()["brokers"])

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the named topics that exist."""
        with trying_to(f"describe {', '.join(names)}"):
            described = self._admin.describe_topics(list(names))
        found = {}
        for topic in described:
            name, error = topic["name"], errors.for_code(topic["error_code"])
            if error is errors.InvalidTopicError:
                raise UserError(f"{name!r} cannot name a topic: use up to 249 letters, digits, dots, dashes and _")
            if error is errors.NoError:
                numbers = range(len(topic["partitions"]))
                found[name] = Topic(str(topic["topic_id"]), tuple(Partition(name, number) for number in numbers))
            elif error is not errors.UnknownTopicOrPartitionError:
                with trying_to(f"describe {name}"):
                    raise error()
        return found

    def create_topic(self, name: str, partitions: int = -1, replicas: int = -1, **config: object) -> None:
        """-1 is the broker's default. Somebody else may be creating it too."""
        configs = {key: str(value) for key, value in config.items()}
        request = {name: {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}}
        with trying_to(f"create the topic {name}"):
            [result] = self._admin.create_topics(request, raise_errors=False)["topics"]
            error = errors.for_code(result["error_code"])
            if error in (errors.PolicyViolationError, errors.InvalidTopicError, errors.InvalidConfigurationError):
                raise UserError(f"Kafka will not create the topic {name}: {result['error_message']}")
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(result["error_message"])
            self._admin.wait_for_topics([name])

    def topic_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        task = f"describe the configs of {', '.join(names)}"
        with trying_to(task):
            resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
            described = self._admin.describe_configs(resources, config_filter="all")["topic"]
            # The client drops the error code. Refused or just created, such a topic comes with no entries.
            if not all(described.values()):
                allowed = [topic["authorized_operations"] for topic in self._admin.describe_topics(list(names))]
                refused = any(operations and "DESCRIBE_CONFIGS" not in operations for operations in allowed)
                raise errors.TopicAuthorizationFailedError() if refused else errors.UnknownTopicOrPartitionError()
        return {name: {key: entry["value"] for key, entry in config.items()} for name, config in described.items()}

    def offsets(
        self, partitions: Collection[Partition], which: Literal["first", "committed end", "end"]
    ) -> dict[Partition, int]:
        """The committed end stops short of any open transaction."""
        spec = OffsetSpec.EARLIEST if which == "first" else OffsetSpec.LATEST
        isolation = "read_committed" if which == "committed end" else "read_uncommitted"
        with trying_to(f"list the offsets of {', '.join({partition.topic for partition in partitions})}"):
            found = self._admin.list_partition_offsets({TopicPartition(*p): spec for p in partitions}, isolation)
        return {partition: found[partition].offset for partition in partitions}

    def delete_before(self, partition: Partition, offset: int) -> None:
        with trying_to(f"delete old records of {partition.topic}"):
            self._admin.delete_records({TopicPartition(*partition): offset})

    def group_offsets(self, group: str) -> dict[Partition, int]:
        with trying_to(f"read the offsets of the group {group}"):
            found = self._admin.list_group_offsets(group)[group]
        return {Partition(*partition): entry.offset for partition, entry in found.items() if entry.offset >= 0}

    def members(self, group: str) -> list[Member] | None:
        """What the group's coordinator says now; None during a rebalance."""
        with trying_to(f"describe the group {group}"):
            described = self._admin.describe_groups([group])[group]
            if described["error"] and "GroupIdNotFound" not in described["error"]:
                refused = "Authorization" in described["error"]
                raise errors.GroupAuthorizationFailedError() if refused else errors.KafkaError(described["error"])
        if described["members"] and described["group_state"] != "Stable":
            return None
        return [_member(member) for member in described["members"]]


def _member(described: Mapping[str, Any]) -> Member:
    assigned = described["member_assignment"]["assigned_partitions"]
    return Member(
        described["client_id"],
        frozenset(described["member_metadata"]["topics"]),
        frozenset(entry["topic"] for entry in assigned if entry["partitions"]),
    )
