"""`backtest` and `load` in Python, and the same on the command line."""

import doctest
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from driftchain.service import DriftChainClassifier, backtest, load
from driftchain.service.notebook import run as module
from driftchain.streams.errors import UserError
from tests.service.commands import as_json, driftchain, json_lines, sample_rows, write_csv

ROWS = sample_rows(900)
FRAME = pd.DataFrame(ROWS).assign(time=lambda frame: pd.to_datetime(frame["time"]))


@pytest.fixture(scope="module")
def run():
    return backtest(FRAME.rename(columns={"label": "bad", "time": "at"}), label="bad", time="at", label_delay="30m")


def test_frames_and_parquet_give_the_answers_of_the_csv(run, tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    for file in write_csv(tmp_path / "rows.csv", ROWS), tmp_path / "rows.parquet":
        summary = as_json("backtest", file, "--label-delay", "30m", "--predictions", tmp_path / f"{file.suffix}.out")
        assert summary["log_loss"] == run.summary["log_loss"]
    answers = json_lines(tmp_path / ".csv.out")
    assert json_lines(tmp_path / ".parquet.out") == answers
    expected = [each["probabilities"].get("1") for each in answers][100:]
    for data, kind in (
        (FRAME, pd.DataFrame),
        (pl.from_pandas(FRAME), pl.DataFrame),
        (pa.table(FRAME), pa.Table),
        (file, pd.DataFrame),
    ):
        predictions = backtest(data, label_delay=timedelta(minutes=30)).predictions
        assert isinstance(predictions, kind)
        assert np.asarray(predictions["probability_1"])[100:] == pytest.approx(expected, abs=1e-9)


def test_answers_have_the_order_and_index_of_a_frame_that_was_out_of_time_order(run):
    shuffled = FRAME.set_axis(FRAME.index + 1000).sample(frac=1, random_state=0)
    predictions = backtest(shuffled, label_delay="30m", keep="card", flag_rate=0.1, reasons=1).predictions
    assert predictions.index.equals(shuffled.index) and list(predictions["card"]) == list(shuffled["card"])
    assert predictions.sort_index()["prediction"].tolist()[100:] == run.predictions["prediction"].tolist()[100:]
    assert predictions["flagged"].any() and predictions.loc[1800, "reasons"][0]["feature"] in "xy"


def test_a_notebook_shows_the_report(run):
    assert "Quality over time" in run._repr_html_() and "<h2>" not in run._repr_html_()
    assert {each["feature"] for each in run.importance[:2]} == {"x", "y"} and run.drift[0]["kind"] == "step"


def test_a_row_to_predict_is_judged_against_the_rows_before_it_in_time():
    level = np.random.default_rng(0).normal(size=4000).cumsum()
    walk = pd.DataFrame({"time": 1_800_000_000 + 60 * np.arange(4000), "level": level})
    has_risen = pd.Series(np.diff(level, prepend=0) > 0)
    model, new = backtest(walk.assign(label=has_risen)[:3000]).model, walk[3000:].sample(frac=1, random_state=0)
    answers = model.predict(new)
    assert (answers["prediction"] == has_risen[new.index]).mean() > 0.9
    assert answers.equals(model.predict(new))


def test_a_saved_model_predicts_the_same_and_changes_nothing(run, tmp_path):
    new = pd.DataFrame(sample_rows(200, seed=1)).rename(columns={"label": "bad", "time": "at"})
    run.model.save(tmp_path / "model.state")
    answers = load(tmp_path / "model.state").predict(new.drop(columns="bad"))
    assert answers.equals(run.model.predict(new)) and answers.equals(run.model.predict(new))
    assert (answers["prediction"] == new["bad"]).mean() > 0.85


@pytest.mark.parametrize(("old", "words"), [("x", "'x'; is 'x '"), ("stream", "'stream'"), ("at", "no column 'at'")])
def test_a_wrong_column_name_at_predict_is_an_error(run, old, words):
    new = FRAME.rename(columns={"time": "at"}).rename(columns={old: f"{old} 2"})
    with pytest.raises(ValueError, match=words.replace("x '", "x 2'")):
        run.model.predict(new)


def test_a_backtest_goes_on_from_a_saved_model(tmp_path):
    first, second = write_csv(tmp_path / "1.csv", ROWS[:700]), write_csv(tmp_path / "2.csv", ROWS[700:])
    state = tmp_path / "model.state"
    driftchain("backtest", first, "--save-state", state, "--set", "max_classes=5", "--set", "ignore=card")
    warm = as_json("backtest", second, "--load-state", state, "--set", "ignore=['card']", "--label-delay", 5)
    assert (warm["events"], warm["columns"], warm["warnings"]) == (200, 2, [])
    assert warm["log_loss"] < 0.8 * as_json("backtest", second, "--label-delay", 5)["log_loss"]
    assert (
        backtest(second, load_state=load(state), ignore="card", label_delay=5).summary["log_loss"] == warm["log_loss"]
    )
    with pytest.raises(UserError, match="did you mean max_classes"):
        driftchain("backtest", first, "--set", "max_class=3")


def test_features_linear_is_the_models_setting_and_not_the_topics(tmp_path):
    summary = as_json("backtest", write_csv(tmp_path / "rows.csv", ROWS), "--set", "features=linear")
    assert summary["columns"] == 3 and summary["log_loss"] == backtest(FRAME, features="linear").summary["log_loss"]
    assert summary["log_loss"] != backtest(FRAME).summary["log_loss"]


def test_a_numeric_target_is_refused_with_its_cause(tmp_path):
    with pytest.raises(ValueError, match="looks like an amount"):
        backtest(FRAME, label="x")
    with pytest.raises(UserError, match="looks like an amount"):
        driftchain(
            "backtest", write_csv(tmp_path / "rows.csv", [row | {"label": n % 200} for n, row in enumerate(ROWS)])
        )


def test_backtest_says_what_check_would(tmp_path):
    rows = [
        row | {"refund": 5 * row["label"], "cents": ["CtY=", "I1U="][n % 2].replace("U", chr(65 + n % 26))}
        for n, row in enumerate(ROWS)
    ]
    file = write_csv(tmp_path / "rows.csv", rows)
    leak, encoded = as_json("backtest", file)["warnings"]
    assert [leak, encoded] == as_json("check", file)["warnings"]
    assert "gives the label away" in leak and "decimal.handling.mode" in encoded
    with pytest.warns(UserWarning, match="gives the label away"):
        backtest(pd.DataFrame(rows), ignore="cents")


def test_errors_speak_of_keywords_and_odd_frames_are_read():
    with pytest.raises(ValueError, match=r"name it with label \("):
        backtest(FRAME.drop(columns="label"))
    with pytest.raises(ValueError, match=r"did you mean flag_rate\?"):
        backtest(FRAME, flagrate=0.1)
    odd = FRAME.set_index("time").rename_axis(None).assign(mixed=[1, "a", None] * 300).rename(columns={"x": 0})
    assert backtest(odd, step="1h").summary["columns"] == 5


def test_kept_fields_reach_the_answers_of_a_file(tmp_path):
    file = write_csv(tmp_path / "rows.csv", [row | {"ref": f"00{n}"} for n, row in enumerate(ROWS[:50])])
    driftchain(
        "backtest", file, "--set", "keep=ref", "--ignore", "ref", "--label-delay", 3, "--predictions", tmp_path / "out"
    )
    assert [each["ref"] for each in json_lines(tmp_path / "out")] == [f"00{n}" for n in range(50)]


def test_the_examples_run(tmp_path, monkeypatch):
    assert doctest.testmod(module) == (0, 4)
    page = (Path(__file__).parents[2] / "docs/reference/notebook.md").read_text(encoding="utf-8")
    (tmp_path / "examples").symlink_to(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["run"].summary["auc"] > 0.7 and len(names["answers"]) == 100


def test_the_river_adapter_takes_no_weight_for_a_stream_and_a_duration_for_an_amount():
    model = DriftChainClassifier()
    for minutes in range(300):
        model.learn_one({"wait": timedelta(minutes=minutes * 37 % 300)}, minutes * 37 % 300 > 150, "shop")
    assert [model.predict_one({"wait": np.timedelta64(seconds, "s")}) for seconds in (601, 17_001)] == [False, True]
    for weighted in (
        lambda: model.learn_one({}, True, 2.0),
        lambda: model.learn_many(FRAME[["x"]], FRAME["label"], FRAME["y"]),
    ):
        with pytest.raises(TypeError, match="sample weights"):
            weighted()
    with pytest.raises(ValueError, match="none of the columns"):
        model.predict_many(FRAME[["x"]])


def test_a_frame_with_no_labels_is_warned_of_even_after_a_model_that_had_some():
    first = backtest(pd.DataFrame({"amount": [5, 900, 12, 750, 900] * 50, "label": [0, 1, 0, 1, 0] * 50}))
    with pytest.warns(UserWarning, match="no label was found"):
        backtest(pd.DataFrame({"amount": [7, 800] * 5, "label": None}), load_state=first.model)
