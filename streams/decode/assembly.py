"""From the fields that a map has picked out, to events and label messages. Files and topics both end here."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from driftchain.streams.batch import Batch, Cells, Coded, Floats, Ints, Mask, coded
from driftchain.streams.decode.cells import is_no_label
from driftchain.streams.decode.refusals import MAX_NAME_LENGTH, Refused
from driftchain.streams.decode.times import read_time
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, LABEL, NO_ID, Label, Refusal
from driftchain.streams.labels import class_key
from driftchain.streams.spelling import plain

_NA_NOTICE = 'the label NA is read as no label; if it is a class, set no_label to "", and otherwise to "NA"'
Refusals = dict[int, Refusal]  # by row


class Fields(NamedTuple):
    """Columns of values as the records had them."""

    ids: Sequence[Any]
    streams: Coded[Any]
    times: Coded[Any] | Floats  # or the seconds themselves
    labels: Coded[Any]
    cells: Cells
    set_apart: Mask | bool  # the features stand in an object of their own, or in a table's columns
    has_label_field: Mask | bool


class Assembler:
    def __init__(self, default_stream: str, config: TopicConfig) -> None:
        self.time_format = config.time_format
        self._stream = config.stream_name or default_stream
        self._stream_is_named = config.stream_name is not None
        self._constant_label = config.constant_label
        self._role = config.role
        self._no_labels = None if config.no_label is None else {"", *map(class_key, config.no_label)}
        self.notices: set[str] = set()

    def assemble(self, fields: Fields) -> tuple[Batch, Refusals]:
        """The caller drops the refused rows, and fills in missing ids and times: their defaults are its own."""
        refusals: Refusals = {}
        ids = _read_ids(fields.ids, refusals)
        names = _each(fields.streams, _read_stream, refusals)
        names_stream = fields.streams.lookup(list(map(bool, names)), False, bool) | self._stream_is_named
        streams = fields.streams.recoded([name or self._stream for name in names], self._stream)
        if self._constant_label is None:
            labels = fields.labels.recoded(_each(fields.labels, self._read_label, refusals))
            if self._no_labels is None and "NA" in fields.labels.values and any(map(_is_code, labels.values)):
                self.notices.add(_NA_NOTICE)
        else:
            labels = Coded(np.zeros(len(ids), np.int64), [self._constant_label])

        kinds = np.full(len(ids), LABEL if self._role == "labels" else EVENT)
        if self._role == "labels" or labels.values or np.count_nonzero(fields.has_label_field):
            self._find_label_messages(fields, ids, labels.codes >= 0, kinds, refusals)
        if isinstance(times := fields.times, Coded):
            seconds: list[Any] = _each(times, partial(read_time, time_format=self.time_format), refusals)
            times = times.lookup(seconds, np.nan, np.float64)
        return Batch(ids, streams, times, fields.cells, labels, kinds, names_stream, np.ones(len(ids), bool)), refusals

    def _read_label(self, value: Label) -> Label | None:
        text = _within_limit(str(value), "label")
        if self._no_labels is None:
            return None if is_no_label(text) else value
        return None if class_key(value) in self._no_labels else value

    def _find_label_messages(
        self, fields: Fields, ids: list[str | int], has_label: Mask, kinds: Ints, refusals: Refusals
    ) -> None:
        """Marks them in `kinds`. Where the shape leaves it open, the engine tells the kind by the records before."""
        cells = fields.cells
        has_id = np.array(list(map(NO_ID.__ne__, map(str, ids))), bool) if NO_ID in ids else np.ones(len(ids), bool)
        if self._role == "both":
            is_bare = cells.starts == cells.ends
            # A record with a label field and nothing else is a label message even where that field is empty.
            may_be_label = has_id & (has_label | (fields.has_label_field & is_bare))
            kinds[may_be_label & is_bare & np.logical_not(fields.set_apart)] = LABEL
            if (has_more := may_be_label & ~is_bare).any():
                is_filled = cells.count(~np.isnan(cells.values)) > 0 if np.any(fields.set_apart) else False
                kinds[has_more & np.logical_not(fields.set_apart & is_filled)] = EVENT_OR_LABEL
        for row in ((kinds == LABEL) & ~(has_id & has_label)).nonzero()[0].tolist():
            reason = f"this label message has no {'label' if has_id[row] else 'id'}"
            refusals.setdefault(row, Refusal("missing_field", reason))


def without(batch: Batch, refusals: Refusals) -> tuple[Batch, Ints]:
    """The rows that were not refused, and where each stood."""
    rows = np.delete(np.arange(len(batch)), list(refusals)) if refusals else np.arange(len(batch))
    return batch[rows] if refusals else batch, rows


def _each[T](column: Coded[Any], read: Callable[[Any], T], refusals: Refusals) -> list[T | None]:
    """Read each distinct value. One that is refused takes its rows with it."""
    values: list[T | None] = []
    refused = {}
    for value in column.values:
        try:
            values.append(read(value))
        except Refused as error:
            refused[len(values)] = error.refusal
            values.append(None)
    for row in np.isin(column.codes, list(refused)).nonzero()[0].tolist() if refused else ():
        refusals.setdefault(row, refused[column.codes[row]])
    return values


def _read_ids(ids: Sequence[Any], refusals: Refusals) -> list[str | int]:
    kinds = set(map(type, ids))
    if kinds <= {int}:
        return list(ids)
    if kinds == {str} and max(map(len, ids)) <= MAX_NAME_LENGTH:
        return list(map(str.strip if "".join(ids).isascii() else _read_name, ids))
    column = coded(ids)
    read: list[Any] = column.recoded(_each(column, _read_id, refusals), NO_ID).tolist()
    return [NO_ID if id is None else id for id in read]


def _read_id(value: Label) -> str | int:
    if isinstance(value, str):
        return _read_name(_within_limit(value, "id"))
    if isinstance(value, bool):
        return str(value).lower()
    # A producer that holds ids in a column of floats writes 17.0.
    return int(value) if isinstance(value, int) or (value.is_integer() and abs(value) < 2**63) else str(value)


def _read_stream(value: Label) -> str:
    return _within_limit(_read_name(value) if isinstance(value, str) else str(_read_id(value)), "stream")


def _is_code(label: Label) -> bool:
    """Such as EU, beside which NA may well be a class."""
    return isinstance(label, str) and class_key(label) not in ("0", "1", "yes", "no", "y", "n") and label[0].isalpha()


def _read_name(text: str) -> str:
    """An id or a stream goes back in the answer, so it is changed as little as will do."""
    return text.strip() if text.isascii() else plain(text, "NFC")


def _within_limit(text: str, role: str) -> str:
    if len(text) > MAX_NAME_LENGTH:
        raise Refused("too_large", f"the {role} is over {MAX_NAME_LENGTH} characters")
    return text
