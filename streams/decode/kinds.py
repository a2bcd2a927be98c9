"""Whether a record is an event or a label message. Topics, files and `check` all ask here.

Most records show it by their shape. One with an id, a label and other fields can be either, and what came before it
decides. In doubt it is answered or rejected, never passed over.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Literal

from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, LABEL, NO_ID, Cell, Event, Refusal

# Each set of names starts afresh past this size. The next records fill it again.
MAX_NAMES: Final = 50_000
_MAX_IDS: Final = 100_000
# Stands among the label fields once a label message has had nothing but nulls beside its label.
_ONLY_NULLS: Final = frozenset([""])

# What has become of the event with a record's id, if there was one.
Match = Literal["waiting", "labelled", "none"]


def kind_by_shape(role: str, has_id: bool, has_label: bool, features: dict[str, Cell], set_apart: bool) -> int:
    """`set_apart`: the features stand in an object of their own, or in a table's columns."""
    if role != "both" or not has_id or not has_label:
        return LABEL if role == "labels" else EVENT
    if not features:
        return EVENT if set_apart else LABEL
    if set_apart:
        for cell in features.values():
            if cell is not None:
                return EVENT
    return EVENT_OR_LABEL


class Kinds:
    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {"event_fields": [], "label_fields": [], "late_streams": [], "has_seen_a_label": False}
        self._event_fields: set[str] = set(state["event_fields"])
        self._label_fields: set[str] = set(state["label_fields"])
        self._late_streams: set[str] = set(state["late_streams"])  # those with events that came without their label
        self._has_seen_a_label: bool = state["has_seen_a_label"]

    def state(self) -> dict[str, Any]:
        return {
            "event_fields": sorted(self._event_fields),
            "label_fields": sorted(self._label_fields),
            "late_streams": sorted(self._late_streams),
            "has_seen_a_label": self._has_seen_a_label,
        }

    def tell_run(self, records: Sequence[Event], match: Callable[[Event], Match]) -> list[int]:
        """The kinds of the first records. `match` knows only of earlier ones, so stop where these could change it."""
        kinds: list[int] = []
        ids: set[str] = set()
        looked_at = 0

        def match_if_current(record: Event) -> Match | None:
            nonlocal looked_at
            ids.update(str(earlier.id) for earlier in records[looked_at : len(kinds)])
            looked_at, found = len(kinds), match(record)
            return None if kinds and (found != "none" or str(record.id) in ids) else found

        for record in records:
            if (kind := self.tell(record, match_if_current)) is None:
                break
            kinds.append(kind)
        return kinds

    def tell(self, record: Event, match: Callable[[Event], Match | None]) -> int | None:
        """None if `match` is needed and cannot say.

        `EVENT_OR_LABEL` comes back for a record that stays unclear: reject it, and keep its label for its event.
        """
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

    def _settle(self, record: Event, match: Callable[[Event], Match | None]) -> int | None:
        for name, cell in record.features.items():
            if cell is not None and name in self._event_fields:
                return EVENT
        filled = {name: cell for name, cell in record.features.items() if cell is not None}
        if self._label_fields.issuperset(filled or _ONLY_NULLS):
            return LABEL
        if (found := match(record)) is None:
            return None
        # Label messages tend to bring notes, and events numbers.
        has_number = not all(isinstance(cell, str) for cell in filled.values())
        if found == "waiting" or (found == "labelled" and not has_number):
            _remember(self._label_fields, filled or _ONLY_NULLS)
            return LABEL
        if not self._late_streams or (record.names_stream and record.stream not in self._late_streams):
            _remember(self._event_fields, filled)
            return EVENT
        # Until some label has come, label messages could have any shape.
        return EVENT if self._has_seen_a_label and (has_number or not filled) else EVENT_OR_LABEL


def unclear(record: Event) -> Refusal:
    return Refusal(
        "ambiguous_record",
        f"no event has the id {excerpt(record.id)} or any of this record's fields; it is kept as a label and not "
        'answered. If it is an event, put its features under "features", or set role = "events"',
    )


class Settler:
    """Settles kinds where no engine joins the labels: in a file, or in a sample of topics."""

    def __init__(self) -> None:
        self._kinds = Kinds()
        self._matches: dict[tuple[str, str | None], Match] = {}  # by id, with its stream and without

    def settle(self, record: Event) -> Refusal | None:
        """Make it an `EVENT` or a `LABEL`. One that stays unclear becomes a label, and its reject is returned."""
        kind = self._kinds.tell(record, self._match)
        if kind == EVENT and record.id != NO_ID:
            if len(self._matches) > _MAX_IDS:
                self._matches.clear()
            id = str(record.id)
            self._matches[id, record.stream] = self._matches[id, None] = (
                "waiting" if record.label is None else "labelled"
            )
        if record.kind == EVENT_OR_LABEL:
            record.kind, record.features = (EVENT, record.features) if kind == EVENT else (LABEL, {})
        return unclear(record) if kind == EVENT_OR_LABEL else None

    def _match(self, record: Event) -> Match:
        return self._matches.get((str(record.id), record.stream if record.names_stream else None), "none")


def _remember(known: set[str], names: Iterable[str]) -> None:
    if len(known) > MAX_NAMES:
        known.clear()
    known.update(names)
