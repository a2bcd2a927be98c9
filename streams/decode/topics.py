"""How one topic's records, or one file's rows, are read."""

from typing import Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from driftchain.streams.decode.times import check_time_format
from driftchain.streams.event import Label

KEY: Final = "$key"
COMPARED: Final = "$compare"  # the name that the cell of `compare` has in a batch
ROLES: Final = ("id", "stream", "time", "label")
ANSWER_FIELDS: Final = frozenset(("id", "stream", "time", "prediction", "probabilities", "step", "flagged", "reasons"))


def fold_choice(choice: object) -> object:
    return choice.strip().lower() if isinstance(choice, str) else choice


def split_names(names: object) -> object:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


class TopicConfig(BaseModel):
    """In the field map, None stands for the usual name, which may be absent, and "" for no field at all."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    role: Literal["events", "labels", "both"] = Field("both", description="What the topic carries.")
    id: str | None = Field(None, description="The field that holds the id: a dotted path, `$key` or `$key.<path>`.")
    stream: str | None = Field(None, description="The field that names the stream; it may be `$key` too.")
    time: str | None = Field(None, description="The field that holds the event time.")
    label: str | None = Field(None, description="The field that holds the label.")
    features: str | None = Field(None, description="The object that holds the features.")
    use: tuple[str, ...] | None = Field(None, description="The only features to read. `*` matches any text.")
    ignore: tuple[str, ...] = Field(
        (), description="Fields to drop. They are copied nowhere, unless `keep` names them."
    )
    categories: tuple[str, ...] = Field((), description="Numeric features that are codes, not amounts.")
    compare: str | None = Field(
        None, description="The field with another model's probability of `positive`. It is scored, and is no feature."
    )
    keep: tuple[str, ...] = Field((), description="Fields to copy to the answer.")
    no_label: tuple[Label, ...] | None = Field(
        None, description="The values that mean no label, in place of `NA` and the like and a column's default."
    )
    constant_label: Label | None = Field(None, description="The label of every record on the topic.")
    stream_name: str | None = Field(
        None, min_length=1, description="The stream of records that name none; their labels join on that stream only."
    )
    time_format: str | None = Field(
        None, description="`day-first`, `month-first`, `s`, `ms`, `us`, `ns`, `excel` or a `strptime` pattern."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark in text such as `1,234`, which reads either way."
    )

    _fold_choices = field_validator("role", mode="before")(fold_choice)

    _split_names = field_validator("use", "ignore", "categories", "keep", mode="before")(split_names)

    @field_validator("no_label", mode="before")
    @classmethod
    def _list_labels(cls, labels: object) -> object:
        return [labels] if isinstance(labels, int | float) else split_names(labels)

    @field_validator("keep")
    @classmethod
    def _check_keep(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if taken := ANSWER_FIELDS.intersection(names):
            raise ValueError(f"an answer has a field {min(taken)} of its own")
        return tuple(dict.fromkeys(names))

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, time_format: str | None) -> str | None:
        if time_format is not None:
            check_time_format(time_format)
        return time_format

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.constant_label is not None and self.label:
            raise ValueError("set label or constant_label, not both")
        if self.role == "labels" and self.id == "":
            raise ValueError("labels need an id to find their events")
        if any(is_key(path) for path in (self.time, self.label, self.features, self.compare)):
            raise ValueError(f"only id and stream can come from {KEY}")
        return self

    def path(self, role: str) -> str:
        """Where `id`, `stream`, `time`, `label` or `features` is looked for; empty for nowhere."""
        path: str | None = getattr(self, role)
        return role if path is None else path


def is_key(path: str | None) -> bool:
    return path is not None and path.partition(".")[0] == KEY
