"""Does again to an engine what its journal says."""

from typing import TYPE_CHECKING

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.migrations import read_entry
from driftchain.service.engine.model import ROUND
from driftchain.service.engine.safeguard import guarded
from driftchain.service.engine.shards import post
from driftchain.service.report.tally import Tally
from driftchain.service.runtime.saving import reconfigured, stored_config
from driftchain.streams.batch import Batch, concatenated
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Damaged, Mark

if TYPE_CHECKING:
    from driftchain.streams.kafka.waiting_log import WaitingLog


class Replay:
    def __init__(self, engine: Engine, mark: Mark, tally: Tally | None = None) -> None:
        self.engine, self.mark, self.is_guarded = engine, mark, False
        self.tally = tally or Tally()  # of the outputs that the report topic lacks
        self._batches, self._records, self._archived = list[Batch](), 0, dict[int, int]()

    def take(self, sequence: int, sealed: bytes | None) -> None:
        """The next entry. The engine has had it only after `catch_up`."""
        entry = self._next(sequence, sealed)
        # Batching changes no output, and a quiet model's entries hold one event each.
        if entry.action != "process" or entry.renewal or entry.room != self.engine.room or self._records >= ROUND:
            self._process_batches()
        engine, self.mark = self.engine, entry.mark
        self._archived.update(entry.pages)
        if entry.renewal:
            self.tally.see_messages(engine.renew(entry.renewal), engine.outlook)
        engine.room = entry.room
        if entry.action == "process" and entry.batch is not None:
            self._batches.append(entry.batch)
            self._records += len(entry.batch)
            if engine.minds(entry.rejects):
                self._process_batches()
                self.tally.see_messages(engine.note_rejects(len(entry.batch), entry.rejects), engine.outlook)
        elif entry.action == "tick":
            self.tally.see(engine.tick(), engine.outlook)
        elif entry.action == "shelve":
            engine.store.write_pages()
        elif entry.action == "configure":
            self.engine = reconfigured(engine, stored_config(entry.config))
        if entry.letters:
            self._process_batches()
            self.tally.see(post.read(engine, entry.letters), engine.outlook)
        if entry.is_tallied:
            self._process_batches()
            self.tally = Tally()

    def catch_up(self, waiting: WaitingLog) -> None:
        """Afterwards that log has only the engine's pages to write which Kafka is not known to have."""
        self._process_batches()
        self.engine.store.find_pages_at(self._archived)
        if unwritten := waiting.unwritten:
            waiting.leave_out(self._archived.keys() | (unwritten.keys() - {page.name for page in self.engine.pages}))
        self._archived = {}

    def _next(self, sequence: int, sealed: bytes | None) -> Entry:
        if sealed is None or sequence != self.mark.sequence + 1:
            raise Damaged(f"journal entry {self.mark.sequence + 1} is missing")
        try:
            entry = read_entry(sealed)
        except Damaged as error:
            raise Damaged(f"journal entry {sequence} cannot be read: {error}") from error
        if entry.action == "replace":
            raise Replaced("the snapshots before it are from before an import, a rollback or a reset")
        return entry

    def _process_batches(self) -> None:
        if self._records:
            process = guarded(self.engine) if self.is_guarded else self.engine.process
            self.tally.see(process(concatenated(self._batches)), self.engine.outlook)
        self._batches, self._records = [], 0


class Replaced(Damaged):
    """No replay leads past this entry."""
