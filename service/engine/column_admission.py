"""Which new field names get a column. A producer that uses an id as a field name brings a new one in every event."""

from typing import TypedDict

# So many events may bring new columns unquestioned. Sound input seldom needs more.
TRUSTED_EVENTS = 16
# After those, a name must be seen so many times within so many events: more often when the columns are nearly used up.
ROOMY, CROWDED = (3, 16_384), (16, 512)
MAX_CANDIDATES = 16_384


class Saved(TypedDict):
    trusted: list[int]  # the events that have brought columns unquestioned
    candidates: dict[str, tuple[int, int]]  # for each name: its sightings, and the event of the first


class Admission:
    def __init__(self, state: Saved | None = None) -> None:
        state = state or {"trusted": [], "candidates": {}}
        self._trusted: list[int] = list(state["trusted"])
        self._candidates: dict[str, tuple[int, int]] = dict(state["candidates"])

    def state(self) -> Saved:
        return {"trusted": self._trusted, "candidates": self._candidates}

    def allows(self, name: str, event: int, is_crowded: bool) -> bool:
        """Note that the event with this number has a name that has no column, and say whether to give it one."""
        if event in self._trusted[-1:]:
            return True
        if len(self._trusted) < TRUSTED_EVENTS:
            self._trusted.append(event)
            return True
        needed, within = CROWDED if is_crowded else ROOMY
        sightings, first = self._candidates.pop(name, (0, event))
        if event - first > within:
            sightings, first = 0, event
        if sightings + 1 >= needed:
            return True
        if len(self._candidates) >= MAX_CANDIDATES:
            # The half that was seen longest ago makes way.
            self._candidates = dict(list(self._candidates.items())[MAX_CANDIDATES // 2 :])
        self._candidates[name] = sightings + 1, first
        return False
