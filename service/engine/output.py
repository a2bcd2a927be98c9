"""What the engine makes of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.service.engine.observations import Answered, Scored
from driftchain.streams.event import Label, Predictions, Refusal


@dataclass(frozen=True)
class Output:
    predictions: Predictions
    answered: list[Answered]  # the same events, as the monitor saw them
    scored: list[Scored]  # the labels learned, beside what was served for their events
    drift: list[dict[str, Any]]
    refusals: list[tuple[int, Refusal]]
    faults: list[str] = field(default_factory=list)  # failures of our own that were contained, for the log

    def placed_at(self, positions: Ints) -> Output:
        """As part of a larger batch, in which this one's records stand at these positions."""
        predictions = replace(self.predictions, positions=positions[self.predictions.positions])
        refusals = [(int(positions[position]), refusal) for position, refusal in self.refusals]
        return replace(self, predictions=predictions, refusals=refusals)


def joined(parts: Sequence[Output]) -> Output:
    """Classes can come and retire between the parts, so the whole has a column for each that any of them had."""
    answers, none = [part.predictions for part in parts], np.zeros(0, np.int64)
    # By type too, since a class that comes back may be spelled True where it was 1.
    column_of: dict[tuple[type, Label], int] = {}
    columns = [[column_of.setdefault((type(each), each), len(column_of)) for each in part.classes] for part in answers]
    probabilities, start = np.zeros((sum(len(part.steps) for part in answers), len(column_of))), 0
    for part, own in zip(answers, columns, strict=True):
        probabilities[start : start + len(part.steps), own] = part.probabilities
        start += len(part.steps)
    flags = [part.flagged for part in answers if part.flagged is not None]
    reasons = [part.reasons for part in answers if part.reasons is not None]
    predictions = Predictions(
        np.concatenate([none, *(part.positions for part in answers)]),
        probabilities,
        np.concatenate([none, *(part.steps for part in answers)]),
        [spelling for _, spelling in column_of],
        np.concatenate(flags) if flags else None,
        list(chain.from_iterable(reasons)) if reasons else None,
    )
    return Output(
        predictions,
        [seen for part in parts for seen in part.answered],
        [learned for part in parts for learned in part.scored],
        [message for part in parts for message in part.drift],
        [refusal for part in parts for refusal in part.refusals],
        [fault for part in parts for fault in part.faults],
    )
