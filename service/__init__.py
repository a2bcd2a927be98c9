"""Joins the models to the streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from driftchain.service.classifier import DriftChainClassifier
    from driftchain.service.notebook.run import backtest
    from driftchain.service.notebook.trained import load

__all__ = ["DriftChainClassifier", "backtest", "load"]
_MODULES = {"DriftChainClassifier": "classifier", "backtest": "notebook.run", "load": "notebook.trained"}


def __getattr__(name: str) -> Any:
    # Importing River or Arrow takes longer than most commands do.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
