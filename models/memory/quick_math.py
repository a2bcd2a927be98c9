"""Stand-ins for functions that an event needs dozens of. A trait must keep its order, and need not be exact."""

import numpy as np

from driftchain.models.arrays import Real
from driftchain.models.compiled import jitable

_MANTISSA_BITS, _BITS_OF_ONE = 52, 1023 << 52
_LOG_OF_TWO = 0.6931471805599453
_BEND = 0.3466  # of the parabola that stands for log₂ between two powers of two


@jitable
def quick_log(positive: Real) -> Real:
    """Within 0.006 of the logarithm, and never falling."""
    twos = (np.float64(positive).view(np.int64) - _BITS_OF_ONE) * 2.0**-_MANTISSA_BITS
    rest = twos - np.floor(twos)
    return _LOG_OF_TWO * (twos + _BEND * rest * (1 - rest))


@jitable
def fading(gap: float, time: float) -> Real:
    """Like exp(−gap/time), with a longer tail."""
    root = 1 / (1 + gap * (0.25 / time))
    return (root * root) * (root * root)
