"""Signs that a feature is really an id, a time, a code or the label itself, and that the label is an amount."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from typing import Final

import numpy as np

from driftchain.streams.decode.cells import read_cell
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import read_time
from driftchain.streams.event import Cell, Label

_ENOUGH_VALUES: Final = 30
_ENOUGH_CHANGES: Final = 15
_LEAK_RATIO: Final = 0.1
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|number|no))$|[a-z](Id|ID)$")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s?([^\d\s.,]{1,6})")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,4}(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)")
_FEWEST_AMOUNTS: Final = 20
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
    if len(distinct := set(texts)) > 10 and all(map(_BASE64.fullmatch, distinct)) and _are_bytes(distinct):
        return (
            f"holds base64, such as {excerpt(texts[0])}, which is read as categories. If these are Debezium's "
            "decimals, set the connector's decimal.handling.mode to double, or let its converter send schemas"
        )
    if len(values) < _ENOUGH_VALUES or 2 * sum(text.count(" ") > 1 for text in texts) > len(values):
        return None  # notes are all different, and are read by their words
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


def numeric_target(labels: Sequence[Label], max_classes: int) -> str | None:
    """What to say if the labels are amounts."""
    distinct = set(labels)
    numbers = [cell for label in distinct if not isinstance(cell := read_cell(str(label)), str | None)]
    has_fractions = any(number != int(number) for number in numbers)
    is_many = len(numbers) > max_classes or (has_fractions and len(numbers) >= max(_FEWEST_AMOUNTS, len(labels) / 4))
    if not is_many or len(numbers) < 0.9 * len(distinct):
        return None
    return (
        f"the label looks like an amount: it has {len(numbers):,} values from {min(numbers):g} to {max(numbers):g}. "
        "driftchain only classifies, so cut it into classes, such as above or below a limit"
        + ("" if has_fractions else "; if these are classes, raise max_classes")
    )


def _are_bytes(texts: set[str]) -> bool:
    """Codes such as AB12 are base64 too, but have no padding and one case."""
    return any(text.endswith("=") for text in texts) or 2 * sum(
        text not in (text.upper(), text.lower(), text.title()) and len(text) == 4 for text in texts
    ) > len(texts)


def _is_time(text: str) -> bool:
    try:
        return read_time(text) is not None
    except Refused as refused:
        return refused.refusal.code == "ambiguous_time"
