"""Gathers an engine's answers into one table, in the order of the input's rows."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from driftchain.streams.batch import Batch, Ints
from driftchain.streams.event import LEAST_ANSWER, Label, Predictions
from driftchain.streams.labels import class_key
from driftchain.streams.messages import class_name


class Answers:
    def __init__(self) -> None:
        self._parts: list[tuple[Predictions, list[int], list[str | int], Any, Any]] = []

    def add(self, batch: Batch, predictions: Predictions) -> None:
        """The batch keeps its rows' numbers."""
        if len(positions := predictions.positions):
            own = batch if len(positions) == len(batch) else batch[positions]
            self._parts.append((predictions, own.kept or [], own.ids, own.streams, own.times))

    def table(self) -> tuple[Any, Ints]:
        """And the input's row that each of its rows answers."""
        if not self._parts:
            return pa.table({}), np.zeros(0, np.int64)
        answers, rows, ids, streams, times = zip(*self._parts, strict=True)
        classes = {class_key(label): label for each in answers for label in each.classes}
        probabilities = np.concatenate([_by_class(each, list(classes)) for each in answers])
        has_answer = probabilities.sum(axis=1) >= LEAST_ANSWER
        best = pa.array(probabilities.argmax(axis=1) if classes else np.zeros(len(has_answer), int), mask=~has_answer)
        seconds = np.concatenate(times)
        columns = {
            "id": _of_one_type([id for part in ids for id in part]),
            "stream": pa.concat_arrays([pa.array(each.values, pa.string()).take(each.codes) for each in streams]),
            "time": pa.array(
                np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64), pa.timestamp("us", "UTC"), np.isnan(seconds)
            ),
            "prediction": _of_one_type(list(classes.values())).take(best),
        }
        for label, column in zip(classes.values(), probabilities.T, strict=True):
            columns[f"probability_{class_name(label)}"] = pa.array(column, mask=~probabilities.any(axis=1))
        columns["step"] = pa.array(np.concatenate([each.steps for each in answers]))
        if answers[0].flagged is not None:
            columns["flagged"] = pa.array(np.concatenate([each.flagged for each in answers]))
        if answers[0].reasons is not None:
            columns["reasons"] = pa.array(msgspec.to_builtins([own for each in answers for own in each.reasons]))
        order = (numbers := np.concatenate(rows)).argsort(kind="stable")
        return pa.table(columns).take(order), numbers[order]


def _by_class(predictions: Predictions, keys: list[str]) -> Any:
    spread = np.zeros((len(predictions.positions), len(keys)))
    spread[:, [keys.index(class_key(label)) for label in predictions.classes]] = predictions.probabilities
    return spread


def _of_one_type(values: Sequence[Label]) -> Any:
    return pa.array(
        values if len(set(map(type, values))) == 1 else list(map(class_name, values)), None if values else pa.string()
    )
