"""Signs that a feature is really an id, a time, a code or the label itself, and that the label is an amount."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from driftchain.service.survey.columns import Column
from driftchain.streams.batch import Ints
from driftchain.streams.decode.cells import read_cell
from driftchain.streams.decode.refusals import Refused, excerpt
from driftchain.streams.decode.times import read_time
from driftchain.streams.event import Label

_ENOUGH_VALUES: Final = 30
_ENOUGH_CHANGES: Final = 15
_LEAK_RATIO: Final = 0.1
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|number|no))$|[a-z](Id|ID)$")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s?([^\d\s.,]{1,6})")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,4}(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)")
_FEWEST_AMOUNTS: Final = 20
_CODE_NAME = re.compile(r"(^|[\W_])(zip|zipcode|postcode|mcc|code|type|category|sku)$", re.IGNORECASE)


def leaking_features(columns: Mapping[str, Column], classes: Ints) -> Iterator[str]:
    """Sort the events by one feature alone: if the class then hardly ever changes, that feature settles it.

    This holds alike for a copy of the label, an amount that it was cut from, and a field filled in for one class only.
    `classes` has a number for each event, which is -1 if it has no label.
    """
    # Shuffled, so that equal values do not keep the runs of a label that changes slowly.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(classes >= 0))
    labels = classes[rows]
    by_chance = len(labels) - (np.bincount(labels) ** 2).sum() / max(1, len(labels))
    for name, column in columns.items() if by_chance >= _ENOUGH_CHANGES else ():
        order = (column.ranks(len(classes))[rows] * len(rows) + np.arange(len(rows))).argsort()
        if np.count_nonzero(np.diff(labels[order])) <= _LEAK_RATIO * by_chance:
            yield name


def field_warning(name: str, column: Column) -> str | None:
    """What to say after the feature's name."""
    numbers, texts, count = column.numbers, column.texts, len(column.rows)
    if not count:
        return None
    if len(texts) == count and all(map(_is_time, texts[:20])):
        return "looks like a time but is read as a category; set it as time, or ignore it"
    if not texts and ((numbers > 1e9) & (numbers < 4e9) | (numbers > 1e12) & (numbers < 4e12)).all():
        return "looks like a time or an id but is read as an amount; set it as one, or ignore it"
    units = {parts[1] if (parts := _WITH_UNIT.fullmatch(text)) else None for text in set(texts)}
    if len(units) == 1 and None not in units and len(set(texts)) > 10:
        return f"holds amounts with a unit, such as {excerpt(texts[0])}, which are read as categories; drop the unit"
    if len(distinct := set(texts)) > 10 and all(map(_BASE64.fullmatch, distinct)) and _are_bytes(distinct):
        return (
            f"holds base64, such as {excerpt(texts[0])}, which is read as categories. If these are Debezium's "
            "decimals, set the connector's decimal.handling.mode to double, or let its converter send schemas"
        )
    if (
        count < _ENOUGH_VALUES
        or 2 * sum(times for text, times in Counter(texts).items() if text.count(" ") > 1) > count
    ):
        return None  # notes are all different, and are read by their words
    is_whole = not texts and (numbers == numbers.round()).all()
    may_be_id = len(texts) == count or (is_whole and (_ID_NAME.search(name) or (np.diff(numbers) >= 0).all()))
    if may_be_id and column.distinct >= 0.95 * count:
        return (
            "looks like an id: nearly every value is new; set it as id, or list it in entities if its values come back"
        )
    if is_whole and (_ID_NAME.search(name) or _CODE_NAME.search(name)) and column.distinct > 2:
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
