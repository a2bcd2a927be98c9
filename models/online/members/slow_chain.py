"""The service's SVC-CVM: one chain for each output, on the feature map's basis, retrained when a step closes."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import signs_for
from driftchain.models.solvers.block_solve import stream_bounds
from driftchain.models.solvers.chain import Chain, Step

PENALTY = 1.0
RELATEDNESS = 2000.0
# q for each label in a link, so that the chain's memory does not depend on the length of a step.
NOISE_PER_LABEL = 1e-7
# On y f. Solving more exactly takes more rounds and predicts no better.
TOLERANCE = 0.2
RERUN_LINK_ROWS = 2048


class SlowChain:
    def __init__(self, basis: Singles, links: list[tuple[Floats, Floats]]) -> None:
        self._basis, self._unconverged = basis, 0
        self._start_from(links)

    @classmethod
    def fresh(cls, basis: Singles, outputs: int) -> "SlowChain":
        return cls(basis, [(np.zeros(basis.shape[1]), np.eye(basis.shape[1])) for _ in range(outputs)])

    @property
    def links(self) -> list[tuple[Floats, Floats]]:
        return [(chain.mean, chain.covariance) for chain in self._chains]

    def take_unconverged(self) -> int:
        """How many solves have stopped short of their tolerance since this was last asked."""
        count, self._unconverged = self._unconverged, 0
        return count

    def change_classes(self, change: ClassChange) -> None:
        means, covariances = (np.array(parts) for parts in zip(*self.links, strict=True))
        covariances = change.spreads(covariances, 0, np.eye(means.shape[1]))
        self._start_from(list(zip(change.means(means, 0), covariances, strict=True)))

    def add_link(self, wide: Singles, streams: Ints, labels: Ints, worth: float, first_output: int = 0) -> int:
        """Train on one more link's samples, each of this `worth`. Returns the size of the largest core set."""
        order = np.argsort(streams, kind="stable")
        features, bounds = (wide @ self._basis)[order].astype(np.float64), stream_bounds(streams[order])
        signs, core_set_size = signs_for(labels[order], len(self._chains)), 0
        for output, chain in enumerate(self._chains[first_output:], first_output):
            step = Step(features, signs[:, output].copy(), bounds)
            retrained = chain.add_step(step, NOISE_PER_LABEL * len(labels), PENALTY * worth)
            core_set_size = max(core_set_size, retrained.core_set_size)
            self._unconverged += not retrained.converged
        self._spell_out()
        return core_set_size

    def rerun(self, wide: Singles, labels: Ints, worth: float, first_output: int = 0) -> None:
        """Train on a history, in long links of one sub-dataset each, which cost far less than its own steps."""
        for start in range(0, len(labels), RERUN_LINK_ROWS):
            link = slice(start, start + RERUN_LINK_ROWS)
            self.add_link(wide[link], np.zeros_like(labels[link]), labels[link], worth, first_output)

    def _start_from(self, links: list[tuple[Floats, Floats]]) -> None:
        self._chains = [Chain(*link, RELATEDNESS, tol=TOLERANCE) for link in links]
        self._spell_out()

    def _spell_out(self) -> None:
        """The links as weights on the wide features, so that serving needs no projection."""
        means = np.array([chain.mean for chain in self._chains], np.float32).reshape(-1, self._basis.shape[1])
        self.weights: Singles = means @ self._basis.T
