"""Joins the models to the streams."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driftchain.service.classifier import DriftChainClassifier

__all__ = ["DriftChainClassifier"]


def __getattr__(name: str) -> "type[DriftChainClassifier]":
    # Importing River takes longer than most commands do.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from driftchain.service.classifier import DriftChainClassifier

    return DriftChainClassifier
