"""What the ensemble asks of each of its members. docs/contributing.md shows how to add one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from driftchain.models.arrays import Floats, Ints, Singles, State
from driftchain.models.features.feature_map import FeatureMap, Features
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import Turn


class Input(NamedTuple):
    """A number that a member gives the blend for each output of a prediction, in about half log odds."""

    name: str  # stored states know it by this
    prior: float = 0.0  # its weight before any label
    # Of two classes, most inputs give the second +x and the first −x. A vote gives their difference.
    is_vote: bool = False


class Refit(NamedTuple):
    """A new feature map, and the newest labelled samples as it describes them, oldest first."""

    feature_map: FeatureMap
    features: Features
    streams: Ints
    labels: Ints
    classes: int
    fitted: Ints  # the samples that the map was fitted to
    worth: float  # of a label, beside an independent one

    # Regressions between the compact features: new ≈ [old, 1] @ forward, and old ≈ [new, 1] @ backward.
    forward: Floats
    backward: Floats
    novelty: Singles  # the share of each new one's variance that the old ones do not explain


class Member(ABC):
    """A learner whose outputs the blend weighs. They may not depend on how its items were cut into turns."""

    name: ClassVar[str]  # stored states and log lines know it by this
    inputs: ClassVar[tuple[Input, ...]]
    is_nonlinear: ClassVar[bool] = False  # `features = "linear"` leaves it out
    needs_history: ClassVar[bool] = False  # once reset, it needs a rebuild to be of use again
    # It rests while it saves less than this share of the log loss. The costlier its predictions, the more to ask.
    least_use: ClassVar[float] = 0.0

    unconverged = 0  # solves that stopped short of their tolerance, until the ensemble collects the count

    @abstractmethod
    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        """One that has learned nothing."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, saved: Any) -> None:
        """Take up what `state` gave, on the same feature map and classes. The arrays are the member's to keep."""

    @abstractmethod
    def run(self, turn: Turn, column: int) -> None:
        """Learn each label, and write each prediction to `turn.inputs` from this column on. That changes no state."""

    @abstractmethod
    def change_classes(self, change: ClassChange) -> None: ...

    def rebuild(self, refit: Refit) -> None:  # noqa: B027
        """Go over to new features. This is done to a shallow copy, which is dropped if any member fails."""

    def make_room(self, streams: int) -> None:  # noqa: B027
        """Slots below this number may come from now on."""

    def retire_streams(self, slots: Ints) -> None:  # noqa: B027
        """These slots will go to other streams, which must inherit nothing."""
