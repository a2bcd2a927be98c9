"""An engine from a snapshot and the journal after it."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from driftchain.service.engine.migrations import read_entry
from driftchain.service.runtime.replay import Replay
from driftchain.service.runtime.saving import load_engine
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.state.chunks import Whole
from driftchain.streams.state.shelf import PageId, Shelf
from driftchain.streams.state.snapshots import Damaged, Mark

if TYPE_CHECKING:
    from driftchain.streams.kafka.state_log import Stored
    from driftchain.streams.kafka.waiting_log import WaitingLog

log = logging.getLogger(__name__)

WAYS_OUT = "run `driftchain state rollback`, `import` or `reset`"


class Recovered(NamedTuple):
    replay: Replay
    snapshot: Whole
    pages: list[PageId]  # that the snapshot names

    def has_lost_pages(self, waiting: WaitingLog) -> bool:
        """As when the topic was deleted. The newest that it should have tell."""
        unwritten = waiting.unwritten
        written = [page for page in self.replay.engine.pages if page.name not in unwritten]
        return not all(map(waiting.has, {*self.pages[-1:], *written[-1:]}))


def recover(stored: Stored, shelf: Shelf, waiting: WaitingLog, on_damage: Callable[[str], None]) -> Recovered:
    """The engine as the last committed transaction left it, from the newest snapshot that leads there."""
    fault = "no snapshot is left in its state topic"
    for snapshot in reversed(stored.snapshots):
        try:
            engine, mark = load_engine(snapshot.content or b"", shelf)
            if mark is None or mark.sequence != snapshot.sequence:
                raise Damaged("it is not the snapshot that its key names")
        except Damaged as error:
            fault = f"the snapshot at offset {snapshot.offset} cannot be read: {error}"
            on_damage(fault)
            continue
        try:
            made_now = waiting.unwritten  # as from format 1, which holds its waiting events itself
            pages = [page for page in engine.pages if page.name not in made_now]
            return Recovered(_caught_up(Replay(engine, mark), snapshot, stored, waiting), snapshot, pages)
        except Damaged as error:
            # Every older snapshot would need the same entry.
            fault = str(error) if snapshot is stored.snapshots[-1] else f"{fault}, and {error}"
            break
    raise Damaged(f"the model's state is damaged ({fault}); {WAYS_OUT}")


def last_mark(stored: Stored) -> Mark | None:
    """Where the model stands, which may be known even when its engine cannot be recovered."""
    try:
        return read_entry(stored.entries.get(stored.latest) or b"").mark
    except UserError:
        return None


def _caught_up(replay: Replay, snapshot: Whole, stored: Stored, waiting: WaitingLog) -> Replay:
    def through_the_journal(replay: Replay) -> Replay:
        for number in range(replay.mark.sequence + 1, stored.latest + 1):
            replay.take(number, stored.entries.get(number))
        replay.catch_up(waiting)
        return replay

    mark = replay.mark
    try:
        return through_the_journal(replay)
    except UserError, Unavailable:
        raise
    except Exception:
        # These events passed once, perhaps under another version. They have their answers, so the rest can go on.
        log.exception("the journal fails in a replay; leaving out the records that do it")
        replay = Replay(load_engine(snapshot.content or b"", replay.engine.shelf)[0], mark)
        replay.is_guarded = True
        through_the_journal(replay).is_guarded = False
        return replay
