"""The Gram matrix of a set of rows that changes a little at a time."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown
from driftchain.models.compiled import compiled
from driftchain.models.estimators.kernels import Kernel, tiles


class KeptGram:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._members = np.zeros(0, np.int64)
        self._matrix = np.zeros((0, 0))

    def hold(self, wanted: Ints, rows: Floats) -> tuple[Ints, Floats]:
        """The `wanted` row numbers in the matrix's order, and the matrix, which may have spare columns.

        A member keeps its place, so only newcomers cost kernel evaluations.
        """
        count, held = len(wanted), min(len(wanted), len(self._members))
        if count > len(self._matrix):
            side = count + held // 2
            self._matrix = grown(self._matrix[:held, :held], side, side)
        members = grown(self._members[:held], count, fill=-1)
        vacant = np.flatnonzero(~np.isin(members, wanted))
        members[vacant] = np.setdiff1d(wanted, members)
        self._members, columns = members, rows[members]
        for part in tiles(len(vacant), 32):
            block = self._kernel(columns[vacant[part]], columns)
            self._matrix[vacant[part], :count] = block
            _set_columns(self._matrix, vacant[part], block[:, :held])
        return members, self._matrix[:count]


@compiled
def _set_columns(matrix: Floats, places: Ints, columns: Floats) -> None:
    for i in range(columns.shape[1]):
        for k in range(len(places)):
            matrix[i, places[k]] = columns[k, i]
