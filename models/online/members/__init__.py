"""The ensemble's members, one to a file."""

from driftchain.models.online.member import Member
from driftchain.models.online.members.fast_chain import FastChain
from driftchain.models.online.members.forest import Forest
from driftchain.models.online.members.neighbours import Neighbours
from driftchain.models.online.members.regression import Regression
from driftchain.models.online.members.running_means import RunningMeans
from driftchain.models.online.members.slow_chain import SlowChain
from driftchain.models.online.members.stream_offsets import StreamOffsets
from driftchain.models.online.members.tiles import Tiles
from driftchain.models.online.members.trees import Trees
from driftchain.models.online.members.twins import Twins
from driftchain.models.online.members.words import Words

# The slow chain runs first, since others build on its margins.
MEMBERS: list[type[Member]] = [
    SlowChain,
    FastChain,
    StreamOffsets,
    Twins,
    Tiles,
    Neighbours,
    Trees,
    RunningMeans,
    Forest,
    Words,
    Regression,
]
