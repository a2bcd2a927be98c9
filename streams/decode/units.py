"""Amounts that are written with their unit, as in `27.74 EUR` and `300 g`."""

import re
from typing import Final

_CURRENCY_NAMES = """
    USD EUR GBP JPY CNY CHF CAD AUD NZD SEK NOK DKK PLN CZK HUF RON BGN RUB UAH TRY ILS AED SAR INR PKR
    IDR MYR PHP SGD HKD TWD KRW THB VND BRL MXN ARS CLP COP PEN ZAR NGN KES EGP kr zł Kč R$ US$
"""
CURRENCIES: Final = frozenset(_CURRENCY_NAMES.split())
# Each unit in kilograms, metres, litres, seconds or megabytes, so that one column may mix them.
_SIZES: Final[dict[str, float]] = {
    **{"mg": 1e-6, "g": 1e-3, "kg": 1, "oz": 0.028349523125, "lb": 0.45359237, "lbs": 0.45359237},
    **{"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, "ft": 0.3048, "mi": 1609.344, "miles": 1609.344},
    **{"ml": 1e-3, "mL": 1e-3, "l": 1, "L": 1},
    **{"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600},
    **{"kB": 1e-3, "KB": 1e-3, "MB": 1, "GB": 1e3, "TB": 1e6},
    **dict.fromkeys(("°C", "°F", "°", "kWh", "kW", "km/h", "mph", "rpm", "hPa", "bar", "m²", *CURRENCIES), 1),
}
_UNIT_LAST = re.compile(r"(.*[\d)-])( ?)([^\d\s.,)-]{1,5})")
_UNIT_FIRST = re.compile(r"([^\d\s.,(-]{2,3}) ?([(-]?\d.*)")


def split_unit(text: str) -> tuple[str, str, float] | None:
    """The amount, the unit and its size."""
    # A lone letter with no space is more often part of a name, as in 5g or 2L.
    if (
        (parts := _UNIT_LAST.fullmatch(text))
        and parts[3] in _SIZES
        and (parts[2] or not parts[3].isalpha() or parts[3][1:])
    ):
        return parts[1], parts[3], _SIZES[parts[3]]
    # With neither a space nor cents, PHP7 would be money.
    if (
        (parts := _UNIT_FIRST.fullmatch(text))
        and parts[1] in CURRENCIES
        and (" " in text or re.search(r"[.,]\d\d$", text))
    ):
        return parts[2], parts[1], 1
    return None
