"""A model's shards with no broker: real engines and letters, in rounds that stand for transactions."""

import numpy as np

from driftchain.service.engine.engine import Engine
from driftchain.service.engine.shards import dividing, post
from driftchain.service.engine.shards.outbox import Outbox
from driftchain.streams.state.letters import Letter
from driftchain.streams.state.snapshots import Place, seal, unseal


class Shards:
    def __init__(self, config, count, engines=None, generation=1):
        self.engines = engines or [Engine(config) for _ in range(count)]
        for number, engine in enumerate(self.engines):
            dividing.take_place(engine, Place(number, count, generation), engine.own_counts)
            engine.outbox = Outbox(count) if count > 1 else None
        self.unread, self.drift = [[] for _ in self.engines], []

    def work(self, number, batch, seconds=0.0):
        """One transaction of one shard. Returns what its batch gave."""
        engine = self.engines[number]
        if engine.outbox:
            engine.outbox.allow_for(seconds)
        output, letters, self.unread[number] = engine.process(batch), self.unread[number], []
        self.drift += output.drift + post.read(engine, [post.sifted(engine, letter) for letter in letters]).drift
        if engine.outbox:
            sealed = seal(post.written(engine, engine.outbox, 0))
            for unread in self.unread[:number] + self.unread[number + 1 :]:
                unread.append(unseal(sealed, Letter))
        return output

    def round(self, batch, homes, seconds=0.0):
        """`homes` holds each record's shard. Returns the outputs, with the positions of the whole batch."""
        shares = [np.flatnonzero(homes == number) for number in range(len(self.engines))]
        return [self.work(number, batch[rows].trimmed(), seconds).placed_at(rows) for number, rows in enumerate(shares)]

    def count(self, name):
        return sum(engine.own_counts[name] for engine in self.engines)

    def gauge(self, name):
        return sum(engine.gauges()[name] for engine in self.engines)
