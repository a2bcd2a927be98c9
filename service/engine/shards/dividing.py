"""Makes the engines of a model's new shards from those of its old ones."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output, joined
from driftchain.service.engine.shards import stray_labels
from driftchain.service.engine.shards.merging import Waiting, merge
from driftchain.service.engine.shards.peers import Peers
from driftchain.service.engine.waiting.ledger import STORED_TALLIES
from driftchain.service.engine.waiting.store import Store
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Place, seal, unseal


def copy_of(engine: Engine, shelf: Shelf) -> Engine:
    """It has no waiting events, but knows all that the engine does of how labels come."""
    waiting, numbers = engine.waiting_state(stands_alone=False), int(engine.store.ledger.tally["numbers"])
    waiting["store"] = Store(Shelf(), 1, []).state(stands_alone=False)
    waiting["join"]["tallies"] = dict.fromkeys(STORED_TALLIES, 0) | {"numbers": numbers}
    state = engine.state(waiting="none") | {"waiting": waiting}
    return Engine(engine.config, unseal(seal(state), dict[str, Any]), shelf=shelf)


def take_place(engine: Engine, place: Place, own_counts: Mapping[str, int]) -> None:
    """`own_counts` are the part of the model's counts that this shard has from now on."""
    if place == Place():
        return engine.set_peers(None)
    inherited = {name: count - own_counts.get(name, 0) for name, count in engine.counts.items()}
    engine.set_peers(peers := Peers.new(place, inherited, engine.peers))
    if peers.spokesman:
        peers.spokesman.start_over(engine.monitor.open_alarms, engine.monitor.episodes)


def stop_watching_streams(engine: Engine) -> list[dict[str, Any]]:
    """Those that go to another shard must not seem to have fallen silent. Returns the ends of their alarms."""
    slots = np.flatnonzero([name is not None for name in engine.names.streams])
    engine.monitor.retire_streams(slots, engine.now)
    return engine.note_rejects(0, {})


def take_entities(engine: Engine, other: Engine) -> None:
    engine.model.memory.take_entities(other.model.memory, engine.model.moves_from(other.model.meanings())["columns"])


def take_waiting(engine: Engine, other: Engine, between_pages: Callable[[], None] = lambda: None) -> Output:
    """Add the other's waiting events and early labels to this engine's, and join those that fit. The other is spent."""
    join = engine.join
    join.classes_for(np.array(list(map(join.spellings.number, other.classes)), np.int64))
    join.kinds.learn_from_shard(other.join.kinds.state())
    moves = engine.model.moves_from(other.model.meanings())
    saved = engine.waiting_state(stands_alone=False)
    other.store.write_pages()
    other.store.served.move(moves | {"more_events": engine.counts["events"] - other.counts["events"]})

    engine.shelf.hold("merge", engine.pages)
    store = engine.store.empty_successor()
    merged = merge(Waiting(join, engine.store), Waiting(other.join, other.store), store, between_pages)
    engine.load_waiting(saved | {"join": merged, "store": store.state(stands_alone=False)})
    engine.shelf.hold("merge", ())
    engine.hindsight.leave_out_the_past()
    fitting = [stray_labels.with_events_here(engine.join, offers) for offers in stray_labels.all_offers(engine.join)]
    for offers in fitting:
        stray_labels.let_go(engine.join, offers.keys)
    return joined([engine.process(stray_labels.as_batch(offers), offers.keys) for offers in fitting])


def added(*counts: Mapping[str, int]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return dict(total)
