"""The positive class, flags, reasons and `compare`, as a user meets them."""

import json

import numpy as np
import pytest
from sklearn import metrics

from driftchain.service.engine.flag_budget import FlagBudget
from driftchain.streams.batch import batch_of
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.messages import event_record
from tests.service.commands import as_json, driftchain, json_lines, write_csv
from tests.service.drifting import engine, event

ODD_NAME = 'amount "%s" <b>€'


def payments(count=6000):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, count)).round(3)
    labels = np.where(random.logistic(size=count) < 2 * x - 5, "fraud", "good")
    labels[0], old = "fraud", (1 / (1 + np.exp(3 - x - y))).round(2)
    return [
        dict(zip((ODD_NAME, "y", "old", "label"), row, strict=True))
        for row in zip(*(each.tolist() for each in (x, y, old, labels)), strict=True)
    ]


ROWS = payments()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("decisions") / "payments.csv", ROWS)


def test_the_figures_are_scikit_learns_on_the_answers_that_were_written(file, tmp_path):
    flags = "--threshold", 0.2, "--positive", " Fraud", "--compare", "old", "--reasons", 1, "--label-delay", 50
    summary = as_json(
        "backtest", file, *flags, "--predictions", tmp_path / "out.jsonl", "--report", tmp_path / "r.html"
    )
    answers = json_lines(tmp_path / "out.jsonl")
    assert all((answer["flagged"], answer["reasons"]) == (False, []) for answer in answers[:50])
    answers, rows = answers[50:], ROWS[50:]
    labels, old = np.array([row["label"] == "fraud" for row in rows]), np.array([row["old"] for row in rows])
    ours, flagged = np.array([(answer["probabilities"]["fraud"], answer["flagged"]) for answer in answers]).T
    np.testing.assert_array_equal(flagged, ours > 0.2)
    for figures, scores in (summary, ours), (summary["compare"], old):
        assert figures["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-4)
        assert figures["average_precision"] == pytest.approx(metrics.average_precision_score(labels, scores), abs=1e-3)
    assert (summary["precision"], summary["recall"]) == pytest.approx(
        (labels[flagged > 0].mean(), flagged[labels].mean()), abs=1e-6
    )
    assert summary["compare"]["precision"] == pytest.approx(
        labels[np.argsort(-old)[: int(flagged.sum())]].mean(), abs=0.02
    )
    assert (summary["flagged"], summary["unanswered"], summary["columns"], summary["warnings"]) == (
        flagged.sum(),
        50,
        2,
        [],
    )
    assert {answer["reasons"][0]["feature"] for answer in answers[-3000:] if answer["flagged"]} == {ODD_NAME}
    assert summary["importance"][0]["feature"] == ODD_NAME
    page = (tmp_path / "r.html").read_text()
    assert "<b>€" not in page and page.index("Average precision") < page.index("Accuracy") and "compared model" in page


def test_by_default_the_rarer_class_is_ranked_and_leads_the_summary(file):
    """The first label is the rare one, so the model starts out with the other for its positive class."""
    named, default = (
        as_json("backtest", file, "--ignore", "old", "--step", 100, *more) for more in (["--positive", "fraud"], [])
    )
    assert default["ranked"]["positive"] == "fraud" and default["flagged"] is default["precision"] is None
    assert default["auc"] == pytest.approx(named["auc"], abs=0.01)
    assert driftchain("backtest", file).stdout.split()[:2] == ["average", "precision"]


def test_settings_that_had_no_effect_are_named(file):
    warnings = as_json("backtest", file, "--positive", "1", "--entities", "card")["warnings"]
    assert warnings == [
        "positive is '1', but no label was; the classes are 'fraud', 'good'",
        "entities: 'card' matches no feature",
    ]
    assert "no probability from 0 to 1 in 'y'" in as_json("backtest", file, "--compare", "y")["warnings"][0]
    with pytest.raises(UserError, match="--compare 'older' matches no column"):
        driftchain("backtest", file, "--compare", "older")
    with pytest.raises(UserError, match="not both"):
        driftchain("backtest", file, "--threshold", 0.1, "--flag-rate", 0.1)


@pytest.mark.parametrize(
    ("compare", "shape"),
    [
        ("Old", lambda x, old: {"x": x, "old": old}),
        ("old", lambda x, old: {"features": {"x": x}, "old": str(old)}),
        ("old", lambda x, old: {"features": {"x": x, "old": old}}),
        ("risk.old", lambda x, old: {"x": x, "risk": {"old": old}}),
    ],
)
def test_the_compared_field_is_no_feature_in_any_shape_and_is_sent_on(compare, shape):
    decoder = Decoder("t", config := TopicConfig(compare=compare))
    values = [json.dumps(shape(1.0, 0.25)).encode()] * 3
    for _ in range(3):  # later rounds take the decoder's fast path
        batch = decoder.decode(list(map(decoder.parse, values))).batch
        assert batch.cells.tolist() == [{"x": 1.0, "$compare": 0.25}] * 3
    sent = event_record(next(iter(batch)), config)[1]
    assert decoder.decode([decoder.parse(sent)]).batch.cells.tolist() == batch.cells.tolist()[:1]


def test_an_effect_is_the_change_in_log_odds_from_a_typical_value():
    (model := engine(reasons=2, positive="fraud", entities=[])).process(
        [event(n, row["label"], x=row[ODD_NAME], y=row["y"]) for n, row in enumerate(ROWS)]
    )
    typical = model.state()["model"]["explainer"]["causes"]["typical_cells"][0]
    answers = model.predict(batch_of([event(0, x=x, y=1.0) for x in (2.5, -2.0, typical)]))
    log_odds = np.log(answers.probabilities[:, 0] / answers.probabilities[:, 1])
    assert abs(typical) < 0.5 and [reasons[0].feature for reasons in answers.reasons] == ["x", "x", "y"]
    assert [reasons[0].effect for reasons in answers.reasons[:2]] == pytest.approx(log_odds[:2] - log_odds[2], abs=1e-3)


def test_among_many_classes_reasons_are_for_the_prediction_and_nothing_is_ranked():
    random = np.random.default_rng(0)
    events = [
        event(n, int(row.argmax()), **dict(zip("abc", row.tolist(), strict=True)))
        for n, row in enumerate(random.normal(size=(3000, 3)))
    ]
    model = engine(reasons=1, step=500)
    assert model.process(events).drift[-1]["ranked"] is None
    answers = model.predict(batch_of([event(0, **dict.fromkeys("abc", 0.0) | {name: 2.5}) for name in "abc"]))
    assert [(reasons[0].feature, reasons[0].effect > 1) for reasons in answers.reasons] == [
        (name, True) for name in "abc"
    ]


@pytest.mark.parametrize("scores", ["steady", "jumps", "climbs", "equal"])
def test_a_budget_holds_each_day_whatever_the_scores_do_and_goes_to_the_highest(scores):
    random, days = np.random.default_rng(0), np.arange(100_000) / 5000
    noise = random.normal(size=len(days))
    log_odds = {"steady": noise, "jumps": noise + 6 * (days % 7 > 3.5), "climbs": noise + days / 2, "equal": 0 * noise}[
        scores
    ]
    flagged = FlagBudget(0.01).flag(1 / (1 + np.exp(6 - log_odds)), days * 86_400, days >= 0)
    assert flagged.reshape(20, -1).mean(axis=1) == pytest.approx(0.01, rel=0.2)
    assert scores == "equal" or np.median(noise[flagged]) > 2.2


def test_flags_go_to_the_rarer_class_even_if_it_came_first():
    events = [event(n, row["label"], x=row[ODD_NAME]) for n, row in enumerate(ROWS[:1000])]
    assert engine(threshold=0.5).process(events).predictions.flagged[16:].mean() < 0.05


def test_check_names_a_positive_class_that_never_comes(file, monkeypatch):
    monkeypatch.setenv("DRIFTCHAIN_POSITIVE", "bad")
    assert "positive is 'bad'" in driftchain("check", file).stdout
