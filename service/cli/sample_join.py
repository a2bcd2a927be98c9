"""Matches a sample's labels to its events for `check`.

Unlike the engine's join it forgets nothing, so it can say why a label would be lost.
"""

from collections import defaultdict
from typing import Any

from driftchain.streams.event import LABEL, Event, Label


def join_sample(records: list[Event], wait_seconds: float) -> tuple[list[Label | None], dict[str, Any]]:
    """Each event's label, and the join's figures. The records are in order of arrival."""
    events: list[Event] = []
    messages: list[tuple[Event, int]] = []  # each with the count of events that came before it
    places: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for record in records:
        if record.kind == LABEL:
            messages.append((record, len(events)))
        else:
            places[str(record.id)].setdefault(record.stream, []).append(len(events))
            events.append(record)

    labels = [event.label for event in events]
    waits: list[float] = []
    ambiguous = 0
    for message, seen in messages:
        by_stream = places.get(str(message.id), {})
        found = [uses for stream, uses in by_stream.items() if stream == message.stream or not message.names_stream]
        ambiguous += len(found) > 1
        if len(found) == 1:
            place = max((place for place in found[0] if place < seen), default=found[0][0])
            labels[place] = message.label
            then, now = events[place].time, events[seen - 1].time if seen else None
            waits.append(0.0 if then is None or now is None else max(0.0, now - then))
    return labels, {
        "label_messages": len(messages),
        "joined": len(waits),
        "rate": len(waits) / len(messages) if messages else None,
        "ambiguous": ambiguous,
        "too_late": sum(wait > wait_seconds for wait in waits),
        "longest_wait_seconds": max(waits, default=None),
        "labelled_events": sum(label is not None for label in labels),
        "repeated_ids": len(events) - sum(map(len, places.values())),
    }
