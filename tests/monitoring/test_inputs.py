"""Alarms that need no labels."""

import json

import msgspec
import numpy as np
import pytest

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.monitoring.inputs.routines import Routines
from driftchain.service.monitoring.messages import AlarmMessage, RecoveredMessage
from driftchain.streams.state.snapshots import Snapshot, seal, unseal
from tests.harness.incidents import BREAKS, DAY, HOUR, MONDAY, Orders, outline

AT, UNTIL = 4000, 6000


def orders(count=7500, **settings):
    return Orders(count, **{"shops": 8, "delay": 2 * HOUR} | settings)


def about_input(feed):
    messages = [each for each in feed.episodes(features="linear") if each["about"] == "input"]
    for message in messages:
        kind = AlarmMessage if message["kind"] == "alarm" else RecoveredMessage
        assert msgspec.json.decode(json.dumps(message, allow_nan=False), type=kind) == message
    return messages


@pytest.mark.parametrize(
    ("kind", "shop"),
    [(kind, None) for kind in BREAKS if kind != "silent"] + [("silent", 3), ("cents", 3), ("unknown", 3)],
)
def test_a_fault_is_named_soon_and_stays_open_while_it_lasts(kind, shop):
    alarm, recovery = about_input(orders().break_feed(kind, AT, UNTIL, shop))
    (test, field), stream = BREAKS[kind], None if shop is None else f"shop-{shop}"
    assert outline([alarm, recovery]) == [("alarm", stream, test), ("recovered", stream, "restored")]
    assert not field or (alarm["evidence"]["field"] == field and field in alarm["summary"])
    assert AT < alarm["events"] < AT + 500 and abs(alarm["evidence"]["since_event"] - AT) < 150
    assert UNTIL - 300 < recovery["events"] < UNTIL + 700


def test_a_new_unit_is_given_its_size():
    alarm, _ = about_input(orders().break_feed("cents", AT, UNTIL))
    assert 70 <= alarm["evidence"]["fields"][0]["times_usual"] <= 200


@pytest.mark.parametrize("kind", ["missing", "stuck", "cents"])
def test_a_field_that_the_answers_do_not_depend_on_raises_nothing(kind):
    assert about_input(orders().break_feed(kind, AT, field="noise")) == []


def test_one_fault_in_several_streams_is_the_models():
    feed = orders(shops=24)
    for shop in range(6):
        feed.break_feed("missing", AT, shop=shop)
    assert [each["scope"] for each in about_input(feed)].count("model") == 1
    assert len(about_input(feed)) <= 3


def test_a_shop_that_closes_every_night_is_an_alarm_once_until_it_stays_closed():
    feed = orders(14_000, per_hour=100)
    for day in range(1, 6):
        closed = MONDAY + day * DAY + np.array([0, 8 * HOUR if day < 5 else 19 * HOUR])
        feed.break_feed("silent", *feed.times.searchsorted(closed).tolist(), shop=3)
    alarms = [each["time"][:13] for each in about_input(feed) if each["kind"] == "alarm"]
    assert len(alarms) == 2 and alarms[0] < "2026-03-03T08" and alarms[1] > "2026-03-07T08"


def test_a_weekend_explains_the_next_one_and_no_other_day():
    routines = Routines()
    routines.note("shop", 5 * DAY, 7 * DAY)
    assert routines.explain("shop", 12 * DAY, 14 * DAY, 0)
    assert not routines.explain("shop", 12 * DAY, 15 * DAY, 0)
    assert not routines.explain("shop", 9 * DAY, 9.5 * DAY, 0)


def test_a_fault_that_lasts_a_month_is_taken_as_normal():
    messages = about_input(orders(17_000, per_hour=15).break_feed("missing", AT))
    assert outline(messages) == [("alarm", None, "missing"), ("recovered", None, "settled")]


def test_an_alarm_is_open_while_most_records_are_rejected():
    engine = Engine(EngineConfig())
    assert [each for _ in range(200) for each in engine.note_rejects(70, {"bad_time": 30})] == []
    [alarm] = [each for _ in range(200) for each in engine.note_rejects(30, {"bad_time": 60, "bad_json": 10})]
    assert (alarm["evidence"]["test"], alarm["evidence"]["reason"]) == ("rejects", "bad_time")
    assert outline(engine.note_rejects(500, {})) == [("recovered", None, "restored")]


@pytest.mark.slow
def test_neither_batches_nor_restarts_change_what_is_said_of_a_bad_week():
    feed = orders(30_000, rate=0.05).change_rule(20_000)
    for number, kind in enumerate(BREAKS):
        feed.break_feed(kind, at := AT + 1500 * number, at + 900, 3 if kind in ("silent", "stuck") else None)
    config = EngineConfig(features="linear")
    engine, pieces = Engine(config), []
    for number, batch in enumerate(feed.batches(37)):
        pieces += engine.process(batch).drift
        if number % 11 == 0:
            engine = Engine(config, unseal(seal(Snapshot({}, engine.state())), Snapshot).state)
    assert pieces == feed.play(features="linear").drift
    assert len({each["evidence"]["test"] for each in pieces if each["kind"] == "alarm"}) >= 8


def test_an_old_fault_of_no_weight_does_not_date_a_new_one():
    feed = orders().break_feed("stuck", 2000, field="noise").break_feed("missing", AT, UNTIL)
    alarm, _ = about_input(feed)
    assert abs(alarm["evidence"]["since_event"] - AT) < 20 and "noise" not in alarm["summary"]
