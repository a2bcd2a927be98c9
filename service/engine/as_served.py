"""Sets labels beside what was served for their events, for the monitor to score."""

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.online.members.slow_chain import SLOW_MARGIN
from driftchain.models.online.turn import by_class
from driftchain.service.engine.decisions import Decisions
from driftchain.service.engine.model import Model
from driftchain.service.engine.observations import Scored
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.streams.event import LEAST_ANSWER

# Stands for the slow margin of a class that the ensemble does not model.
NO_MARGIN = -1.0


def as_served(
    rows: Ints, labels: Ints, replaced: Ints, times: Floats, served: ServedRows, model: Model, decisions: Decisions
) -> Scored:
    (majority, repeat_last), probabilities = served.baselines.take(rows, 0).T.copy(), served.probabilities.take(rows, 0)
    probabilities[np.einsum("ec->e", probabilities) < LEAST_ANSWER] = 0
    return Scored(
        streams=served.streams[rows],
        times=times,
        labels=labels,
        replaced=replaced,
        probabilities=probabilities,
        margins=_slow_margins(rows, served, model),
        majority=majority,
        repeat_last=repeat_last,
        shares=served.shares.take(rows, 0),
        compared=served.compared[rows],
        flagged=served.flagged[rows] if decisions.flags else None,
        positive=decisions.positive(model.modelled),
    )


def _slow_margins(rows: Ints, served: ServedRows, model: Model) -> Floats:
    """By class."""
    slow_input = model.ensemble.input_names.index(SLOW_MARGIN.name)
    margins = by_class(served.inputs[rows, :, slow_input], model.ensemble.classes)
    if model.classes.are_in_order:
        return margins
    spread = np.full((len(rows), 1 + max(model.modelled, default=0)), NO_MARGIN)
    spread[:, model.modelled] = margins
    return spread
