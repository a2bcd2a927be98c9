"""The settings that decide what the engine outputs. A snapshot stores them, so that its journal replays the same."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from driftchain.streams.decode.topics import split_names
from driftchain.streams.event import Label
from driftchain.streams.spans import parse_duration, parse_span

DEFAULT_LABEL_WAIT = "90d"


class EngineConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    step: str | int = Field("1h", description="The length of a step: a duration of event time, or a count of labels.")
    min_step_labels: int = Field(32, ge=1, description="A step stays open until it holds this many labels.")
    max_step_labels: int = Field(2048, ge=1, le=16384, description="A step closes when it holds this many labels.")
    features: Literal["kernel", "linear"] = Field(
        "kernel", description="`linear` leaves out the nonlinear features: faster, and less accurate."
    )
    label_wait: str | None = Field(
        None, description=f"How long an event waits for its label, in event time; {DEFAULT_LABEL_WAIT} if not set."
    )
    unlabelled_as: Label | None = Field(
        None, description="The class of an event whose wait ends without a label. Needs `label_wait`."
    )
    positive: Label | None = Field(
        None, description="The class that ranking figures and flags are about; the rarer of two if not set."
    )
    threshold: float | None = Field(None, ge=0, lt=1, description="Flag an event above this probability of `positive`.")
    flag_rate: float | None = Field(None, gt=0, lt=1, description="Or flag this share of the events, the likeliest.")
    reasons: int = Field(0, ge=0, le=10, description="How many reasons each answer gives.")
    entities: tuple[str, ...] | None = Field(
        None, max_length=8, description="The id fields, if not those found by itself; `[]` for no memory."
    )
    max_waiting: int | None = Field(
        None, ge=1, description="Events that may wait for a label at once; as many as fit the scratch disk if not set."
    )
    max_streams: int = Field(20_000, ge=1, description="Streams with a twin of their own; idle ones retire.")
    max_classes: int = Field(64, ge=2, le=256, description="A label of one class more is rejected.")
    max_columns: int = Field(1024, ge=1, le=8192, description="Columns that the model reads; idle ones retire.")

    _split_names = field_validator("entities", mode="before")(split_names)

    @field_validator("step")
    @classmethod
    def _check_step(cls, step: str | int) -> str | int:
        if not any(parse_span(step)):
            raise ValueError("a step must be longer than 0")
        return step

    @field_validator("label_wait")
    @classmethod
    def _check_label_wait(cls, wait: str | None) -> str | None:
        if wait is not None and parse_duration(wait) <= 0:
            raise ValueError("the wait must be longer than 0")
        return wait

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.unlabelled_as is not None and self.label_wait is None:
            raise ValueError("unlabelled_as needs label_wait: how long a label can take to arrive")
        if self.threshold is not None and self.flag_rate is not None:
            raise ValueError("set threshold or flag_rate, not both")
        if (self.step_labels or 0) > self.max_step_labels:
            raise ValueError(f"a step of {self.step} labels is over max_step_labels ({self.max_step_labels})")
        return self

    @property
    def flags(self) -> bool:
        return self.threshold is not None or self.flag_rate is not None

    @property
    def step_labels(self) -> int | None:
        return parse_span(self.step)[0]

    @property
    def step_seconds(self) -> float | None:
        return parse_span(self.step)[1]

    @property
    def wait_seconds(self) -> float:
        return parse_duration(self.label_wait or DEFAULT_LABEL_WAIT)
