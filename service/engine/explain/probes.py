"""Finds what moved an answer by asking again, with one cause at a time made typical.

A *probe* is such a copy of an event. It is answered right after the event, by the same members in the same state.
"""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.online.ensemble import Ensemble
from driftchain.models.online.served import Served
from driftchain.service.engine.explain.causes import Causes

MOST_PROBES = 24  # for one event
PART_ITEMS = 256  # so that the copies of a wide table stay small
_LEAST_PROBABILITY = 1e-12


class Effects(NamedTuple):
    """A row for each probe."""

    events: Ints  # counting the predictions among the items
    causes: Ints
    log_odds: Floats  # by the ensemble's classes: the event's less the probe's


def foremost(unusual: Mask, priorities: Floats) -> Mask:
    """For each event, no more of its unusual causes than may be probed."""
    if unusual.shape[1] > MOST_PROBES:
        order = np.argsort(-priorities, kind="stable")
        unusual[:, order] &= unusual[:, order].cumsum(axis=1) <= MOST_PROBES
    return unusual


def run_with_probes(
    ensemble: Ensemble, causes: Causes, priorities: Floats, served: Served, rows: Ints, labels: Ints, learns: bool
) -> tuple[Ints, Effects]:
    """As `Ensemble.run`, or as its `predict` for items that are not to change it."""
    samples, effects, answered = [], [], 0
    for start in range(0, len(rows) or 1, PART_ITEMS):
        used, own = np.unique(rows[start : start + PART_ITEMS], return_inverse=True)
        predictions = ((own_labels := labels[start : start + PART_ITEMS]) < 0).nonzero()[0]
        events, probed = foremost(causes.unusual(served, used[own[predictions]]), priorities).nonzero()
        originals = own[predictions[events]]
        part = served.only(np.append(used, used[originals]))
        part.stamps[len(used) :] = 0
        causes.make_typical(part, len(used), probed)
        if learns:
            order = np.append(np.arange(len(own)), predictions[events]).argsort(kind="stable")
            items = np.append(own, len(used) + np.arange(len(events)))[order]
            taught = np.append(own_labels, np.full(len(events), -1))[order]
            samples.append(start + order[ensemble.run(part, items, part.streams[items], taught)])
        else:
            ensemble.predict(part)
        served.take_answers(used, part)
        shares = part.probabilities[:, : ensemble.classes].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        log_odds = np.log(shares / (1 - shares))
        effects.append(Effects(answered + events, probed, log_odds[originals] - log_odds[len(used) :]))
        answered += len(predictions)
    return np.concatenate(samples or [rows[:0]]), Effects(*map(np.concatenate, zip(*effects, strict=True)))
