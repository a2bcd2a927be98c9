"""Shares the models among replicas: whoever the consumer group gives a model's state topic owns that model."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.structs import MemberState

from driftchain.streams.kafka.connection import connect, trying_to
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.spans import parse_duration

HEARTBEAT_MS = 500
POLL_SECONDS = 10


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
        self._group, self._poll_due = settings.replica_group, 0.0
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
        """Call this without pause: the client repeats a join that completes between two polls."""
        # Heartbeats need no polls, and polling a settled group would cost most of what an idle replica spends.
        if not self._consumer._coordinator.need_rejoin() and time.monotonic() < self._poll_due:
            time.sleep(0.05)
            return
        self._poll_due = time.monotonic() + POLL_SECONDS
        with trying_to(f"join the group {self._group}"):
            self._consumer.poll(timeout_ms=500)

    def close(self) -> None:
        """Leave the group, so that the others need not wait for the session to end."""
        self._consumer.close(timeout_ms=1000)
