"""A shard's side of the exchange of letters, for its worker."""

import logging
import math
import time

from msgspec.structs import replace

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output
from driftchain.service.engine.shards import post, stray_labels
from driftchain.service.engine.shards.outbox import Outbox
from driftchain.streams.intake import Intake
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.connection import BrokerError
from driftchain.streams.kafka.exchange import Exchange
from driftchain.streams.records import Message, Partition
from driftchain.streams.state.letters import Letter
from driftchain.streams.state.snapshots import Mark

log = logging.getLogger(__name__)

# A letter that would say nothing new is still written after so many have been read, so that those can be trimmed.
MOST_UNACKNOWLEDGED = 1000


class Correspondent:
    def __init__(self, cluster: Cluster, model: str, mark: Mark, engine: Engine) -> None:
        self._exchange, self._engine = Exchange(cluster, model, mark), engine
        self._outbox = engine.outbox = Outbox(mark.place.shards)
        self._arrival, self._written_at, self._unacknowledged = 0, time.monotonic(), 0
        self._last: Letter | None = None
        self.must_write = not mark.letters_read
        # Offers that were on their way when the shards changed are gone.
        self._first_offers = stray_labels.all_offers(engine.join) if self.must_write else []

    def close(self) -> None:
        self._exchange.close()
        self._engine.outbox = None

    @property
    def read_to(self) -> list[int]:
        return list(self._exchange.read_to)

    def take(self, intake: Intake, is_caught_up: bool) -> list[Letter]:
        """The letters to read after this intake. In a backlog, one from a shard that is ahead would tell the future."""
        if intake.records:
            self._arrival = min(int(intake.timestamps[-1]), int(1000 * time.time()))
        self._outbox.allow_for(time.monotonic() - self._written_at)
        self._written_at = time.monotonic()
        try:
            self._exchange.trim()
        except BrokerError as error:  # the next trim makes up for it
            log.warning("%s", error)
        return self._exchange.take(math.inf if is_caught_up else self._arrival)

    def read(self, letters: list[Letter]) -> tuple[list[Letter], Output]:
        """Also returns what the journal needs of them."""
        self._unacknowledged += len(letters)
        sifted = [post.sifted(self._engine, letter) for letter in letters]
        return sifted, post.read(self._engine, sifted)

    def write(self, sequence: int) -> dict[Partition, list[Message]]:
        letter, last = post.written(self._engine, self._outbox, self._arrival), self._last
        letter.offers, self._first_offers, self.must_write = self._first_offers + letter.offers, [], False
        has_content = letter.offers or letter.claims or letter.announced or letter.lessons or letter.drift
        is_as_before = last and all(
            getattr(letter, name) == getattr(last, name) for name in ("clock", "heard", "kinds", "standing")
        )
        if is_as_before and not has_content and self._unacknowledged < MOST_UNACKNOWLEDGED:
            return {}
        self._last, self._unacknowledged = letter, 0
        kinds = None if last and last.kinds == letter.kinds else letter.kinds
        return self._exchange.records(replace(letter, read_to=self.read_to, kinds=kinds), sequence)
