"""The file or frame that `backtest`, `send` and `check` read, as the flags and the settings describe it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Final

from pydantic import ValidationError

from driftchain.service.config import ModelConfig, describe
from driftchain.service.replay.batches import settled
from driftchain.service.replay.label_delay import delay_labels, parse_delay
from driftchain.service.replay.time_order import in_time_order, sorted_by_time
from driftchain.streams.batch import Batch
from driftchain.streams.decode.field_map import unmatched_patterns
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import Refusal
from driftchain.streams.files.event_file import DEFAULT_STREAM, EventFile

_REASONS_SHOWN: Final = 5


@dataclass(frozen=True)
class Reading:
    """The flags that say how to read. `fields` holds those that override a topic's settings."""

    fields: dict[str, Any] = field(default_factory=dict)
    encoding: str = "utf-8"
    delimiter: str | None = None
    order: str = "check"

    def over(self, topic: TopicConfig) -> TopicConfig:
        try:
            return TopicConfig.model_validate(topic.model_dump() | self.fields)
        except ValidationError as error:
            raise UserError(describe(error)) from None


def pick_topic(model: ModelConfig, topic: str | None) -> tuple[str, TopicConfig]:
    """The topic whose field map applies to a file, and whose name is the default stream."""
    carrying_events = [name for name, config in model.topics.items() if config.role != "labels"]
    if topic is None and len({model.topics[name] for name in carrying_events}) > 1:
        raise UserError(f"which topic's field map fits the file? Pick one of {', '.join(carrying_events)} with --topic")
    name = topic or next(iter(carrying_events), DEFAULT_STREAM)
    return name, model.topics.get(name, model.topic_defaults)


def order_tolerance(model: ModelConfig) -> float:
    """In seconds: how far behind earlier rows one may lie."""
    return model.step_seconds or 3600


class SourceFile:
    def __init__(
        self, source: Any, model: ModelConfig, topic: str | None, reading: Reading, kind: type[EventFile] = EventFile
    ) -> None:
        """`source` is what that `kind` reads."""
        self._stream, config = pick_topic(model, topic)
        delimiter = "\t" if reading.delimiter in ("tab", "\\t") else reading.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise UserError("the delimiter is one character, or the word tab")
        self.file = kind(
            source,
            reading.over(config),
            stream=self._stream,
            encoding=reading.encoding,
            delimiter=delimiter,
            on_refusal=lambda line, refusal: self.refuse(f"{self.file.unit} {line}", refusal),
        )
        self.rejected = 0
        self.codes = Counter[str]()  # of the rejects, until someone takes them
        self.reasons: list[str] = []
        self._model = model
        self._reading = reading

    def refuse(self, where: str, refusal: Refusal) -> None:
        self.rejected += 1
        self.codes[refusal.code] += 1
        if len(self.reasons) < _REASONS_SHOWN:
            self.reasons.append(f"{where}: {refusal.reason}")

    def refuse_row(self, id: str | int, refusal: Refusal) -> None:
        self.refuse(f"row {excerpt(id)}", refusal)

    def batches(self) -> Iterator[Batch]:
        """Reads the first at once, so that a fault of the whole file shows before anything is written."""
        batches = iter(self.file)
        [self.head] = first = list(islice(batches, 1))
        if self.file.is_table:
            self._check_flags_match()
            if self.file.config.role != "both" or not self.file.field_maps[0].roles["id"]:
                return chain(first, batches)  # no row can be a label message that looks like an event
        # The engine would settle their kinds, but a delayed label leaves its record before that.
        return settled(chain(first, batches), self._model, self.refuse_row)

    def replayed(self, batches: Iterable[Batch], label_delay: str | None) -> Iterator[Batch]:
        """The events in the order asked for, with their labels delayed."""
        if self._reading.order == "time":
            batches = sorted_by_time(batches)
        elif self._reading.order == "check":
            batches = in_time_order(batches, max(order_tolerance(self._model), parse_delay(label_delay)[1] or 0))
        return delay_labels(batches, label_delay, self._model)

    @property
    def saved_fields(self) -> dict[str, Any]:
        """The field map, for a saved model to read frames by."""
        config, label = self.file.config, self.file.field_maps[0].roles["label"] if self.file.is_table else None
        fields = config.model_dump(exclude_defaults=True) | {"stream_name": config.stream_name or self._stream}
        return fields | ({"label": label} if label and config.constant_label is None else {})

    @property
    def rejects(self) -> list[str]:
        """Lines for the user."""
        more = self.rejected - len(self.reasons)
        return [f"rejected {reason}" for reason in self.reasons] + [f"rejected {more:,} more"] * (more > 0)

    def _check_flags_match(self) -> None:
        # A mistyped --ignore would leave in the very column that leaks the label.
        for flag, pattern in unmatched_patterns(self.file.config, self.file.field_maps):
            if flag in self._reading.fields:
                raise UserError(f"--{flag} {excerpt(pattern)} matches no column; {self.file.field_maps[0].listing}")
