"""Turns the steps and streams that users give into links and sub-datasets."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from driftchain.models.arrays import Ints
from driftchain.models.estimators.chain_kernel import NO_SUB_DATASET

MAX_STEPS = 10_000


class SubDatasets:
    """Every whole number from the first step to the last is a link, even if it has no samples."""

    def __init__(self, step: ArrayLike | None, stream: ArrayLike | None, count: int) -> None:
        steps = _read_steps(0 if step is None else step, count)
        self.first_step, self.steps = int(steps.min()), int(steps.max()) - int(steps.min()) + 1
        if self.steps > MAX_STEPS:
            raise ValueError(
                f"step spans {self.steps:,} steps, over the limit of {MAX_STEPS:,}; number them 0, 1, 2, …"
            )
        names = [None] if stream is None else _read_streams(stream, count)
        self._streams = {name: index for index, name in enumerate(dict.fromkeys(names))}
        self._codes = np.unique(self._encode(steps - self.first_step, stream))

    def locate(self, step: ArrayLike | None, stream: ArrayLike | None, count: int) -> tuple[Ints, Ints]:
        """Each sample's link, the newest by default and the nearest for a step off the chain, and its sub-dataset."""
        steps = np.full(count, self.first_step + self.steps) if step is None else _read_steps(step, count)
        links = np.clip(steps - self.first_step, 0, self.steps - 1)
        codes = self._encode(links, stream)
        places = np.minimum(np.searchsorted(self._codes, codes), len(self._codes) - 1)
        return links, np.where(self._codes[places] == codes, places, NO_SUB_DATASET)

    def _encode(self, links: Ints, stream: ArrayLike | None) -> Ints:
        unknown = len(self._streams)
        # A model fitted without streams has one, whatever it is called later.
        names = [None] if stream is None or None in self._streams else _read_streams(stream, len(links))
        return links * (unknown + 1) + np.fromiter(map(self._streams.get, names, repeat(unknown)), np.int64)


def _per_sample(name: str, values: NDArray[Any], count: int) -> NDArray[Any]:
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one value, or one for each of the {count} rows of X; its shape is {values.shape}"
        )
    return np.broadcast_to(values, count)


def _read_steps(step: ArrayLike, count: int) -> Ints:
    steps = _per_sample("step", np.asarray(step), count)
    if steps.dtype == object:
        steps = np.array(steps.tolist())
    if steps.dtype.kind not in "iuf" or not ((np.abs(steps) < 2**62) & (steps == np.round(steps))).all():
        raise ValueError("step must hold whole numbers, with no NaN; number the time slices 0, 1, 2, …")
    return steps.astype(np.int64)


def _read_streams(stream: ArrayLike, count: int) -> list[Any]:
    names: list[Any] = _per_sample("stream", np.asarray(stream, object), count).tolist()
    # NaN, and pandas' NA, are not equal to themselves.
    if any(name is None or str(name == name) != "True" for name in set(names)):
        raise ValueError("stream has missing values (None or NaN)")
    return names
