"""Parsers for the documented shape, with `features`, and for flat records. msgspec checks each value as it parses."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

import msgspec

_Scalar = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | str | bool | None
# For types that are made at run time, which mypy cannot follow.
_DICT: Any = dict
_LITERAL: Any = Literal


class Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Scalar = None
    stream: _Scalar = None
    time: _Scalar = None
    features: dict[str, float | str | bool | None] | None = None
    label: _Scalar | msgspec.UnsetType = msgspec.UNSET


decode_envelopes = msgspec.json.Decoder(Envelope | list[Envelope]).decode
decode_flat = msgspec.json.Decoder(dict[str, _Scalar] | list[dict[str, _Scalar]]).decode


def familiar_envelopes(names: Collection[str], categories: Collection[str]) -> Callable[[bytes], Any]:
    """Takes only envelopes whose names and texts are all among these, which then need no look at any cell."""
    features = _DICT[_LITERAL[tuple(names)], _familiar_cell(categories)]
    return _decoder(msgspec.defstruct("Familiar", [("features", features | None, None)], bases=(Envelope,)))


def familiar_rows(
    features: Collection[str], others: Collection[str], categories: Collection[str]
) -> Callable[[bytes], Any]:
    """The same for flat records with exactly these fields, as structs that hold the features and then the others."""
    kinds = dict.fromkeys(features, _familiar_cell(categories)) | dict.fromkeys(others, _Scalar)
    names = {f"f{place}": name for place, name in enumerate(kinds)}
    fields = [(field, kinds[name]) for field, name in names.items()]
    return _decoder(msgspec.defstruct("Familiar", fields, rename=names, forbid_unknown_fields=True, gc=False))


def _familiar_cell(categories: Collection[str]) -> Any:
    return float | bool | None | _LITERAL[tuple(categories)] if categories else float | bool | None


def _decoder(shape: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(shape | list[shape]).decode
