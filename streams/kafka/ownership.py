"""Shares the shards among replicas: whoever the consumer group gives a shard's state topic owns that shard."""

import time
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor, RebalanceProtocol
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment, ConsumerProtocolSubscription
from kafka.structs import MemberState

from driftchain.streams.kafka import internals
from driftchain.streams.kafka.assignment import Duties, Offer, assign
from driftchain.streams.kafka.connection import BrokerError, connect, disconnect, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.spans import parse_duration

HEARTBEAT_MS = 200  # a member hears of a rebalance only in the reply to one
# How long the coordinator waits for every member to join again. A member needs at most one handover to get there.
REBALANCE_SECONDS = 15
# For a whole join, and for a reply to some heartbeat.
PATIENCE_SECONDS = 25


class _Evenly(CooperativeStickyAssignor):  # type: ignore[misc]
    """Kafka's own way, which has no followers. The group takes it while a member of version 0.1 is in it."""

    def __init__(self, settle: Callable[[Duties], None]) -> None:
        super().__init__()
        self._settle = settle

    def on_assignment(self, assignment: Any, generation: int) -> None:
        super().on_assignment(assignment, generation)
        duties = msgspec.json.decode(assignment.user_data, type=Duties) if assignment.user_data else Duties()
        self._settle(msgspec.structs.replace(duties, owns=[each.topic for each in assignment.partitions()]))


class _ToFollowers(AbstractPartitionAssignor):  # type: ignore[misc]
    name = "driftchain-followers"

    def __init__(self, offer: Callable[[], Offer], evenly: _Evenly) -> None:
        self._offer, self._evenly = offer, evenly

    def supported_protocols(self) -> list[Any]:
        return [RebalanceProtocol.COOPERATIVE]

    def metadata(self, topics: Collection[str]) -> Any:
        owns = [each.topic for each in self._evenly.member_assignment or ()]
        offer = msgspec.json.encode(msgspec.structs.replace(self._offer(), owns=owns))
        return ConsumerProtocolSubscription(version=0, topics=sorted(topics), user_data=offer)

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        offers = {each.member_id: msgspec.json.decode(each.metadata.user_data, type=Offer) for each in members}
        return {
            member: ConsumerProtocolAssignment(0, [(topic, [0]) for topic in duties.owns], msgspec.json.encode(duties))
            for member, duties in assign(offers).items()
        }

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self._evenly.on_assignment(assignment, generation)


class Ownership:
    """The callbacks run on the client's thread, and no heartbeat is sent meanwhile.

    `settle` must return only when the shards that it no longer owns have stopped. `lose` means that it owns none.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        replica: str,
        offer: Callable[[], Offer],
        settle: Callable[[Duties], None],
        lose: Callable[[], None],
    ) -> None:
        self._group, self._offer = settings.replica_group, offer
        self._join: Any = None  # the one under way
        self._heard_at = time.monotonic()
        self._awaited: set[str] = set()

        def note(duties: Duties) -> None:
            self._awaited = set(duties.awaited)
            settle(duties)

        evenly = _Evenly(note)
        self._consumer = consumer = connect(
            KafkaConsumer,
            settings,
            client_id=replica,
            group_id=self._group,
            partition_assignment_strategy=[_ToFollowers(offer, evenly), evenly],
            session_timeout_ms=int(parse_duration(settings.session_timeout) * 1000),
            heartbeat_interval_ms=HEARTBEAT_MS,
            max_poll_interval_ms=REBALANCE_SECONDS * 1000,
            metadata_max_age_ms=10_000,
            enable_auto_commit=False,
            auto_offset_reset="none",
            metrics_enabled=False,
        )

        class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
            def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
                # The partitions are only tokens, never read through this consumer.
                consumer.pause(*assigned)
                for partition in assigned:
                    consumer.seek(partition, 0)

            def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
                pass

            def on_partitions_lost(self, lost: Collection[Any]) -> None:
                # Or this member would claim them when it rejoins, and the group would give them to nobody.
                evenly.member_assignment = None
                lose()

        consumer.subscribe(list(offer().standbys), listener=Listener())

    @property
    def joined(self) -> bool:
        return self._consumer.group_metadata().state is MemberState.STABLE

    def poll(self) -> None:
        """Call this without pause. If it raises, close this membership and open another.

        The consumer's own poll gives up on a join that outlasts it, and may then never finish that join or start
        another. So each join runs to its end on the client's thread, and this only watches.
        """
        coordinator = internals.coordinator(self._consumer)
        with trying_to(f"join the group {self._group}"):
            coordinator.poll_heartbeat()
            is_ready = bool(self._awaited and self._awaited.intersection(self._offer().has_caught_up))
            if self._join is None and (is_ready or coordinator.need_rejoin() or not self.joined):
                self._awaited = set()
                coordinator.request_rejoin()
                self._join = internals.connection_manager(self._consumer).call_soon(
                    coordinator.ensure_active_group_async
                )
                self._heard_at = time.monotonic()
            time.sleep(0.01 if self._join else 0.05)
            if self._join and self._join.is_done:
                join, self._join, self._heard_at = self._join, None, time.monotonic()
                if join.failed():
                    raise join.exception
        if time.monotonic() - max(self._heard_at, coordinator.heartbeat.last_receive) > PATIENCE_SECONDS:
            silence = "a join did not finish" if self._join else "no heartbeat was answered"
            raise BrokerError(f"{silence} within {PATIENCE_SECONDS} s in the group {self._group}")

    def close(self) -> None:
        """Leave the group, so that the others need not wait for the session to end."""
        disconnect(self._consumer, timeout_ms=1000)
