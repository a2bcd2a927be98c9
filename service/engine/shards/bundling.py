"""Makes few parts of a letter's many, since each costs its readers as much as hundreds of its rows."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from msgspec.structs import astuple

from driftchain.streams.batch import Coded
from driftchain.streams.state.letters import Keys, Offers, SharedLessons


def bundled[Part: (Keys, Offers, SharedLessons)](parts: Iterable[Part]) -> list[Part]:
    """Neighbours that differ only in their rows become one."""
    return [_stacked(list(run)) for _, run in groupby(parts, _all_but_rows)]


def bundled_offers(offers: Iterable[Offers]) -> list[Offers]:
    """Those that are made again come last, where any label that came meanwhile takes their place."""
    return bundled(sorted(offers, key=lambda each: each.is_again))


def _all_but_rows(part: Keys | Offers | SharedLessons) -> list[Any]:
    fields = (field for field in astuple(part) if not isinstance(field, Keys | Coded))
    return [field.shape[1:] if isinstance(field, np.ndarray) else field for field in fields]


def _stacked(parts: Sequence[Any]) -> Any:
    if isinstance(first := parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, Coded):
        starts = accumulate((len(part.values) for part in parts), initial=0)
        codes = [np.where(part.codes < 0, -1, part.codes + start) for part, start in zip(parts, starts, strict=False)]
        values = [value for part in parts for value in part.values]
        return Coded(np.concatenate(codes), values).recoded(values)
    if len(parts) > 1 and isinstance(first, Keys | Offers | SharedLessons):
        return type(first)(*map(_stacked, zip(*map(astuple, parts), strict=True)))
    return first
