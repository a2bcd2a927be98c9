"""Settings that name a class or a field that has not come, most likely through a typing error."""

from collections.abc import Sequence

from driftchain.service.engine.config import EngineConfig
from driftchain.streams.decode.field_map import matches
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.event import Label
from driftchain.streams.labels import class_key

_CLASSES_SHOWN = 8


def idle_settings(config: EngineConfig, classes: Sequence[Label], features: Sequence[str | None]) -> list[str]:
    """A rare class may simply not have come yet, so `positive` is doubted only once there are two others."""
    warnings = []
    if config.positive is not None and len(classes) > 1 and class_key(config.positive) not in map(class_key, classes):
        listed = ", ".join(excerpt(str(label)) for label in classes[:_CLASSES_SHOWN])
        warnings.append(f"positive is {excerpt(str(config.positive))}, but no label was; the classes are {listed}")
    for pattern in config.entities or ():
        if not any(matches((pattern,), name) for name in ("stream", *features) if name):
            warnings.append(f"entities: {excerpt(pattern)} matches no feature")
    return warnings
