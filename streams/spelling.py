"""One spelling for text that looks the same, whatever its Unicode form or kind of space."""

import unicodedata
from typing import Literal

# The zero-width space, the word joiner, the byte order mark, the soft hyphen, and marks of direction.
_UNSEEN = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\xad\u200e\u200f\u202a\u202b\u202c"))


def plain(text: str, form: Literal["NFC", "NFKC"] = "NFKC") -> str:
    """Under NFKC, wide letters and ligatures are plain ones too."""
    return " ".join((text if text.isascii() else unicodedata.normalize(form, text.translate(_UNSEEN))).split())
