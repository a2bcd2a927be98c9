"""The service's model as a River classifier."""

from __future__ import annotations  # River reads these signatures, and pandas may be absent

import datetime
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice, repeat
from numbers import Number
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from river import base

from driftchain.models.arrays import Floats, Ints
from driftchain.models.online.served import Served
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.migrations import migrated_classifier
from driftchain.service.engine.model import ROUND, Model
from driftchain.streams.batch import Coded, cells_of, coded
from driftchain.streams.decode.cells import TextCells
from driftchain.streams.decode.documents import dotted
from driftchain.streams.event import Cell

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]

Features = Mapping[Any, Any]
Row = dict[str, Cell]
Key = tuple[Cell, ...]

MAX_WAITING = 50_000
_FIRST, _FIRST_TWICE = np.zeros(1, np.int64), np.zeros(2, np.int64)
_TEXTS = TextCells(".")


class DriftChainClassifier(base.Classifier):
    """The model that `driftchain serve` runs, for related streams that drift. It needs no scaling or encoding.

    A label is learned from the newest prediction that was served for the same features and stream, however long ago,
    so probabilities are calibrated for the delay that labels really have.

    Parameters
    ----------
    step
        Labels in a step. The chain is retrained after each.
    features
        `linear` leaves out the nonlinear features: faster, and less accurate.
    max_classes
        A label of one class more raises ValueError.

    Examples
    --------
    >>> model = DriftChainClassifier()
    >>> for amount in [5, 900, 12, 750] * 20:
    ...     model.learn_one({"amount": amount, "card": "debit"}, amount > 100, stream="store-4")
    >>> model.predict_one({"amount": 800, "card": "debit"}, stream="store-4")
    True
    """

    def __init__(
        self, step: int = 128, features: Literal["kernel", "linear"] = "kernel", max_classes: int = 64
    ) -> None:
        self.step, self.features, self.max_classes = step, features, max_classes
        if not isinstance(step, int | np.integer):
            raise ValueError(f"step must be a number of labels, not {step!r}")
        self._model = Model(self._config(), Counter(), weighs_causes=False)
        self._classes: dict[Any, int] = {}  # the model gets numbers, as it would take 1 and "1" for one class
        self._waiting: dict[Key, Served] = {}  # the predictions whose labels have not come, oldest first

    def learn_one(self, x: Features, y: Any, *third: Any, stream: Hashable = "default") -> None:
        row, name, label = _read(x), str(_stream_of(third) if third else stream), self._class_number(y)
        served = answer = self._waiting.pop(_key(name, row), None)
        if served is None or not self._model.take_again(served):
            served = self._model.take_events(cells_of([row]), Coded(_FIRST, [name]))
            if answer is None:
                self._learn(served, _FIRST_TWICE, np.array([-1, label]))
                return
            served.take_answer(0, answer)
        self._learn(served, _FIRST, np.array([label]))

    def predict_proba_one(self, x: Features, stream: Hashable = "default") -> dict[Any, float]:  # type: ignore[override]
        return dict(
            zip(self._classes, self._predict([_read(x)], Coded(_FIRST, [str(stream)])).tolist()[0], strict=True)
        )

    def learn_many(
        self, X: pd.DataFrame, y: pd.Series[Any], *third: Any, stream: Hashable | Iterable[Hashable] = "default"
    ) -> None:
        """`stream` is one name, or one for each row."""
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows and y has {len(y)}")
        (rows, streams), labels, start = _rows(X, _stream_of(third) if third else stream), list(y), 0
        while start < len(rows):
            part = slice(start, start := start + self._model.records_until_upkeep)
            numbers = np.array(list(map(self._class_number, labels[part])))
            served = self._model.take_events(cells_of(rows[part]), streams[part])
            is_item = np.ones((len(numbers), 2), bool)  # each row's prediction, and its label
            for at, (name, row) in enumerate(zip(streams[part].tolist(), rows[part], strict=True)):
                if answer := self._waiting.pop(_key(str(name), row), None):
                    served.take_answer(at, answer)
                    is_item[at, 0] = False
            self._learn(served, is_item.nonzero()[0].copy(), np.column_stack((~numbers, numbers))[is_item].clip(-1))

    def predict_proba_many(self, X: pd.DataFrame, stream: Hashable | Iterable[Hashable] = "default") -> pd.DataFrame:
        import pandas as pd

        rows, streams = _rows(X, stream)
        known = [name for name in self._model.names.columns if name]
        if (
            known
            and len(X.columns)
            and not {name.partition(".")[0] for name in known} & {str(name).partition(".")[0] for name in X.columns}
        ):
            raise ValueError(f"X has none of the columns that the model has learned, such as {known[0]!r}")
        return pd.DataFrame(self._predict(rows, streams), index=X.index, columns=list(self._classes))

    def predict_many(self, X: pd.DataFrame, stream: Hashable | Iterable[Hashable] = "default") -> pd.Series[Any]:
        import pandas as pd

        probabilities = self.predict_proba_many(X, stream)
        return probabilities.idxmax(axis="columns") if self._classes else pd.Series([None] * len(X), X.index, object)

    @property
    def _multiclass(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": self._model.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state := migrated_classifier(state))
        self._model = Model(self._config(), Counter(), state["_model"], weighs_causes=False)
        for served in self._waiting.values():
            served.stamps[:], served.complete_at = 0, -1  # these counts were the other model's

    def _config(self) -> EngineConfig:
        step = int(self.step)
        settings = {"step": step, "max_step_labels": step, "features": self.features, "max_classes": self.max_classes}
        return EngineConfig.model_validate(settings)

    def _predict(self, rows: Sequence[Row], streams: Coded[str]) -> Floats:
        served, waiting = self._model.predict(cells_of(rows), streams)[0], self._waiting
        for at, code in enumerate(streams.codes.tolist()):
            waiting[_key(streams.values[code], rows[at])] = served.alone(at)
        if len(waiting) > MAX_WAITING:
            self._waiting = dict(islice(waiting.items(), len(waiting) - MAX_WAITING // 2, None))
        probabilities, numbers = served.probabilities, self._model.classes.spellings
        if numbers != list(range(len(self._classes))):  # a class that has retired gets 0
            probabilities = np.zeros((len(rows), len(self._classes)))
            probabilities[:, np.array(numbers, int)] = served.probabilities
        # With one class so far, the model holds a share back for those to come.
        return (
            probabilities if self._model.ensemble.classes != 1 else probabilities / probabilities.sum(axis=1)[:, None]
        )

    def _learn(self, served: Served, rows: Ints, labels: Ints) -> None:
        model, classes = self._model, self._model.ensemble.classes
        for _ in model.run(served, rows, labels, np.zeros(len(rows))):
            pass
        model.records += len(served.streams)
        # Once classes have come or gone, earlier answers are of another shape.
        has_retired = model.records % ROUND == 0 and model.upkeep(served).kept_classes is not None
        if has_retired or model.ensemble.classes != classes:
            self._waiting.clear()

    def _class_number(self, label: Any) -> int:
        """The model's, which changes when a class retires."""
        if label not in self._classes:
            # NaN, and pandas' NA, are not equal to themselves.
            if label is None or str(label == label) != "True":
                raise ValueError("the label is missing")
            if len(self._classes) == self.max_classes:
                raise ValueError(f"the label {label!r} would be one class more than max_classes ({self.max_classes})")
            self._classes[label] = len(self._classes)
        if (number := self._classes[label]) not in (numbers := self._model.classes.spellings):
            numbers.append(number)
        return numbers.index(number)


def _stream_of(arguments: tuple[Any, ...]) -> Any:
    """River's own models take a sample's weight in this place."""
    [stream] = arguments
    stream = list(stream) if isinstance(stream, Iterable) and not isinstance(stream, str | tuple) else stream
    if any(isinstance(each, Number) for each in (stream if isinstance(stream, list) else [stream])):
        raise TypeError("sample weights are not supported; if this number names a stream, pass it as stream=")
    return stream


def _rows(frame: pd.DataFrame, stream: Hashable | Iterable[Hashable]) -> tuple[list[Row], Coded[str]]:
    names = list(stream) if isinstance(stream, Iterable) and not isinstance(stream, str) else [stream] * len(frame)
    if len(names) != len(frame):
        raise ValueError(f"X has {len(frame)} rows and stream has {len(names)}")
    return _read_frame(frame), coded(list(map(str, names)))


def _read_frame(frame: pd.DataFrame) -> list[Row]:
    """As `_read` on each row. Columns of plain numbers need no look at each value."""
    is_plain = np.array([isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in frame.dtypes], bool)
    numbers = frame.loc[:, is_plain].rename(columns=str).sort_index(axis=1)  # so that `_key` has nothing to sort
    table, names = numbers.to_numpy(np.float64), list(numbers.columns)
    rows: list[Row] = list(map(dict, map(zip, repeat(names), table.tolist())))
    for at, column in np.argwhere(np.isnan(table)).tolist():
        rows[at].pop(names[column], None)
    for row, others in zip(rows, frame.loc[:, ~is_plain].to_dict("records"), strict=False):
        row.update(_read(others))
    return rows


def _key(stream: str, row: Row) -> Key:
    return stream, *(names := sorted(row)), *map(row.__getitem__, names)


def _read(x: Features) -> Row:
    """Missing values are left out."""
    row: Row = {}
    for name, value in x.items():
        if type(name) is str and (type(value) is float or type(value) is int):
            if value == value:
                row[name] = value
            continue
        for inner, each in dotted({name: value}).items():
            # River keeps an event's moment among its features, and a moment never comes again.
            if (
                not isinstance(each, datetime.date | np.datetime64)
                and (cell := _cell(each)) is not None
                and cell == cell
            ):
                row[inner] = cell
    return row


def _cell(value: object) -> Cell:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value / np.timedelta64(1, "s"))
    return float(value) if not isinstance(value, str) and hasattr(value, "__float__") else _TEXTS[str(value)]
