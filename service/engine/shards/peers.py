"""What a shard knows of its place among the others."""

import math
from collections.abc import Mapping
from typing import TypedDict

from driftchain.service.monitoring import spokesman
from driftchain.streams.state.letters import Letter
from driftchain.streams.state.snapshots import Place


class Saved(TypedDict):
    place: list[int]  # the fields of Place
    heard: list[float]
    echoes: list[float]
    inherited: dict[str, int]
    spokesman: spokesman.Saved | None


class Peers:
    def __init__(self, saved: Saved) -> None:
        self.place = Place(*saved["place"])
        # By shard: its clock in the last letter that this one read, and this one's in the last that it read.
        self.heard, self._echoes = list(saved["heard"]), list(saved["echoes"])
        self.inherited = dict(saved["inherited"])  # the part of the engine's counts that another shard has too
        self.spokesman = None if self.place.number else spokesman.Spokesman(saved["spokesman"])

    @classmethod
    def new(cls, place: Place, inherited: Mapping[str, int], before: Peers | None) -> Peers:
        unknown, voice = [-math.inf] * place.shards, before.state()["spokesman"] if before else None
        fields = [place.number, place.shards, place.generation]
        return cls(Saved(place=fields, heard=unknown, echoes=unknown, inherited=dict(inherited), spokesman=voice))

    def state(self) -> Saved:
        return {
            "place": [self.place.number, self.place.shards, self.place.generation],
            "heard": self.heard,
            "echoes": self._echoes,
            "inherited": self.inherited,
            "spokesman": self.spokesman.state() if self.spokesman else None,
        }

    def hear(self, letter: Letter) -> None:
        self.heard[letter.shard], self._echoes[letter.shard] = letter.clock, letter.heard[self.place.number]

    @property
    def waits_until(self) -> float:
        """A shard reads a letter only once it has read its own input as far as the writer had. So when all have echoed
        this event time, every label that came before it has been offered, and waits may end up to there."""
        return min((echo for shard, echo in enumerate(self._echoes) if shard != self.place.number), default=math.inf)
