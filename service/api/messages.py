"""The bodies of requests and responses, from which the OpenAPI document is made."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from driftchain.streams.event import Label

Stale = Annotated[float, Meta(description="Seconds since this copy was last known to be the committed model.")]
Position = Annotated[int, Meta(description="The last journal entry in the copy. Equal positions give equal answers.")]


class Instances(msgspec.Struct):
    instances: list[msgspec.Raw]


class Copy(msgspec.Struct):
    """This replica's copy of one shard."""

    shard: int
    role: Literal["owner", "follower"]
    position: Position
    step: int
    events: int
    committed_at: datetime
    stale_seconds: Stale


class Served(msgspec.Struct):
    """What is served, and how fresh it is."""

    name: str
    ready: Annotated[bool, Meta(description="Whether this replica has a copy of every shard.")]
    stale_seconds: Annotated[float | None, Meta(description="Of the stalest copy.")]
    classes: list[Label]
    topics: Annotated[list[str], Meta(description="Those whose records can be scored.")]
    shards: int
    copies: list[Copy]


class Error(msgspec.Struct):
    error: str
