"""Numerics only: arrays in, arrays out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from driftchain.models.estimators.svccvm import SVCCVM
    from driftchain.models.estimators.tpmsvm import TPMSVM, IncrementalTPMSVM

__all__ = ["SVCCVM", "TPMSVM", "IncrementalTPMSVM"]


def __getattr__(name: str) -> Any:
    # The estimators need scikit-learn, which the service does without.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.estimators.{name.removeprefix('Incremental').lower()}"), name)
