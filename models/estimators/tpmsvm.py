"""TPMSVM and its incremental form as scikit-learn classifiers. plane.py states the problem."""

import math
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import unique_labels

from driftchain.models.arrays import Floats, Ints
from driftchain.models.estimators.estimator import KernelClassifier, Labels
from driftchain.models.estimators.kernel_planes import KernelPlanes, Settings


class TPMSVM(KernelClassifier):
    """The twin parametric-margin SVM: each class has a plane, and a sample goes to the class that it lies deepest in.

    `nu` is the paper's ν/c, the largest share of a class that may lie on the wrong side of its plane.
    docs/reference/library.md lists the parameters and attributes.

    >>> model = TPMSVM(kernel="linear").fit([[0.0], [1.0], [3.0], [4.0]], ["low", "low", "high", "high"])
    >>> model.predict([[1.9], [2.1]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 0.1,
        tol: float = 1e-6,
        max_iter: int = 100,
    ) -> None:
        self.kernel, self.gamma, self.degree, self.coef0 = kernel, gamma, degree, coef0
        self.nu, self.tol, self.max_iter = nu, tol, max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self._learn(X, y, None, first=True)

    def decision_function(self, X: ArrayLike) -> Floats:
        """g₊ − g₋ for two classes, and each class's signed distance g for more."""
        rows = self._rows_to_predict(X)
        distances = self._planes.distances(rows)
        return distances if len(self.classes_) > 2 else distances[:, 1] - distances[:, 0]

    def predict(self, X: ArrayLike) -> Labels:
        return self._classes_of(self.decision_function(X))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._require("nu", 0, 1, above=True)

    def _settings(self) -> Settings:
        return Settings(float(self.nu), float(self.tol), int(self.max_iter))

    def _learn(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None, first: bool) -> Self:
        samples, labels = self._training_data(X, y, first)
        known = unique_labels(labels, *([] if classes is None else [classes]), *([] if first else [self.classes_]))
        if first:
            # Moving every sample alike moves both planes with them, unless the kernel is polynomial.
            self._fit_kernel(samples, centred=self.kernel != "poly")
        rows = self._lifted(samples)
        if first:
            self._planes = KernelPlanes(self.kernel_, rows.shape[1], len(known))
        elif len(known) > len(self.classes_):
            self._planes.renumber(np.searchsorted(known, self.classes_), len(known))
        self.classes_, planes = known, self._planes
        planes.add(rows, np.searchsorted(known, labels), self._settings())

        self.support_: Ints = np.flatnonzero(planes.weights)
        self.n_iter_ = planes.rounds
        self.gap_ = float(planes.gaps.max())
        self._warn_unless_converged(self.gap_)
        if not planes.coefficients.any():
            message = f"the classes overlap too much for nu={self.nu:g}, so every plane abstains; raise nu or gamma"
            warnings.warn(message, stacklevel=3)
        return self


class IncrementalTPMSVM(TPMSVM):
    """TPMSVM that learns batch by batch, and solves on the samples near its planes alone.

    Old samples stay in the problem if they lie within `keep_within` (the paper's d) of their plane, and new ones enter
    within `admit_within` (ε). `kkt="strict"` keeps every old one and admits only those on the wrong side.

    >>> model = IncrementalTPMSVM(kernel="linear").partial_fit([[0.0], [4.0]], [0, 1])
    >>> model.partial_fit([[-5.0], [3.0]], [0, 0]).kept_.tolist()
    [0, 1, 3]
    """

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 0.1,
        kkt: str = "generalized",
        keep_within: float | None = None,
        admit_within: float | None = None,
        tol: float = 1e-6,
        max_iter: int = 100,
    ) -> None:
        super().__init__(kernel=kernel, gamma=gamma, degree=degree, coef0=coef0, nu=nu, tol=tol, max_iter=max_iter)
        self.kkt, self.keep_within, self.admit_within = kkt, keep_within, admit_within

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """The first batch needs two classes, and fixes the kernel. Later ones may bring new classes unannounced."""
        return self._learn(X, y, classes, first=not self.__sklearn_is_fitted__())

    @property
    def kept_(self) -> Ints:
        """The samples in the problem, numbered in order of arrival."""
        return np.flatnonzero(self._planes.in_problem)

    @property
    def n_admitted_(self) -> int:
        """How many samples the last batch brought into the problem."""
        return self._planes.admitted

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.kkt not in ("generalized", "strict"):
            raise ValueError(f"kkt must be 'generalized' or 'strict', not {self.kkt!r}")
        for name in "keep_within", "admit_within":
            if getattr(self, name) is not None and self.kkt == "strict":
                raise ValueError(f"{name} has no meaning with kkt='strict'")
            if getattr(self, name) not in (None, math.inf):
                self._require(name, 0)

    def _settings(self) -> Settings:
        keep_within, admit_within = (math.inf, 0.0) if self.kkt == "strict" else (self.keep_within, self.admit_within)
        return super()._settings()._replace(keep_within=keep_within, admit_within=admit_within, keeps_grams=True)
