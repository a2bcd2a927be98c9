"""Carries what was learned for each class over to another list of classes."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, renumbering
from driftchain.models.online.turn import outputs_for

_TWO_CLASS_SIGNS = np.array([[-1.0, 1.0]])


class ClassChange:
    """Of two classes, the one output is the second's, and the first's is its opposite."""

    def __init__(self, had: int, sources: Ints, history: int = 0) -> None:
        """`sources` holds the numbers of those of the `had` classes that stay, in order, then -1 for each new one.

        A new class starts as one that the last `history` labels never had.
        """
        self.had, self.sources = had, sources
        self.log_odds = -float(np.log1p(history))
        self.retires = np.count_nonzero(sources >= 0) < had
        self.classes, self.outputs = len(sources), outputs_for(len(sources))
        self.crosses_two = (had > 2) != (self.classes > 2)
        self.numbers = renumbering(np.isin(np.arange(had), sources))
        by_class = np.pad(np.eye(had) if had > 2 else _TWO_CLASS_SIGNS, ((0, 0), (0, 1)))[:, sources]
        self._mix = by_class if self.classes > 2 else by_class @ _TWO_CLASS_SIGNS.T / 2
        self.is_new = ~self._mix.any(axis=0)
        # For each output, the earlier one that it is most like, and -1 where it is that one's opposite.
        self._likest = np.abs(self._mix).argmax(axis=0)
        self.flips = np.where(self._mix[self._likest, np.arange(self.outputs)] < 0, -1, 1)

    def means[Array: NDArray[Any]](self, array: Array, axis: int, new: float = 0.0) -> Array:
        """For values that change sign with the label."""
        mixed = np.tensordot(array, self._mix.astype(array.dtype), (axis, 0))
        mixed[..., self.is_new] = new
        return cast(Array, np.ascontiguousarray(np.moveaxis(mixed, -1, axis)))

    def spreads[Array: NDArray[Any]](self, array: Array, axis: int, new: NDArray[Any] | float = 0.0) -> Array:
        """For covariances and certainties, which do not."""
        picked = np.take(array, self._likest, axis)
        np.moveaxis(picked, axis, 0)[self.is_new] = new
        return cast(Array, picked)

    def weights_on_margin[Array: NDArray[Any]](self, weights: Array, axis: int) -> Array:
        """As `means`, but the last weight is on the slow margin. That changes sign itself, so its weight does not."""
        changed = self.means(weights, axis)
        changed[..., -1] = self.spreads(weights[..., -1], axis)
        return changed
