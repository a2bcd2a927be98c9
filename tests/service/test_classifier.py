import copy
import datetime
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, evaluate, linear_model, metrics, preprocessing

from driftchain.service import DriftChainClassifier, classifier
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.streams.batch import batch_of
from driftchain.streams.event import LABEL, Event
from scripts.state_fixture import FOLDER
from tests.harness.drifting_samples import drifting

DATA = drifting(1500, 0.05, seed=0)
ROWS = [
    (dict(zip("abcdef", x, strict=True)), y > 0, {"stream": f"s{stream}"})
    for x, y, stream in zip(DATA.X.tolist(), DATA.y.tolist(), DATA.stream, strict=True)
]


def run(model, rows, delay=0):
    """The probability of True that was served for each row."""
    served = []
    for index, (x, _, stream) in enumerate(rows):
        served.append(model.predict_proba_one(x, **stream).get(True, 0.0))
        if index >= delay:
            x, y, stream = rows[index - delay]
            model.learn_one(dict(x), y, **stream)
    return served


@pytest.mark.slow
def test_rivers_own_checks_pass():
    assert not DriftChainClassifier()._unit_test_skips()
    checks.check_estimator(DriftChainClassifier())


def test_with_a_delay_it_beats_a_linear_model_in_rivers_evaluation():
    def score(model, rows):
        return evaluate.progressive_val_score(copy.deepcopy(rows), model, metrics.LogLoss(), delay=20).get()

    linear = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    assert score(DriftChainClassifier(), ROWS) < score(linear, [row[:2] for row in ROWS])


def test_delayed_labels_join_their_predictions_as_in_the_service():
    model, delay, events = DriftChainClassifier(), 30, []
    for x, y, stream in ROWS[-20:]:
        model.learn_one(x, y, **stream)
        events.append(Event("labelled", stream["stream"], None, x, y))
    # Too few for the forest. That reads each stream's last values, which the classifier hears of only with a label.
    for index, (x, _, stream) in enumerate(ROWS[:250]):
        events.append(Event(index, stream["stream"], None, x))
        if index >= delay:
            _, y, stream = ROWS[index - delay]
            events.append(Event(index - delay, stream["stream"], None, {}, y, LABEL))
    answers = Engine(EngineConfig(step=model.step)).process(batch_of(events)).predictions
    expected = answers.probabilities[-250:, answers.classes.index(True)]
    np.testing.assert_allclose(run(model, ROWS[:250], delay), expected, atol=1e-6)


def test_asking_changes_no_later_answer():
    quiet, asked = DriftChainClassifier(), DriftChainClassifier()
    for start in range(0, 400, 50):
        for x, _, stream in ROWS[start : start + 50 : 5] + ROWS[-3:]:
            asked.predict_proba_one(x, **stream)
        asked.predict_one({"a": 1e9, "unheard of": "x", "0": 3}, stream="elsewhere")
        np.testing.assert_allclose(*(run(model, ROWS[start : start + 50]) for model in (asked, quiet)), atol=1e-6)


def test_no_label_is_lost_when_too_many_predictions_wait(monkeypatch):
    monkeypatch.setattr(classifier, "MAX_WAITING", 16)
    model = DriftChainClassifier()
    run(model, ROWS[:200], delay=40)
    assert pickle.loads(pickle.dumps(model)).__getstate__()["_model"]["scheduler"]["labels"] == 160
    assert len(model._waiting) <= 16


def test_batches_give_what_single_rows_do():
    one, many = DriftChainClassifier(), DriftChainClassifier()
    frame, streams = pd.DataFrame([x for x, _, _ in ROWS]), pd.Series([row[2]["stream"] for row in ROWS])
    assert many.predict_many(frame[-2:]).tolist() == [None, None]
    many.learn_many(frame[:400], pd.Series(DATA.y[:400] > 0), streams[:400])
    for x, y, stream in ROWS[:400]:
        one.learn_one(x, y, **stream)
    expected = pd.DataFrame([one.predict_proba_one(x, **stream) for x, _, stream in ROWS[400:420]], range(400, 420))
    pd.testing.assert_frame_equal(many.predict_proba_many(frame[400:420], streams[400:420]), expected, atol=1e-6)
    assert many.predict_many(frame[400:420], streams[400:420]).tolist() == expected.idxmax(axis=1).tolist()


