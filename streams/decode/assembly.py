"""From a record's fields to an event or a label message. Files and topics both end here."""

from driftchain.streams.decode.cells import is_no_label
from driftchain.streams.decode.kinds import kind_by_shape
from driftchain.streams.decode.refusals import MAX_NAME_LENGTH, Refused
from driftchain.streams.decode.times import read_time
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import LABEL, NO_ID, Cell, Event, Label


class Assembler:
    def __init__(self, default_stream: str, config: TopicConfig) -> None:
        self.time_format = config.time_format
        self._stream = config.stream_name or default_stream
        self._stream_is_named = config.stream_name is not None
        self._constant_label = config.constant_label
        self._role = config.role

    def event(
        self,
        id: Label | None,
        stream: Label | None,
        time: Label | None,
        label: Label | None,
        features: dict[str, Cell],
        set_apart: bool,
        has_label_field: bool,
    ) -> Event:
        """The caller fills in an id of `NO_ID` and a time of None, whose defaults depend on where the record was."""
        if type(id) is str and len(id) <= MAX_NAME_LENGTH:
            id = id.strip()
        elif type(id) is str:
            raise _too_long("id")
        elif type(id) is not int:
            id = _read_id(id)
        name = NO_ID if stream is None else stream.strip() if type(stream) is str else str(_read_id(stream))
        if len(name) > MAX_NAME_LENGTH:
            raise _too_long("stream")
        if self._constant_label is not None:
            label = self._constant_label
        elif type(label) is str:
            if len(label) > MAX_NAME_LENGTH:
                raise _too_long("label")
            label = None if is_no_label(label) else label

        # A record with a label field and nothing else is a label message even where that field is empty.
        has_label = label is not None or (has_label_field and not features)
        kind = kind_by_shape(self._role, id != NO_ID, has_label, features, set_apart)
        if kind == LABEL and (id == NO_ID or label is None):
            raise Refused("missing_field", f"this label message has no {'id' if id == NO_ID else 'label'}")
        seconds = None if time is None else read_time(time, self.time_format)
        return Event(id, name or self._stream, seconds, features, label, kind, bool(name) or self._stream_is_named)


def _read_id(value: Label | None) -> str | int:
    """An id or a stream that is not text."""
    if value is None:
        return NO_ID
    if type(value) is bool:
        return str(value).lower()
    # A producer that holds ids in a column of floats writes 17.0.
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else str(value)


def _too_long(role: str) -> Refused:
    return Refused("too_large", f"the {role} is over {MAX_NAME_LENGTH} characters")
