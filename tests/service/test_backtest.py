import gzip
import json
import math
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from driftchain.service.monitoring.scoring import Scorecard
from driftchain.streams.errors import UserError
from tests.service.commands import APART, as_json, driftchain, json_lines, sample_rows, write_csv

ROWS = sample_rows(900)
FIGURES = ("events", "scored", "accuracy", "log_loss", "baselines")


@pytest.fixture
def file(tmp_path):
    return write_csv(tmp_path / "events.csv", ROWS)


def figures(*arguments):
    summary = as_json("backtest", *arguments)
    return [summary[name] for name in FIGURES]


def test_scores_by_their_definitions():
    card = Scorecard()
    assert (card.accuracy, card.log_loss, card.calibration_error) == (None, None, None)
    card.add(np.zeros((1, 0)), np.array([0]))
    card.add(np.array([[0.75, 0.25], [0.75, 0.25], [0.05, 0.95]]), np.array([0, 1, 2]))
    assert card.accuracy == 1 / 3
    assert card.log_loss == pytest.approx(-math.log(0.75 * 0.25 * 0.001) / 3)
    assert card.calibration_error == pytest.approx((2 * 0.25 + 0.95) / 3)


def test_the_figures_are_those_of_the_served_predictions_under_the_delay(file, tmp_path):
    summary = as_json("backtest", file, "--label-delay", "30m", "--predictions", tmp_path / "out.jsonl")
    answers, labels = json_lines(tmp_path / "out.jsonl"), [row["label"] for row in ROWS]
    assert [answer["id"] for answer in answers] == list(range(900))
    assert [answer["prediction"] is None for answer in answers] == [True] * 30 + [False] * 870

    pairs = list(zip(answers, labels, strict=True))[30:]
    chances = [a["probabilities"].get(str(label), 0) for a, label in pairs]
    assert (summary["events"], summary["scored"], summary["unanswered"], summary["rejected"]) == (900, 870, 30, 0)
    assert summary["accuracy"] == np.mean([answer["prediction"] == label for answer, label in pairs]) > 0.8
    assert summary["log_loss"] == pytest.approx(-np.log(np.maximum(chances, 0.001)).mean(), abs=1e-6)
    majority = sum(Counter(labels[: row - 29]).most_common(1)[0][0] == labels[row] for row in range(30, 900))
    repeat_last = sum(labels[row - 30] == labels[row] for row in range(30, 900))
    assert summary["baselines"] == {
        "majority": {"accuracy": majority / 870},
        "repeat_last": {"accuracy": repeat_last / 870},
    }
    assert f"{repeat_last / 870:.2%}" in driftchain("backtest", file, "--label-delay", "30m").stdout


def test_other_names_order_and_formats_give_the_same_figures(file, tmp_path):
    clean = figures(file, "--label-delay", "10")
    names = {"stream": "Shop", "time": "Sold at", "label": "Returned"}
    rows = [{names.get(name, name): cell for name, cell in row.items()} | {"refund": row["label"]} for row in ROWS]
    other = write_csv(tmp_path / "other.csv", sorted(rows, key=lambda row: row["Shop"]))
    flags = (
        "--stream",
        "shop",
        "--time",
        "sold_at",
        "--label",
        "returned",
        "--ignore",
        "refund",
        "--label-delay",
        "10",
    )
    assert figures(other, *flags, "--order", "time") == clean
    with pytest.raises(UserError, match="not in time order"):
        figures(other, *flags)

    lines = tmp_path / "events.jsonl.gz"
    lines.write_bytes(gzip.compress("\n".join(map(json.dumps, ROWS)).encode()))
    assert figures(lines, "--label-delay", "10") == clean


def test_a_file_with_its_own_label_messages_is_scored(file, tmp_path):
    records = []
    for id, row in enumerate(ROWS):
        records += [row | {"id": id, "label": None}, {"id": str(id), "label": row["label"]}]
    (tmp_path / "dump.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert figures(tmp_path / "dump.jsonl") == figures(file, "--label-delay", "1")


@pytest.mark.skipif(bool(APART), reason="this click's runner does not flush standard error")
def test_bad_rows_are_counted_and_shown(file):
    file.write_text(file.read_text() + "s0,noon,1,0,0,a\n")
    result = driftchain("backtest", file, "--json")
    assert (json.loads(result.stdout)["events"], json.loads(result.stdout)["rejected"]) == (900, 1)
    assert "line 902: the time 'noon'" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--label", ""), "name it with --label"),
        (("--ignore", "crad"), "'crad' matches no column"),
        (("--time", "", "--step", "1d"), "needs times"),
        (("--label-delay", "200", "--label-wait", "1h"), "longer --label-wait"),
        (("--predictions", "missing/out.jsonl"), "cannot write"),
        (("--predictions", "events.csv"), "different files"),
    ],
)
def test_what_would_give_a_wrong_result_stops_the_run(file, monkeypatch, flags, words):
    monkeypatch.chdir(file.parent)
    Path("drift.jsonl").write_text("earlier")
    with pytest.raises(UserError, match=words):
        driftchain("backtest", file, "--drift", "drift.jsonl", *flags)
    assert sorted(path.name for path in Path().iterdir()) == ["drift.jsonl", "events.csv"]
    assert Path("drift.jsonl").read_text() == "earlier"


def test_labels_crowded_out_by_unlabelled_events_are_not_lost_in_silence(tmp_path):
    rows = [row | {"label": row["label"] if number % 10 == 0 else ""} for number, row in enumerate(ROWS)]
    with pytest.raises(UserError, match="--max-waiting"):
        figures(write_csv(tmp_path / "few.csv", rows), "--label-delay", "200", "--max-waiting", "50")


def test_the_report_and_the_state_are_written(file, tmp_path):
    driftchain("backtest", file, "--report", tmp_path / "r.html", "--save-state", tmp_path / "state")
    assert "events.csv" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (tmp_path / "state").stat().st_size > 1000


def test_the_real_program_reads_a_pipe_and_fails_in_one_line(file):
    command = [Path(sys.executable).with_name("driftchain"), "check", "-", "--json"]
    piped = subprocess.run(command, input=gzip.compress(file.read_bytes()), capture_output=True, check=True)
    assert json.loads(piped.stdout)["events"] == 900
    failed = subprocess.run(command, input=b"", capture_output=True)
    assert (failed.returncode, failed.stderr) == (2, b"driftchain: standard input: there is nothing in it\n")