def test_it_takes_frames_in_a_pipeline():
    frame, labels = pd.DataFrame([x for x, _, _ in ROWS[:200]]), pd.Series(DATA.y[:200] > 0)
    pipeline, alone = compose.Select("a", "b") | DriftChainClassifier(), DriftChainClassifier()
    pipeline.learn_many(frame, labels), alone.learn_many(frame[["a", "b"]], labels)
    pd.testing.assert_frame_equal(pipeline.predict_proba_many(frame), alone.predict_proba_many(frame[["a", "b"]]))


def test_a_row_of_a_mixed_frame_is_the_same_event_as_its_dict():
    columns = {
        "b": [0.5, np.nan, 2.0],
        7: [1, 2, 3],
        "a": np.float32([0.1, 0.2, np.nan]),
        "text": ["x", None, "4.5"],
        "flag": [True, False, True],
        "count": pd.array([1, None, 3], "Int64"),
        "nested": [{"u": 1}, None, {"u": 2, "v": "w"}],
    }
    model, frame = DriftChainClassifier(), pd.DataFrame(columns)
    model.learn_many(frame, pd.Series([True, False, True]))
    model.predict_proba_many(frame)
    assert len(model._waiting) == 3
    for row in frame.to_dict("records"):
        model.learn_one(row, True)
    assert not model._waiting


def test_a_pickle_carries_on_with_its_waiting_predictions():
    model = DriftChainClassifier()
    run(model, ROWS[:300], delay=20)
    restored = pickle.loads(pickle.dumps(model))
    for each in model, restored:
        for x, y, stream in ROWS[280:300]:
            each.learn_one(x, y, **stream)
    np.testing.assert_allclose(run(restored, ROWS[300:450]), run(model, ROWS[300:450]), atol=1e-9)


def test_a_pickle_of_the_first_release_answers_as_it_did():
    model = pickle.loads(gzip.decompress((FOLDER / "format-1.pickle.gz").read_bytes()))
    served = [model.predict_proba_one({"amount": amount, "card": "a"}, stream="s0")[True] for amount in (3, 9, 10)]
    assert served == pytest.approx([0.00378, 0.0102, 0.8897], abs=1e-4)


def test_features_may_be_of_any_python_type():
    def rough(x):
        moment = datetime.datetime(2026, 1, 1) + datetime.timedelta(x["a"])
        plain = {"a": np.float64(x["a"]), "b": repr(x["b"]), 3: [x["c"], {"d": x["d"]}], "high": np.bool_(x["e"] > 0)}
        return plain | {"at": moment, "none": None, "nan": float("nan"), "na": pd.NA}

    def clean(x):
        return {"a": x["a"], "b": x["b"], "3.0": x["c"], "3.1.d": x["d"], "high": float(x["e"] > 0)}

    served = [run(DriftChainClassifier(), [(read(x), *rest) for x, *rest in ROWS[:150]], 5) for read in (rough, clean)]
    assert served[0] == served[1]


def test_labels_are_told_apart_as_python_does_and_limited():
    model = compose.Discard("noise") | DriftChainClassifier(max_classes=3)
    for label in 1, "1", ("a", 2), 1.0:
        model.learn_one({"x": 1, "noise": 2}, label)
    assert list(model.predict_proba_one({"x": 1})) == [1, "1", ("a", 2)]
    for label, cause in ("more", "max_classes"), (None, "missing"), (float("nan"), "missing"):
        with pytest.raises(ValueError, match=cause):
            model.learn_one({"x": 1}, label)


@pytest.mark.parametrize("step", ["1h", 0, 10**6])
def test_a_step_is_a_count_of_labels(step):
    with pytest.raises(ValueError, match="step"):
        DriftChainClassifier(step=step)
