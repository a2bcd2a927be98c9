"""SVC-CVM as a scikit-learn classifier."""

import math
import warnings
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.models.estimators.chain_kernel import ChainKernel, Points
from driftchain.models.estimators.enclosing_ball import Ball, allowed_slack, certify, enclose
from driftchain.models.estimators.estimator import KernelClassifier, Labels
from driftchain.models.estimators.explicit_chain import (
    ExplicitFeatures,
    ExplicitModel,
    ExplicitProblem,
    choose_landmarks,
    guess_core_set,
)
from driftchain.models.estimators.sub_datasets import SubDatasets
from driftchain.models.solvers.core_set import core_set_loop

# A linear kernel on up to this many columns is solved on the columns themselves, which is as exact and linear in n.
WIDEST_EXPLICIT = 512
MAX_LINK_BYTES = 4 * 10**9  # the block solve holds a square matrix for each step


class _KernelModel(NamedTuple):
    chain: ChainKernel
    core: Points
    duals: Floats  # core vectors by problems

    def margins(self, points: Points) -> Floats:
        return self.chain.apply(points, self.core, self.duals)


class SVCCVM(KernelClassifier):
    """Support vector classifiers for related streams that drift, coupled in a chain and solved by core sets.

    With z = (φ(x), 1), a sample of step t and stream k has the margin f = (w_t + v_tk)·z, and

        min  1/(2T) Σ |w_t|² + λ/(2T) Σ |w_t − w_(t−1)|² + γ/2 Σ |v_tk|² − ρ + C/2 Σ ξ_i²,   y_i f(x_i) ≥ ρ − ξ_i

    where λ is `smoothness` and γ is `relatedness`. More than two classes are solved one against the rest.
    docs/reference/library.md lists the parameters and attributes.

    >>> X, y = [[-1.0], [1.0], [-1.0], [1.0]], ["no", "yes", "yes", "no"]
    >>> model = SVCCVM(smoothness=0.1).fit(X, y, step=[0, 0, 1, 1])
    >>> model.predict([[1.0], [1.0]], step=[0, 1]).tolist()
    ['yes', 'no']
    """

    # With metadata routing on, pipelines and searches pass these without being asked to.
    _PLACE: ClassVar = {"step": True, "stream": True}
    __metadata_request__fit = __metadata_request__score = _PLACE
    __metadata_request__predict = __metadata_request__decision_function = _PLACE

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        C: float = 1.0,
        smoothness: float = 10.0,
        relatedness: float = 10.0,
        landmarks: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        cache_size: float = 256,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel, self.gamma, self.degree, self.coef0 = kernel, gamma, degree, coef0
        self.C, self.smoothness, self.relatedness = C, smoothness, relatedness
        self.landmarks, self.tol, self.max_iter, self.cache_size = landmarks, tol, max_iter, cache_size
        self.warm_start, self.random_state = warm_start, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, step: ArrayLike | None = None, stream: ArrayLike | None = None) -> Self:
        """`step` holds whole numbers and `stream` any names: one for each row, or one for all."""
        samples, labels = self._training_data(X, y)
        self._sub_datasets = SubDatasets(step, stream, len(labels))
        self._fit_kernel(samples, centred=self.kernel == "rbf")
        points = Points(
            self._lifted(samples), *self._sub_datasets.locate(0 if step is None else step, stream, len(labels))
        )
        order = np.argsort(points.sub_datasets, kind="stable")
        points = points.take(order)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        positives = range(len(self.classes_)) if len(self.classes_) > 2 else [1]
        signs = [np.where(classes[order] == positive, 1.0, -1.0) for positive in positives]
        starts = [np.isin(order, core) for core in self._last_core_sets(len(signs))]

        chain = ChainKernel(self.kernel_, self._sub_datasets.steps, self.smoothness, self.relatedness)
        try:
            if features := self._explicit_features(samples):
                balls = self._solve_explicit(chain, features, points, signs, starts)
            else:
                balls = self._solve_exact(chain, points, signs, starts)
        except np.linalg.LinAlgError:
            raise ValueError("rounding swamps this problem; scale the features, or make C less extreme") from None

        duals = np.array([ball.duals for ball in balls])[:, np.argsort(order)]
        self.core_set_: Ints = np.flatnonzero(duals.any(axis=0))
        self.dual_coef_: Floats = duals[:, self.core_set_]
        self.rho_ = np.array([ball.rho for ball in balls]) if len(balls) > 1 else float(balls[0].rho)
        self.n_iter_ = max(ball.rounds for ball in balls)
        self.gap_ = float(np.max([ball.gap for ball in balls]))
        self._warn_unless_converged(self.gap_)
        return self

    def decision_function(self, X: ArrayLike, step: ArrayLike | None = None, stream: ArrayLike | None = None) -> Floats:
        """f/ρ. With no step, or a later one, the newest link answers; a stream with no samples there has no offset."""
        rows = self._rows_to_predict(X)
        margins = self._model.margins(Points(rows, *self._sub_datasets.locate(step, stream, len(rows))))
        return margins if len(self.classes_) > 2 else margins[:, 0]

    def predict(self, X: ArrayLike, step: ArrayLike | None = None, stream: ArrayLike | None = None) -> Labels:
        return self._classes_of(self.decision_function(X, step, stream))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        step: ArrayLike | None = None,
        stream: ArrayLike | None = None,
    ) -> float:
        """Accuracy."""
        predictions = self.predict(X, step, stream)
        if step is None and self._sub_datasets.steps > 1:
            advice = "in a search, call sklearn.set_config(enable_metadata_routing=True)"
            warnings.warn(f"score was given no step, so the newest link judges every row; {advice}", stacklevel=2)
        return float(accuracy_score(y, predictions, sample_weight=sample_weight))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in "C", "relatedness", "cache_size":
            self._require(name, 0, above=True)
        self._require("smoothness", 0)
        if self.landmarks is not None:
            self._require("landmarks", 1, whole=True)

    def _last_core_sets(self, problems: int) -> list[Ints]:
        if self.warm_start and hasattr(self, "dual_coef_") and len(self.dual_coef_) == problems:
            return [self.core_set_[duals != 0] for duals in self.dual_coef_]
        return [np.zeros(0, np.int64)] * problems

    def _solve_exact(self, chain: ChainKernel, points: Points, signs: list[Floats], starts: list[Mask]) -> list[Ball]:
        limits = self.tol, self.max_iter, self.cache_size * 2**20, check_random_state(self.random_state)
        balls = [
            enclose(chain, points, targets, self.C, np.flatnonzero(start), *limits)
            for targets, start in zip(signs, starts, strict=True)
        ]
        duals = np.column_stack([ball.duals for ball in balls])
        core = np.flatnonzero(duals.any(axis=1))
        self._model: _KernelModel | ExplicitModel = _KernelModel(chain, points.take(core), duals[core])
        return balls

    def _explicit_features(self, samples: Floats) -> ExplicitFeatures | None:
        (count, width), steps = samples.shape, self._sub_datasets.steps
        widest = math.isqrt(MAX_LINK_BYTES // (8 * steps)) - 1
        if self.kernel == "linear" and width <= min(self.landmarks or WIDEST_EXPLICIT, count, widest):
            return ExplicitFeatures(self.kernel_, width)
        if self.landmarks is None:
            return None
        if min(self.landmarks, count) > widest:
            raise ValueError(f"with {steps:,} steps, no more than {widest:,} landmarks fit the limit of 4 GB")
        landmarks = choose_landmarks(samples, self.landmarks, check_random_state(self.random_state))
        return ExplicitFeatures(self.kernel_, width, self.kernel_.lift(landmarks))

    def _solve_explicit(
        self, chain: ChainKernel, features: ExplicitFeatures, points: Points, signs: list[Floats], starts: list[Mask]
    ) -> list[Ball]:
        room = self.cache_size * 2**20
        problem = ExplicitProblem(chain, features, points, self.C, room)
        limits = allowed_slack(chain, points, self.C, self.tol), self.max_iter
        balls, links, offsets = [], [], []
        for targets, start in zip(signs, starts, strict=True):
            solver, guess = problem.solver(targets), start if start.any() else None
            if guess is None and 8 * points.size * features.size > room:
                guess = guess_core_set(chain, features, points, targets, self.C, room)
            duals, margins, *_ = core_set_loop(solver, targets, np.zeros(points.size), self.C, guess, *limits)
            ball = certify(targets, duals * (targets * duals > 0), margins, self.C, solver.rounds)
            # A solve that was cut short has duals of the wrong sign, and these margins still lean on them.
            balls.append(ball._replace(gap=max(ball.gap, -(targets * duals).min() / self.C)))
            links.append(solver.links)
            offsets.append(np.concatenate(solver.offsets))
        self._model = ExplicitModel(features, np.stack(links, axis=2), np.stack(offsets, axis=2))
        return balls
