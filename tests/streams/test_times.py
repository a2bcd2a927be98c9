import pytest

from driftchain.streams.decode.refusals import Refused
from driftchain.streams.decode.times import read_time

MIDNIGHT = 1773446400  # 2026-03-14
MORNING = MIDNIGHT + 9 * 3600 + 300


@pytest.mark.parametrize(
    "spelled",
    [
        *(MORNING, MORNING * 1000, MORNING * 10**6, MORNING * 10**9, str(MORNING), f"{MORNING}.0", "1.7734791E+12"),
        *("2026-03-14T09:05:00Z", "2026-03-14T10:05:00.000000000+01:00", "2026-03-14 09:05", " 2026-03-14t09:05:00z"),
        *("2026-03-14 09:05:00 UTC", "2026-03-14 04:05:00 EST", "2026-03-14 10:05:00 +0100 CET", "20260314T090500Z"),
        *("2026-03-14T10:05+01:00[Europe/Paris]", "2026/3/14 9:05", 20260314090500, "202603140905"),
        *("14/03/2026 09:05", "3/14/2026 9:05:00 AM", "3/14/26, 9:05\u202fAM", "14.03.2026 09:05", "14-Mar-26 09:05"),
        *("Sat, 14 Mar 2026 09:05:00 GMT", "March 14, 2026 9:05am", "14/Mar/2026:10:05:00 +0100"),
        "Sat Mar 14 2026 10:05:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_common_spellings(spelled):
    assert read_time(spelled) == MORNING


@pytest.mark.parametrize(
    ("spelled", "time_format", "seconds"),
    [
        ("2026-03-14", None, MIDNIGHT),
        (20260314, None, MIDNIGHT),
        ("2026-03", None, MIDNIGHT - 13 * 86400),
        (0, None, 0),
        ("", None, None),
        ("NaT", None, None),
        ("04/03/2026", "day-first", MIDNIGHT - 10 * 86400),
        ("03/04/2026", "month-first", MIDNIGHT - 10 * 86400),
        ("04.03.2026", None, MIDNIGHT - 10 * 86400),
        ("46095.25", "excel", MIDNIGHT + 6 * 3600),
        (20260314, "s", 20260314),
        (1500, "ms", 1.5),
        (26031409, "%y%m%d%H", MORNING - 300),
    ],
)
def test_dates_and_formats(spelled, time_format, seconds):
    assert read_time(spelled, time_format) == seconds


@pytest.mark.parametrize(
    "spelled", ["09:05", "March 14", "Monday", "2026-02-30", "2026-03-14 09:05 XYZ", "03/04/2026", True, 1e308, "1e999"]
)
def test_nothing_is_guessed(spelled):
    with pytest.raises(Refused):
        read_time(spelled)
