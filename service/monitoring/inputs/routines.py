"""Remembers when each fault came and went by itself, so that a closed night or weekend is known the next time."""

from typing import TypedDict

HOUR, DAY = 3600.0, 86_400.0
LEEWAY = 1.5 * HOUR  # which allows for summer time
_LONGER = 1.25
_OCCASIONS, _MOST_KEYS = 16, 4096


class Saved(TypedDict):
    occasions: dict[str, list[list[float]]]  # each one's beginning and length


class Routines:
    def __init__(self, saved: Saved | None = None) -> None:
        self._occasions = dict(saved["occasions"]) if saved else {}

    def state(self) -> Saved:
        return {"occasions": self._occasions}

    def note(self, key: str, began: float, ended: float) -> None:
        if ended > began:
            self._occasions[key] = [*self._occasions.pop(key, [])[1 - _OCCASIONS :], [began, ended - began]]
        if len(self._occasions) > _MOST_KEYS:
            del self._occasions[next(iter(self._occasions))]

    def explain(self, key: str, began: float, now: float, vagueness: float) -> bool:
        """Whether it began at this time a day or some weeks ago, or on several days, and has not lasted longer."""
        leeway, by_days = LEEWAY + vagueness, dict[int, float]()
        for then, length in self._occasions.get(key, []) if now >= began else ():
            if (days := round((began - then) / DAY)) > 0 and abs(began - then - days * DAY) <= leeway:
                by_days[days] = length
        weekly = [length for days, length in by_days.items() if days % 7 == 0]
        lengths = weekly or (list(by_days.values()) if 1 in by_days or len(by_days) > 1 else [])
        return bool(lengths) and now - began <= _LONGER * max(lengths) + leeway
