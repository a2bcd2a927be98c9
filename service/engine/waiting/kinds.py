"""Whether a record is an event or a label message.

Most records show it by their shape. One with an id, a label and other fields can be either, and what came before it
decides. In doubt it is answered or rejected, never passed over.
"""

from collections.abc import Callable, Iterable
from typing import Final, Literal, TypedDict

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.streams.batch import Batch
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, LABEL, Event, Refusal

# Each set of names starts afresh past this size. The next records fill it again.
MAX_NAMES: Final = 50_000
# Stands among the label fields once a label message has had nothing but nulls beside its label.
_ONLY_NULLS: Final = ""
_IS_NEWS: Final = -1

# What has become of the event with a record's id, if there was one.
Match = Literal["waiting", "labelled", "none"]


class Saved(TypedDict):
    event_fields: list[str]
    label_fields: list[str]
    late_streams: list[str]  # those with events that came without their label
    has_seen_a_label: bool


class Kinds:
    def __init__(self, saved: Saved | None = None) -> None:
        self._event_fields = set(saved["event_fields"] if saved else ())
        self._label_fields = set(saved["label_fields"] if saved else ())
        self._late_streams = set(saved["late_streams"] if saved else ())
        self._has_seen_a_label = saved["has_seen_a_label"] if saved else False

    def state(self) -> Saved:
        return {
            "event_fields": sorted(self._event_fields),
            "label_fields": sorted(self._label_fields),
            "late_streams": sorted(self._late_streams),
            "has_seen_a_label": self._has_seen_a_label,
        }

    def learn_from_shard(self, other: Saved) -> None:
        """A label's event may have gone to another shard, and with it what the label's shape would have shown."""
        if other["late_streams"] and not self._late_streams:
            self._event_fields.clear()
        _remember(self._late_streams, other["late_streams"])
        _remember(self._label_fields, other["label_fields"])
        self._event_fields -= self._label_fields
        self._has_seen_a_label |= other["has_seen_a_label"]

    def tell(self, batch: Batch, match: Callable[[int], Match | None]) -> Ints:
        """The kinds of the first records, up to one for which `match` is needed and cannot say yet.

        `EVENT_OR_LABEL` comes back for a record that stays unclear: reject it, and keep its label for its event.
        """
        kinds, start, one_by_one = np.empty(len(batch), np.int64), 0, 1
        while start < len(batch):
            kinds[start:] = self._evident_kinds(batch[start:] if start else batch)
            if not len(news := (kinds[start:] == _IS_NEWS).nonzero()[0]):
                break
            # Where news comes thick, looking at the whole rest after each would take longer than going on singly.
            start, one_by_one = start + int(news[0]), 4 * one_by_one if news[0] < 4 * one_by_one else 1
            for record in batch[start : start + one_by_one]:
                if (kind := self._learn_from(record, lambda: match(start))) is None:  # noqa: B023
                    return kinds[:start]
                kinds[start], start = kind, start + 1
        return kinds

    def _evident_kinds(self, batch: Batch) -> Ints:
        """A shortcut for the records from which `_learn_from` would learn nothing."""
        cells, kinds, has_label = batch.cells, batch.kinds.copy(), batch.labels.codes >= 0
        is_late = batch.streams.lookup([name in self._late_streams for name in batch.streams.values], False, bool)
        is_news = (kinds == EVENT) & ~has_label & ~is_late
        of_events = np.array([name in self._event_fields for name in cells.names], bool)
        if not of_events.all():
            is_news |= (kinds == EVENT) & (cells.count(~of_events[cells.fields]) > 0)
        if (is_open := kinds == EVENT_OR_LABEL).any():
            is_filled = ~np.isnan(cells.values)
            is_event = cells.count(is_filled if of_events.all() else is_filled & of_events[cells.fields]) > 0
            kinds[is_open] = np.where(is_event, EVENT, LABEL)[is_open]
            if (is_open := is_open & ~is_event).any():
                of_labels = np.array([name in self._label_fields for name in cells.names], bool)
                is_news |= is_open & (cells.count(is_filled & ~of_labels[cells.fields]) > 0)
                is_news |= is_open & (cells.count(is_filled) == 0) & (_ONLY_NULLS not in self._label_fields)
        kinds[is_news if self._has_seen_a_label else is_news | has_label] = _IS_NEWS
        return kinds

    def _learn_from(self, record: Event, match: Callable[[], Match | None]) -> int | None:
        kind = self._settle(record, match) if record.kind == EVENT_OR_LABEL else record.kind
        if record.kind == EVENT:
            if record.label is None and record.stream not in self._late_streams:
                if not self._late_streams:
                    # Until now nothing waited, so labels that came first were taken for events.
                    self._event_fields.clear()
                _remember(self._late_streams, [record.stream])
            if not self._event_fields.issuperset(record.features):
                _remember(self._event_fields, record.features)
        if record.label is not None and kind in (EVENT, LABEL):
            self._has_seen_a_label = True
        return kind

    def _settle(self, record: Event, match: Callable[[], Match | None]) -> int | None:
        filled = {name: cell for name, cell in record.features.items() if cell is not None}
        if not self._event_fields.isdisjoint(filled):
            return EVENT
        if self._label_fields.issuperset(filled or [_ONLY_NULLS]):
            return LABEL
        if (found := match()) is None:
            return None
        # Label messages tend to bring notes, and events numbers.
        has_number = not all(isinstance(cell, str) for cell in filled.values())
        if found == "waiting" or (found == "labelled" and not has_number):
            _remember(self._label_fields, filled or [_ONLY_NULLS])
            return LABEL
        if not self._late_streams or (record.names_stream and record.stream not in self._late_streams):
            _remember(self._event_fields, filled)
            return EVENT
        # Until some label has come, label messages could have any shape.
        return EVENT if self._has_seen_a_label and (has_number or not filled) else EVENT_OR_LABEL


def unclear(id: str | int) -> Refusal:
    return Refusal(
        "ambiguous_record",
        f"no event has the id {excerpt(id)} or any of this record's fields; it is kept as a label and not "
        'answered. If it is an event, put its features under "features", or set role = "events"',
    )


def _remember(known: set[str], names: Iterable[str]) -> None:
    if len(known) > MAX_NAMES:
        known.clear()
    known.update(names)
