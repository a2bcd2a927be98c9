"""The fields that `keep` copies from a record to its answer."""

from collections.abc import Sequence
from typing import Any

import msgspec

from driftchain.streams.decode.documents import locate
from driftchain.streams.decode.refusals import MAX_KEPT_BYTES, Refused

_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def kept_from(document: Any, names: Sequence[str], holder: str) -> bytes:
    """A field that is absent is null. `holder` is the object of the features, in which one may stand too."""
    places = (locate(document, name) or locate(document, f"{holder}.{name}") for name in names)
    return as_members({name: place and place[0][place[1]] for name, place in zip(names, places, strict=True)})


def as_members(values: dict[str, Any]) -> bytes:
    """JSON that can follow an answer's last field."""
    if len(members := b"," + _encode(values)[1:-1]) > MAX_KEPT_BYTES:
        raise Refused("too_large", f"the fields to keep are over {MAX_KEPT_BYTES:,} bytes")
    return members
