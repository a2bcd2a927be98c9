"""A shard's engine writes letters and reads those of the others."""

import math
from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import Output, joined
from driftchain.service.engine.shards import stray_labels
from driftchain.service.engine.shards.bundling import bundled, bundled_offers
from driftchain.service.engine.shards.outbox import Outbox
from driftchain.service.engine.waiting import kinds
from driftchain.streams.state.letters import Letter, Standing


def written(engine: Engine, outbox: Outbox, arrival: int) -> Letter:
    """Empties the outbox."""
    assert engine.peers
    place, own, now = engine.peers.place, engine.monitor.outlook, engine.now.time
    letter = Letter(
        place.number,
        place.generation,
        arrival,
        -math.inf if math.isnan(now) else now,
        list(engine.peers.heard),
        offers=bundled_offers(outbox.offers),
        claims=bundled(outbox.claims),
        announced=bundled(outbox.announced),
        lessons=bundled(outbox.lessons),
        kinds=dict(engine.join.kinds.state()),
        drift=outbox.drift,
        standing=Standing(engine.own_counts["events"], engine.gauges(), own.open_alarms, own.input_faults),
    )
    outbox.clear()
    return letter


def sifted(engine: Engine, letter: Letter) -> Letter:
    """Only what concerns this shard as it is now, which is all that its journal needs. This changes nothing."""
    join, is_first = engine.join, bool(engine.peers and engine.peers.spokesman)
    offers = (stray_labels.with_events_here(join, each) for each in letter.offers)
    return replace(
        letter,
        offers=[each for each in offers if len(each.keys)],
        claims=list(filter(len, (stray_labels.with_labels_here(join, keys) for keys in letter.claims))),
        announced=list(filter(len, (stray_labels.with_labels_here(join, keys) for keys in letter.announced))),
        drift=letter.drift if is_first else [],
        standing=letter.standing if is_first else None,
    )


def read(engine: Engine, letters: Sequence[Letter]) -> Output:
    """They have been sifted. The output has no answers."""
    assert engine.peers
    peers, join, outbox, outputs = engine.peers, engine.join, engine.outbox, [joined([])]
    for letter in letters:
        if letter.kinds:
            join.kinds.learn_from_shard(cast(kinds.Saved, letter.kinds))
        for keys in letter.claims:
            stray_labels.let_go(join, keys)
        if outbox:
            again = (stray_labels.offered_again(join, keys) for keys in letter.announced)
            outbox.offers += [offers for offers in again if len(offers.keys)]
            outbox.claims += [offers.keys for offers in letter.offers]
    for offers in bundled_offers(each for letter in letters for each in letter.offers):
        wanted = stray_labels.still_wanted(join, offers)
        outputs.append(engine.process(stray_labels.as_batch(wanted), wanted.keys))
        # Their records are another shard's, so there is nothing here to reject.
        engine.counts["labels_unmatched"] += len(outputs[-1].refusals)
        outputs[-1].refusals.clear()
    drift = outputs[-1].drift
    for letter in letters:
        for lessons in letter.lessons:
            drift += engine.learn_shared(lessons)
        if peers.spokesman and letter.standing:
            now = engine.step, engine.own_counts["events"]
            peers.spokesman.note(letter.shard, letter.standing)
            drift += peers.spokesman.tell(letter.shard, letter.drift, *now)
            open_alarms = engine.open_alarms
            drift += peers.spokesman.catch_up(letter.shard, letter.standing.open_alarms, *now)
            drift += engine.ends_of_replaced(open_alarms)
        peers.hear(letter)
    engine.set_peers(peers)
    return joined(outputs)
