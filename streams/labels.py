"""The one rule for when two labels are the same class."""

import math
import unicodedata

from driftchain.streams.event import Label


def class_key(label: Label) -> str:
    """`1`, `1.0`, `"1"` and `true` share a key, and so do `"Spam"` and `" spam"`."""
    if isinstance(label, str):
        # Accents and spaces can each be typed in several ways that look alike.
        text = " ".join(unicodedata.normalize("NFC", label).split()).casefold()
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
