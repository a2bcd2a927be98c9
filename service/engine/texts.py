"""Finds each event's words: those of its texts, and the items of its lists."""

import functools
import re
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Mask, Singles
from driftchain.models.compiled import compiled, whole
from driftchain.models.features.words import FIELD_UNIT, FIELDS, FOLLOWS, MOST_WORDS
from driftchain.service.engine.fingerprints import SPREAD, checksum, mixed
from driftchain.streams.batch import Cells
from driftchain.streams.decode.documents import ITEM_MARK

# Chinese, Japanese and Thai are written with no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_HAS_WORDS = re.compile(f"[ ,;|{_UNSPACED}]")
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[!?$€£%@{_UNSPACED}\U0001f300-\U0001faff]")
_LONGEST_READ = 16 * MOST_WORDS  # characters
_WIDTH_STEP = 8


def list_of(name: str) -> str | None:
    """The list whose item this feature is."""
    return name.partition(ITEM_MARK)[0] if ITEM_MARK in name else None


def worded_fields(columns: Sequence[str | None], is_text: Sequence[bool]) -> dict[int, str]:
    """The fields that may have words, by the number that those carry."""
    names = (name if has_text else list_of(name) for name, has_text in zip(columns, is_text, strict=True) if name)
    return {checksum(name) % FIELDS: name for name in names if name}


def words_of(cells: Cells, is_plain: Mask) -> Singles:
    """`is_plain` marks the names whose texts are not to be split."""
    has_items, has_words = _has_items(tuple(cells.names)), _HAS_WORDS.search("".join(cells.texts))
    if not (has_items or has_words):
        return np.empty((len(cells.ends), 0), np.float32)
    of_texts = [_hashes(text[:_LONGEST_READ]) if _HAS_WORDS.search(text) else () for text in cells.texts]
    texts = np.fromiter(chain.from_iterable(of_texts), np.int64), np.cumsum([0, *map(len, of_texts)])
    names = np.array([(checksum(list_of(name) or name), checksum(name) * (ITEM_MARK in name)) for name in cells.names])
    words = np.full((len(cells.ends), MOST_WORDS), np.nan, np.float32)
    arrays = cells.starts, cells.ends, cells.fields, cells.values, cells.is_text
    width = _gather(*arrays, names.reshape(-1, 2).astype(np.int64), is_plain, *texts, words)
    return words[:, : width + -width % _WIDTH_STEP].copy()


@functools.lru_cache(maxsize=4)
def _has_items(names: tuple[str, ...]) -> bool:
    return any(ITEM_MARK in name for name in names)


@functools.lru_cache(maxsize=4096)
def _hashes(text: str) -> tuple[int, ...]:
    return tuple(map(checksum, islice(_WORD.findall(text.casefold()), MOST_WORDS)))


@compiled
def _gather(
    starts: Ints,
    ends: Ints,
    fields: NDArray[np.int32],
    values: NDArray[np.float64],
    is_text: Mask,
    names: Ints,
    is_plain: Mask,
    hashes: Ints,
    bounds: Ints,
    words: Singles,
) -> int:
    """`names` has the checksums of each name's field and, for an item, of itself. Returns the most words of a row."""
    widest = 0
    for row in range(len(starts)):
        count = 0
        for cell in range(starts[row], ends[row]):
            field, item, first, last = names[fields[cell], 0], names[fields[cell], 1], 0, 0
            if is_text[cell] and not is_plain[fields[cell]]:
                first, last = bounds[whole(values[cell])], bounds[whole(values[cell]) + 1]
            elif item and values[cell] == 1:
                last = 1
            for at in range(first, min(last, first + words.shape[1] - count)):
                place = mixed(field * SPREAD ^ (hashes[at] if is_text[cell] else item)) % FOLLOWS
                words[row, count] = field % FIELDS * FIELD_UNIT + FOLLOWS * (at > first) + place
                count += 1
        widest = max(widest, count)
    return widest
