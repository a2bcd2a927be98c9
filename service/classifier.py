"""The engine as a River classifier."""

import datetime
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

import numpy as np
from river import base

from driftchain.models.arrays import Floats
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import ROUND, Engine
from driftchain.streams.decode.cells import read_cell
from driftchain.streams.event import LABEL, Cell, Event

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]

Features = Mapping[Any, Any]
# A stream, and the names and values of an event's cells.
Key = tuple[str, tuple[str, ...], tuple[Cell, ...]]

MAX_WAITING = 50_000
# Stands in for any stream that no label has come from. It never learns, so the shared chain serves it.
UNSEEN_STREAM = "\0"


class DriftChainClassifier(base.MiniBatchClassifier):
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
        self._engine = Engine(self._config(), has_retries=False)
        self._classes: dict[Any, int] = {}  # the engine gets numbers, as it would take 1 and "1" for one class
        self._waiting: dict[Key, int] = {}  # the ids of events that were predicted and have no label yet
        self._last_id = 0
        # Labels cost the engine least in batches, and only a prediction needs them.
        self._unsent = [Event(0, UNSEEN_STREAM, None, {})]
        self._streams: set[str | None] = set()
        self._columns: set[tuple[str | None, bool]] = set()

    def learn_one(self, x: Features, y: Any, stream: Hashable = "default") -> None:
        cells, key = _read(x, stream)
        label, id = self._class_number(y), self._waiting.pop(key, None)
        self._unsent.append(
            Event(0, key[0], None, cells, label) if id is None else Event(id, key[0], None, {}, label, LABEL)
        )
        if len(self._unsent) >= ROUND:
            self._serve([])

    def predict_proba_one(self, x: Features, stream: Hashable = "default") -> dict[Any, float]:  # type: ignore[override]
        return dict(zip(self._classes, self._serve([_read(x, stream)])[0].tolist(), strict=True))

    def learn_many(
        self, X: "pd.DataFrame", y: "pd.Series[Any]", stream: Hashable | Iterable[Hashable] = "default"
    ) -> None:
        """`stream` is one name, or one for each row."""
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows and y has {len(y)}")
        for (x, name), label in zip(_rows(X, stream), y, strict=True):
            self.learn_one(x, label, name)

    def predict_proba_many(
        self, X: "pd.DataFrame", stream: Hashable | Iterable[Hashable] = "default"
    ) -> "pd.DataFrame":
        import pandas as pd

        probabilities = self._serve([_read(x, name) for x, name in _rows(X, stream)])
        return pd.DataFrame(probabilities, index=X.index, columns=list(self._classes))

    def predict_many(self, X: "pd.DataFrame", stream: Hashable | Iterable[Hashable] = "default") -> "pd.Series[Any]":
        import pandas as pd

        probabilities = self.predict_proba_many(X, stream)
        return probabilities.idxmax(axis="columns") if self._classes else pd.Series([None] * len(X), X.index, object)

    @property
    def _multiclass(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": self._engine.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._engine = Engine(self._config(), state["_engine"], has_retries=False)

    def _config(self) -> EngineConfig:
        step, limits = int(self.step), {"max_classes": self.max_classes, "max_waiting": MAX_WAITING}
        return EngineConfig.model_validate({"step": step, "max_step_labels": step, "features": self.features, **limits})

    def _class_number(self, label: Any) -> int:
        if label not in self._classes:
            # NaN, and pandas' NA, are not equal to themselves.
            if label is None or str(label == label) != "True":
                raise ValueError("the label is missing")
            if len(self._classes) == self.max_classes:
                raise ValueError(f"the label {label!r} would be one class more than max_classes ({self.max_classes})")
            self._classes[label] = len(self._classes)
        return self._classes[label]

    def _is_familiar(self, cells: dict[str, Cell], key: Key) -> bool:
        """Only labels may bring streams and columns: the order in which the engine meets them shows in its answers."""
        return key[0] in self._streams and all(
            (name, type(cell) is str) in self._columns for name, cell in cells.items()
        )

    def _serve(self, questions: Sequence[tuple[dict[str, Cell], Key]]) -> Floats:
        """Send the labels that are in hand, and predict after them."""
        familiar = [self._is_familiar(*question) for question in questions]
        if not all(familiar):
            self._serve([])
            names = self._engine.names
            self._streams, self._columns = set(names.streams), set(zip(names.columns, names.is_text, strict=True))
            familiar = [self._is_familiar(*question) for question in questions]
        events, self._unsent = self._unsent, []
        for (cells, key), waits in zip(questions, familiar, strict=True):
            self._last_id += 1
            # An id that is used again replaces its earlier event.
            if waits:
                events.append(Event(self._waiting.setdefault(key, self._last_id), key[0], None, cells))
            else:
                known = {name: cell for name, cell in cells.items() if (name, type(cell) is str) in self._columns}
                events.append(Event(0, key[0] if key[0] in self._streams else UNSEEN_STREAM, None, known))
        sampled_out = self._engine.counts["events_sampled_out"]
        answers = self._engine.process(events).predictions
        if self._engine.counts["events_sampled_out"] > sampled_out:
            # The engine ran out of room, and a label for an event that it let go would be lost.
            self._engine.forget_waiting()
            self._waiting.clear()
        # A class that the engine has retired gets 0.
        probabilities = np.zeros((len(questions), len(self._classes)))
        probabilities[:, np.array(answers.classes, int)] = answers.probabilities[len(answers.steps) - len(questions) :]
        # With one class so far, the engine holds a share back for those to come.
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities


def _rows(frame: "pd.DataFrame", stream: Hashable | Iterable[Hashable]) -> Iterator[tuple[Features, Hashable]]:
    names = list(stream) if isinstance(stream, Iterable) and not isinstance(stream, str) else [stream] * len(frame)
    if len(names) != len(frame):
        raise ValueError(f"X has {len(frame)} rows and stream has {len(names)}")
    return zip(frame.to_dict("records"), names, strict=True)


def _read(x: Features, stream: Hashable) -> tuple[dict[str, Cell], Key]:
    cells = dict(sorted(dict(_cells("", x.items())).items()))
    return cells, (str(stream), tuple(cells), tuple(cells.values()))


def _cells(prefix: str, members: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Cell]]:
    for key, value in members:
        name = f"{prefix}{key}"
        if type(value) is float or type(value) is int:
            if math.isfinite(value):
                yield name, float(value)
        elif isinstance(value, Mapping):
            yield from _cells(f"{name}.", value.items())
        elif isinstance(value, list | tuple | np.ndarray):
            yield from _cells(f"{name}.", enumerate(value))
        elif isinstance(value, datetime.date | np.datetime64):
            continue  # River keeps an event's moment among its features, and a moment never comes again
        elif isinstance(value, SupportsFloat) and not isinstance(value, str):
            yield from _cells(prefix, [(key, float(value))])
        elif (cell := read_cell(str(value))) is not None:
            yield name, cell
