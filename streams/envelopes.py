"""Parsers for the documented shape, with `features`, and for flat records. msgspec checks each value as it parses."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

import msgspec

_Scalar = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | str | bool | None


class Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Scalar = None
    stream: _Scalar = None
    time: _Scalar = None
    features: dict[str, float | str | bool | None] | None = None
    label: _Scalar | msgspec.UnsetType = msgspec.UNSET


decode_envelopes = msgspec.json.Decoder(Envelope | list[Envelope]).decode
decode_flat = msgspec.json.Decoder(dict[str, _Scalar] | list[dict[str, _Scalar]]).decode


def familiar_decoder(names: Collection[str], categories: Collection[str]) -> Callable[[bytes], Any]:
    """Takes only envelopes whose names and texts are all among these, which then need no look at any cell."""
    literal: Any = Literal
    mapping: Any = dict
    cell = float | bool | None | literal[tuple(categories)] if categories else float | bool | None
    features = mapping[literal[tuple(names)], cell]
    shape: Any = msgspec.defstruct("Familiar", [("features", features | None, None)], bases=(Envelope,))
    return msgspec.json.Decoder(shape | list[shape]).decode
