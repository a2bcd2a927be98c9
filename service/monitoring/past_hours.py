"""The log loss of each hour of the last weeks, which tells a hard time of day or of the week from a decline."""

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import jitable, whole

_HOUR, _CYCLES = 3600.0, (24, 7 * 24)
_NUMBER, _LABELS, _LOSS = range(3)


def no_hours() -> Floats:
    return np.zeros((2 * max(_CYCLES), 3))


@jitable
def note_loss(hours: Floats, time: float, loss: float) -> None:
    if time == time:
        number = time // _HOUR
        hour = hours[whole(number) % len(hours)]
        if number > hour[_NUMBER]:
            hour[_NUMBER], hour[_LABELS], hour[_LOSS] = number, 0, 0
        if number == hour[_NUMBER]:
            hour[_LABELS] += 1
            hour[_LOSS] += loss


def loss_last_time(hours: Floats, start: float, end: float) -> float:
    """Over the same hours a day or a week before, whichever was worse; 0 if neither is known."""
    first, last, losses = start // _HOUR, end // _HOUR, [0.0]
    for cycle in _CYCLES:
        then = hours[(hours[:, _NUMBER] >= first - cycle) & (hours[:, _NUMBER] <= last - cycle)]
        if last - first < cycle and then[:, _LABELS].any():
            losses.append(then[:, _LOSS].sum() / then[:, _LABELS].sum())
    return float(max(losses))
