"""The one rule for when two labels are the same class."""

import math

from driftchain.streams.event import Label
from driftchain.streams.spelling import plain


def class_key(label: Label) -> str:
    """`1`, `1.0`, `"1"` and `true` share a key, and so do `"Spam"` and `" spam"`."""
    if isinstance(label, str):
        text = plain(label).casefold()
        if text in ("true", "false"):
            return class_key(text == "true")
        for number in (int, float):
            try:
                return class_key(number(text)) if "_" not in text else text
            except ValueError:
                continue
        return text
    if isinstance(label, int) or (math.isfinite(label) and label.is_integer()):
        return str(int(label))
    return repr(label)
