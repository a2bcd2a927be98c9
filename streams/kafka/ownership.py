"""Shares the models among replicas: whoever the consumer group gives a model's state topic owns that model."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.structs import MemberState

from driftchain.streams.kafka import internals
from driftchain.streams.kafka.connection import BrokerError, connect, disconnect, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.spans import parse_duration

HEARTBEAT_MS = 500
# How long the coordinator waits for every member to join again. A member needs at most one handover to get there.
REBALANCE_SECONDS = 15
# For a whole join, and for a reply to some heartbeat.
PATIENCE_SECONDS = 25


class Ownership:
    """`take` and `give_up` get model names, on the client's thread. No heartbeat is sent while they run."""

    def __init__(
        self,
        settings: KafkaSettings,
        replica: str,
        models: Collection[str],
        take: Callable[[list[str]], None],
        give_up: Callable[[list[str]], None],
    ) -> None:
        self._group = settings.replica_group
        self._join: Any = None  # the one under way
        self._heard_at = time.monotonic()
        model_of = {settings.topic(model, "state"): model for model in models}
        assignor = CooperativeStickyAssignor()
        self._consumer = consumer = connect(
            KafkaConsumer,
            settings,
            client_id=replica,
            group_id=self._group,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=int(parse_duration(settings.session_timeout) * 1000),
            heartbeat_interval_ms=HEARTBEAT_MS,
            max_poll_interval_ms=REBALANCE_SECONDS * 1000,
            metadata_max_age_ms=10_000,
            enable_auto_commit=False,
            auto_offset_reset="none",
            metrics_enabled=False,
        )

        def names(partitions: Iterable[Any]) -> list[str]:
            return [model_of[partition.topic] for partition in partitions]

        class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
            def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
                # The partitions are only tokens, never read through this consumer.
                consumer.pause(*assigned)
                for partition in assigned:
                    consumer.seek(partition, 0)
                take(names(assigned))

            def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
                give_up(names(revoked))

            def on_partitions_lost(self, lost: Collection[Any]) -> None:
                # Or this member would claim them when it rejoins, and the group would give them to nobody.
                assignor.member_assignment = None
                give_up(names(lost))

        consumer.subscribe(list(model_of), listener=Listener())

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
            if self._join is None and (coordinator.need_rejoin() or not self.joined):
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
