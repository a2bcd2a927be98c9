"""The service's SVC-CVM: one chain for each output, on the feature map's basis, retrained when a step closes."""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.turn import Turn, outputs_for, sign_for
from driftchain.models.solvers.block_solve import stream_bounds
from driftchain.models.solvers.chain import Link, Step, drifted, solve_link

PENALTY = 2.0
RELATEDNESS = 2000.0
# q for each label, so that the chain's memory does not depend on the length of a step.
NOISE_PER_LABEL = 1e-7
# Adding the noise costs as much as a small link does. So it is saved up over this many labels.
LABELS_PER_DRIFT = 2048
# On y f. Solving more exactly takes more rounds and predicts no better. One class against many has finer margins.
TOLERANCE, TOLERANCE_OF_MANY = 0.5, 0.2
RERUN_LINK_ROWS = 2048
LARGEST_MARGIN = 0.96  # that is turned into log odds
SLOW_MARGIN = Input("slow margin", 0.5)


class Saved(TypedDict):
    means: Singles  # outputs by features
    precisions: Singles
    penalty: float  # that the links were folded under, which holds until the next rebuild
    undrifted: int  # labels whose noise has yet to be added


class SlowChain(Member):
    name = "slow chain"
    inputs = (SLOW_MARGIN, Input("slow log odds", 0.1))
    needs_history = True

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._start(feature_map.basis, outputs_for(classes))

    def state(self) -> Saved:
        means, precisions = map(np.array, zip(*self._links, strict=True))
        return {"means": means, "precisions": precisions, "penalty": self._penalty, "undrifted": self._undrifted}

    def restore(self, saved: Saved) -> None:
        self._penalty, self._undrifted = saved["penalty"], saved["undrifted"]
        self._take_links(list(map(Link, saved["means"], saved["precisions"], strict=True)))

    def run(self, turn: Turn, column: int) -> None:
        _run(turn.rows, turn.places, turn.labels, turn.features.wide, self.weights, turn.margins, turn.inputs, column)

    def change_classes(self, change: ClassChange) -> None:
        saved = self.state()
        precisions = change.spreads(saved["precisions"], 0, np.eye(self._basis.shape[1]))
        self._take_links(list(map(Link, change.means(saved["means"], 0), precisions, strict=True)))

    def rebuild(self, refit: Refit) -> None:
        self._start(refit.feature_map.basis, outputs_for(refit.classes))
        self.rerun(refit.features.wide, refit.labels, refit.worth)

    def add_link(self, wide: Singles, streams: Ints, labels: Ints, worth: float) -> int:
        """Train on one more link's samples, each of this `worth`. Returns the size of the largest core set."""
        order = streams.argsort(kind="stable")
        return self._train(wide.take(order, 0), labels[order], stream_bounds(streams[order]), worth)

    def rerun(self, wide: Singles, labels: Ints, worth: float, first_output: int = 0) -> None:
        """Train on a history, in long links of one sub-dataset each, which cost far less than its own steps."""
        for start in range(0, len(labels), RERUN_LINK_ROWS):
            link = slice(start, start + RERUN_LINK_ROWS)
            self._train(wide[link], labels[link], np.array([0, len(labels[link])]), worth, first_output)

    def _train(self, wide: Singles, labels: Ints, bounds: Ints, worth: float, first_output: int = 0) -> int:
        features = wide[:, self._kept :] @ self._basis[self._kept :, self._kept :]
        if self._kept:
            features = np.concatenate((wide[:, : self._kept], features), axis=1)
        # A link with one sub-dataset has no use for an offset: it differs from the last link by the noise already.
        relatedness = RELATEDNESS if len(bounds) > 2 else math.inf
        links, core_set_size = list(self._links), 0
        tolerance = TOLERANCE if len(links) == 1 else TOLERANCE_OF_MANY
        self._undrifted += len(labels)
        noise = NOISE_PER_LABEL * self._undrifted if self._undrifted >= LABELS_PER_DRIFT else 0.0
        self._undrifted *= not noise
        for output in range(first_output, len(links)):
            prior = drifted(links[output], noise) if noise else links[output]
            step = Step(features, sign_for(labels, output, len(links)), bounds)
            links[output], size, converged = solve_link(prior, step, self._penalty * worth, relatedness, tolerance)
            core_set_size = max(core_set_size, size)
            self.unconverged += not converged
        self._take_links(links)
        if not math.isfinite(self.weights.sum()):
            raise FloatingPointError("the slow chain's weights are not finite")
        return core_set_size

    def _start(self, basis: Singles, outputs: int) -> None:
        self._basis, size = basis, basis.shape[1]
        self._penalty, self._undrifted = PENALTY, 0
        # A basis that drops nothing leaves the first features as they are.
        differs = (basis != np.eye(*basis.shape, dtype=np.float32)).any(axis=1)
        self._kept = (
            int(differs.argmax())
            if size == len(basis) and not basis[differs.argmax() :, : differs.argmax()].any()
            else 0
        )
        self._take_links([Link(np.zeros(size, np.float32), np.eye(size, dtype=np.float32))] * outputs)

    def _take_links(self, links: list[Link]) -> None:
        self._links = links
        # The links as weights on the wide features, so that serving needs no projection.
        self.weights: Singles = np.array([link.mean for link in links]) @ self._basis.T


@compiled
def _run(
    rows: Ints,
    places: Ints,
    labels: Ints,
    wide: Singles,
    weights: Singles,
    margins: Singles,
    inputs: Singles,
    column: int,
) -> None:
    """Not by BLAS, which rounds a row differently in batches of different sizes."""
    for item in range(len(rows)):
        place = places[item]
        for c in range(len(weights)):
            margin = np.float32(0)
            for k in range(wide.shape[1]):
                margin += wide[place, k] * weights[c, k]
            # The other members build on this margin, and must not be spoiled with it.
            margins[item, c] = margin if abs(margin) < math.inf else np.float32(0)
            if labels[item] < 0:
                inputs[rows[item], c, column] = margin
                # The squared hinge estimates 2p − 1.
                sure = min(max(np.float64(margin), -LARGEST_MARGIN), LARGEST_MARGIN)
                inputs[rows[item], c, column + 1] = math.log((1 + sure) / (1 - sure)) / 2
