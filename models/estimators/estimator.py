"""What the scikit-learn estimators share: checks of their input, their kernel, and the step from margins to classes."""

import math
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from driftchain.models.arrays import Floats
from driftchain.models.estimators.kernels import KERNELS, Kernel

Labels = NDArray[Any]
LARGEST_KERNEL_VALUE = 1e100


class KernelClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    kernel: str
    gamma: float | str
    degree: int
    coef0: float
    tol: float
    max_iter: int
    classes_: Labels
    kernel_: Kernel

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "gap_")

    def _require(
        self, name: str, low: float, high: float = math.inf, *, above: bool = False, whole: bool = False
    ) -> None:
        value = getattr(self, name)
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and low <= value <= high and not (above and value == low)):
            interval = f"{'(' if above else '['}{low:g}, {high:g}{']' if high < math.inf else ')'}"
            raise ValueError(f"{name} must be a {'whole ' * whole}number in {interval}, not {value!r}")

    def _check_parameters(self) -> None:
        if self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(map(repr, KERNELS))}, not {self.kernel!r}")
        if self.gamma != "scale":
            self._require("gamma", 0, above=True)
        self._require("degree", 1, whole=True)
        self._require("coef0", 0)  # below 0 the polynomial is no kernel
        self._require("tol", 0, above=True)
        self._require("max_iter", 1, whole=True)

    def _training_data(self, X: ArrayLike, y: ArrayLike, first: bool = True) -> tuple[Floats, Labels]:
        self._check_parameters()
        if first:
            self.__dict__.pop("gap_", None)  # a fit that fails must not leave half of two models
        samples, labels = validate_data(self, X, y, dtype=np.float64, reset=first)
        if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("y mixes text with numbers or missing values")
        check_classification_targets(labels)
        if first and (labels == labels[0]).all():
            raise ValueError(f"y holds only one class ({labels[0]}), and a classifier needs at least two")
        return samples, labels

    def _fit_kernel(self, samples: Floats, centred: bool) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            # Unlike scikit-learn's, this "scale" ignores how far apart the columns' means lie.
            spread = samples.var(axis=0).sum() if centred else np.square(samples).mean(axis=0).sum()
            centre = samples.mean(axis=0) if centred else np.zeros(samples.shape[1])
        gamma = (1 / spread if 1e-300 < spread < math.inf else 1.0) if self.gamma == "scale" else float(self.gamma)
        self.kernel_ = Kernel(self.kernel, gamma, int(self.degree), float(self.coef0), centre)

    def _lifted(self, samples: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.kernel_.lift(samples)
            largest = np.max([self.kernel_.diagonal(rows).max(), rows.max(), -rows.min()])
        if not largest < LARGEST_KERNEL_VALUE:
            raise ValueError("X holds values so large that the kernel overflows; scale the features")
        return rows

    def _rows_to_predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self._lifted(validate_data(self, X, dtype=np.float64, reset=False))

    def _classes_of(self, decisions: Floats) -> Labels:
        chosen: Labels = self.classes_[decisions.argmax(axis=1) if decisions.ndim > 1 else (decisions > 0).astype(int)]
        return chosen

    def _warn_unless_converged(self, gap: float) -> None:
        if not gap <= self.tol:
            advice = "scale the features, or raise max_iter or tol"
            message = f"{type(self).__name__} did not converge: the gap is {gap:.2g} and tol is {self.tol:g}; {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
