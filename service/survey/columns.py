"""A sample's cells, feature by feature."""

from typing import NamedTuple

import numpy as np

from driftchain.streams.batch import Cells, Floats, Ints
from driftchain.streams.decode.topics import COMPARED


class Column(NamedTuple):
    """The cells that are not missing, in the order of their rows."""

    numbers: Floats
    texts: list[str]
    rows: Ints  # of the numbers, and then of the texts

    @property
    def distinct(self) -> int:
        return len(np.unique(self.numbers)) + len(set(self.texts))

    def ranks(self, rows: int) -> Ints:
        """Of every row's cell: missing ones first, then numbers, then texts. Equal cells have the same."""
        places = {text: place for place, text in enumerate(sorted(set(self.texts)), len(self.numbers))}
        ranks = np.full(rows, -1)
        ranks[self.rows[: len(self.numbers)]] = np.unique(self.numbers, return_inverse=True)[1]
        ranks[self.rows[len(self.numbers) :]] = list(map(places.__getitem__, self.texts))
        return ranks


def columns_of(cells: Cells) -> dict[str, Column]:
    """In the order in which the names first come."""
    own = cells.packed()
    rows, order = np.arange(len(own.ends)).repeat(own.ends - own.starts), own.fields.argsort(kind="stable")
    bounds = own.fields[order].searchsorted(np.arange(1, len(own.names)))
    columns = {}
    for places in sorted(np.split(order, bounds) if own.names else (), key=lambda places: places[0]):
        values, is_text = own.values[places], own.is_text[places]
        is_number = ~(is_text | np.isnan(values))
        texts = list(map(own.texts.__getitem__, values[is_text].astype(np.int64).tolist()))
        own_rows = np.append(rows[places[is_number]], rows[places[is_text]])
        columns[own.names[own.fields[places[0]]]] = Column(values[is_number], texts, own_rows)
    columns.pop(COMPARED, None)
    return columns
