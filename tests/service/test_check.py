import json

import pytest

from tests.service.commands import as_json, driftchain, sample_rows, write_csv

ROWS = sample_rows(600)


def warnings_for(tmp_path, records, *flags):
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, records)))
    return as_json("check", tmp_path / "events.jsonl", *flags)["warnings"]


def test_it_shows_how_each_field_is_read_and_writes_nothing(tmp_path):
    rows = [row | {"email": "a@example.com", "note": "", "\x1b[2Jodd": "\x1b[31m"} for row in ROWS]
    file = write_csv(tmp_path / "events.csv", rows)
    found = as_json("check", file, "--ignore", "email")
    read_as = ["stream", "time", "label", "number", "number", "category", "ignored", "always missing", "category"]
    assert [field["read_as"] for field in found["sources"][0]["fields"]] == read_as
    assert (found["largest_streams"], found["classes"]) == ({"s0": 200, "s1": 200, "s2": 200}, 2)
    assert found["warnings"] == []
    text = driftchain("check", file, "--ignore", "email").stdout
    assert "the row number" in text
    assert "example.com" not in text
    assert "\x1b" not in text
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("outcome", lambda number, row: "ny"[row["label"]], "gives the label away"),
        ("refund", lambda number, row: number + 0.5 if row["label"] else None, "gives the label away"),
        ("score", lambda number, row: row["label"] * 9 + row["x"], "gives the label away"),
        ("token", lambda number, row: f"t{number}", "like an id"),
        ("serial", lambda number, row: 7000 + number, "like an id"),
        ("created", lambda number, row: row["time"], "like a time"),
        ("zip", lambda number, row: 10_000 + number % 7, "categories"),
        ("mass", lambda number, row: f"{number % 40}.5 st", "with a unit"),
        ("weight", lambda number, row: number % 7 if number else "many", "'many'"),
    ],
)
def test_it_warns_of_one_odd_feature(tmp_path, name, value, words):
    (warning,) = warnings_for(tmp_path, [row | {name: value(number, row)} for number, row in enumerate(ROWS)])
    assert warning.startswith(repr(name))
    assert words in warning


def test_a_label_that_changes_slowly_is_no_leak(tmp_path):
    assert warnings_for(tmp_path, [row | {"label": number // 300} for number, row in enumerate(ROWS)]) == []


@pytest.mark.parametrize(
    ("records", "flags", "words"),
    [
        ([row | {"label": None} for row in ROWS], (), "no label was found"),
        ([row | {"label": 1} for row in ROWS], (), "unlabelled_as"),
        (ROWS, ("--label", "y", "--ignore", "label"), "max_classes"),
        (ROWS, ("--ignore", "emial"), "'emial' matches no field"),
        (ROWS[::-1], (), "--order time"),
        ([row | {"id": 1} for row in ROWS], (), "repeat an id"),
        ([*ROWS, {"id": "x", "label": 1}], (), "match no sampled event"),
        (
            [*(row | {"id": n // 3, "label": None} for n, row in enumerate(ROWS)), {"id": 1, "label": 1}],
            (),
            "several streams",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_warns_of_what_the_model_would_get_wrong(tmp_path, records, flags, words):
    assert any(words in warning for warning in warnings_for(tmp_path, records, *flags))


def test_the_join_rate_and_labels_that_come_too_late(tmp_path):
    events = [row | {"id": number, "label": None} for number, row in enumerate(ROWS)]
    labels = [{"id": id, "label": id % 2} for id in (0, 590, 599, 1000)]
    (tmp_path / "c.toml").write_text('[models.m]\nlabel_wait = "1h"')
    (warning,) = warnings_for(tmp_path, events + labels, "--config", tmp_path / "c.toml")
    assert "after label_wait has ended (1 here)" in warning
    join = as_json("check", tmp_path / "events.jsonl")["join"]
    assert (join["rate"], join["labelled_events"], join["longest_wait_seconds"]) == (0.75, 3, 599 * 60)


def test_it_gives_each_class_s_delays_and_suggests_a_wait(tmp_path):
    records = []
    for number, row in enumerate(ROWS):
        records.append(row | {"id": number, "label": None})
        records += [
            {"id": number - delay, "label": name}
            for name, delay in (("bad", 10), ("good", 120))
            if number >= delay and (name == "bad") == ((number - delay) % 5 == 0)
        ]
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, records)))
    join = as_json("check", file)["join"]
    assert {name: delays["median"] for name, delays in join["delays"].items()} == {"bad": 600, "good": 7200}
    assert 'suggested label_wait = "3h"\n' in driftchain("check", file).stdout


def test_check_and_backtest_use_corrected_labels_and_count_them(tmp_path):
    records = []
    for number, row in enumerate(ROWS):
        records += [row | {"id": number, "label": None}, *({"id": number, "label": n} for n in range(1 + row["label"]))]
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, records)))
    (clean := tmp_path / "clean.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    found, scores, positives = as_json("check", file), as_json("backtest", file), sum(row["label"] for row in ROWS)
    assert found["largest_classes"] == as_json("check", clean)["largest_classes"]
    assert found["join"]["corrected"] == scores["corrected"] == positives
    assert scores["scored"] + scores["unanswered"] == len(ROWS)
    assert scores["log_loss"] == pytest.approx(as_json("backtest", clean)["log_loss"], abs=0.02)
