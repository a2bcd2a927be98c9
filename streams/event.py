"""What goes into the engine and what comes out of it, before any wire format."""

from dataclasses import dataclass
from typing import Final

import msgspec
import numpy as np
from numpy.typing import NDArray

Label = bool | int | float | str
# A number, a text category or a missing value. Text that spells a number or a missing value is converted on reading.
Cell = float | str | None

NO_ID: Final = ""

# Probabilities that add up to less than this name no class: the event is likelier to be of one that has had no label.
LEAST_ANSWER: Final = 0.5

EVENT: Final = 0
LABEL: Final = 1
# A record with an id, a label and other fields. The engine tells which it is by what came before it.
EVENT_OR_LABEL: Final = 2


class Event(msgspec.Struct, gc=False):
    """An event or a label message on its own: a row of a `Batch`."""

    id: str | int
    stream: str
    time: float | None  # seconds since 1970, UTC
    features: dict[str, Cell]
    label: Label | None = None
    kind: int = EVENT
    names_stream: bool = True  # false where `stream` is only the default, so that a label joins on its id alone
    states_time: bool = True  # false where `time` is only the record's timestamp


class Refusal(msgspec.Struct):
    """Why a record, or one element of it, was not taken."""

    code: str  # from a small fixed set, so that it can label a metric
    reason: str  # in the user's terms


class Reason(msgspec.Struct, gc=False):
    """How far a feature moved an answer, in log odds, from what it would be were that feature typical."""

    feature: str
    effect: float


@dataclass(frozen=True)
class Predictions:
    """The answers to a batch of events, one row each, in input order."""

    positions: NDArray[np.int64]  # where each answered event stands in the batch
    probabilities: NDArray[np.float64]  # rows by classes; 0 for a class that was unknown or had retired
    steps: NDArray[np.int64]
    classes: list[Label]  # in order of arrival, each in its first spelling
    flagged: NDArray[np.bool_] | None = None  # None unless the model is set to give them, as with the reasons
    reasons: list[list[Reason]] | None = None
