"""Signs that a feature is really an id, a time, a code or the label itself."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from typing import Final

import numpy as np

from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import read_time
from driftchain.streams.event import Cell

_ENOUGH_VALUES: Final = 30
_ENOUGH_CHANGES: Final = 15
_LEAK_RATIO: Final = 0.1
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|number|no))$|[a-z](Id|ID)$")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s?([^\d\s.,]{1,6})")
_CODE_NAME = re.compile(r"(^|[\W_])(zip|zipcode|postcode|mcc|code|type|category|sku)$", re.IGNORECASE)


def leaking_features(names: Iterable[str], labelled: Sequence[tuple[dict[str, Cell], str]]) -> Iterator[str]:
    """Sort the events by one feature alone: if the class then hardly ever changes, that feature settles it.

    This holds alike for a copy of the label, an amount that it was cut from, and a field filled in for one class only.
    """
    # Shuffled, so that equal values do not keep the runs of a label that changes slowly.
    shuffled = random.Random(0).sample(labelled, len(labelled))
    rows = [features for features, _ in shuffled]
    _, labels, counts = np.unique([label for _, label in shuffled], return_inverse=True, return_counts=True)
    by_chance = len(labels) - (counts**2).sum() / max(1, len(labels))
    for name in names if by_chance >= _ENOUGH_CHANGES else ():
        cells = list(map(dict.get, rows, repeat(name)))
        distinct = sorted(set(cells), key=lambda cell: (0, 0) if cell is None else (1 + isinstance(cell, str), cell))
        ranks = np.fromiter(map(dict(zip(distinct, count(), strict=False)).__getitem__, cells), np.int64)
        if np.count_nonzero(np.diff(labels[np.argsort(ranks, kind="stable")])) <= _LEAK_RATIO * by_chance:
            yield name


def field_warning(name: str, values: Sequence[Cell]) -> str | None:
    """What to say after the feature's name, given its values that are not missing."""
    texts = [value for value in values if isinstance(value, str)]
    numbers = [value for value in values if value is not None and not isinstance(value, str)]
    if not values:
        return None
    if texts and not numbers and all(map(_is_time, texts[:20])):
        return "looks like a time but is read as a category; set it as time, or ignore it"
    if numbers and not texts and all(1e9 < number < 4e9 or 1e12 < number < 4e12 for number in numbers):
        return "looks like a time or an id but is read as an amount; set it as one, or ignore it"
    units = {parts[1] if (parts := _WITH_UNIT.fullmatch(text)) else None for text in set(texts)}
    if len(units) == 1 and None not in units and len(set(texts)) > 10:
        return f"holds amounts with a unit, such as {excerpt(texts[0])}, which are read as categories; drop the unit"
    if len(values) < _ENOUGH_VALUES:
        return None
    is_whole = not texts and all(number == int(number) for number in set(numbers))
    if len(set(values)) >= 0.95 * len(values) and (
        not numbers or (is_whole and (_ID_NAME.search(name) or numbers == sorted(numbers)))
    ):
        return (
            "looks like an id: nearly every value is new; set it as id, or list it in entities if its values come back"
        )
    if is_whole and len(set(numbers)) > 2 and (_ID_NAME.search(name) or _CODE_NAME.search(name)):
        return "looks like a code but is read as an amount; list it in categories"
    if texts and len(numbers) > len(texts):
        return f"holds numbers and also text such as {excerpt(texts[0])}, which is read as a category"
    return None


def _is_time(text: str) -> bool:
    try:
        return read_time(text) is not None
    except Refused as refused:
        return refused.refusal.code == "ambiguous_time"
