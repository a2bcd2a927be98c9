"""What the ensemble asks of each of its members. docs/contributing.md shows how to add one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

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
    # An answer by itself, or 0 for none. The blend weighs how far it lies from the others' answer under their priors.
    is_whole: bool = False
    rare_prior: float = 0.0  # such an input's weight once a class has proved rare
    # It can turn round all at once, as when it is fitted anew. A weight below 0 would then reverse its new answers.
    is_regrown: bool = False
    # It tells of something that no whole answer has seen, so none of those takes its place.
    is_extra: bool = False


class Refit(NamedTuple):
    """A new feature map, and the newest labelled samples as it describes them, oldest first."""

    feature_map: FeatureMap
    features: Features
    streams: Ints
    labels: Ints
    classes: int
    cells: Floats  # as they were sent
    traits: Singles
    weights: Floats  # how many labels each sample stands for
    is_rare: bool  # one class is nearly all
    entity_traits: Ints  # whether the map has them or not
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
    takes_every_label: ClassVar[bool] = False  # even those that thinning leaves out. It gets no features or margins
    needs_common_classes: ClassVar[bool] = False  # it adds too little to the forest to be asked about a rare one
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

    @property
    def has_whole_answer(self) -> bool:
        """Whether it now gives an input that `is_whole`."""
        return False

    @property
    def columns(self) -> Ints:
        """Those that it reads for itself, beside the feature map's. They are numbered as in `Scaling`."""
        return np.zeros(0, np.int64)

    def useless_columns(self) -> Ints:
        """Those of them that have had a fair trial and do not help."""
        return self.columns

    def close_step(self) -> None:  # noqa: B027
        """While it has a whole answer: a chance for work that is done on many labels at once."""

    def retire_columns(self, numbers: Ints) -> None:  # noqa: B027
        """These columns, numbered as in `Scaling`, will go to other fields. A rebuild follows if the map has one."""

    def make_room(self, streams: int) -> None:  # noqa: B027
        """Slots below this number may come from now on."""

    def retire_streams(self, slots: Ints) -> None:  # noqa: B027
        """These slots will go to other streams, which must inherit nothing."""
