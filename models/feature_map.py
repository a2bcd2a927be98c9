"""Maps cells to the learners' features."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, compiled


class FeatureMap:
    def __init__(self, state: State) -> None:
        self.p = {name: np.array(array) for name, array in state.items()}

    @classmethod
    def fit(cls, cells: Floats, is_text: Mask) -> "FeatureMap":
        seen = ~np.isnan(cells).all(axis=0)
        numeric = np.flatnonzero(seen & ~is_text)[:500]
        numbers = cells[:, numeric]
        self = cls({"numeric": numeric, "centre": np.nanmean(numbers, 0), "scale": np.nanstd(numbers, 0) + 1e-9})
        return self

    def compact(self, cells: Floats) -> Floats:
        return np.ascontiguousarray(self.full(cells)[:, 1:33])

    def full(self, cells: Floats) -> Floats:
        p = self.p
        u = np.nan_to_num(np.arcsinh((cells[:, p["numeric"]] - p["centre"]) / p["scale"]))
        return np.ascontiguousarray(np.column_stack((np.ones(len(cells)), u / np.sqrt(max(u.shape[1], 1)))))
