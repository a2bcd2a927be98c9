"""The traits by their definitions, and the table that holds the entities."""

from types import SimpleNamespace

import numpy as np
import pytest

from driftchain.models.memory import memory, table
from driftchain.models.memory.entities import HOUR, STREAM
from driftchain.models.memory.memory import Memory
from driftchain.models.memory.plan import ACTIVITY, LABELS
from driftchain.models.memory.quick_math import quick_log
from driftchain.models.online.served import Served
from driftchain.streams.state.snapshots import Sealing, seal, unseal

CARD, AMOUNT, COUNTRY = range(3)
NEW, DAY = 1e9, 86_400.0


class Cards:
    """A memory that has surveyed payments by cards 0 to 99, all of the class 0."""

    def __init__(self, saved=None, width=3):
        columns = SimpleNamespace(is_text=[True, False, True] + [False] * (width - 3), ids=None, has_memory=True)
        self.memory, self.random, self.width = Memory(columns, saved), np.random.default_rng(0), width
        self.memory.name_stream(0, 1.0)
        if not saved:
            self.label(self.pay_many(self.random.integers(100, size=1024)), 0)

    def rows(self, cells, times):
        served = Served(np.array(cells, float), np.zeros(len(cells), np.int64), 1, 0, 2)
        served.times[:] = times
        return served

    def take(self, served, label, chance=np.nan):
        rows = np.arange(len(served.streams))
        self.memory.run(
            served, rows, served.streams, np.full(len(rows), label), lambda rows, _: np.full(len(rows), 1 - chance)
        )
        return served

    def label(self, served, label, chance=np.nan):
        return self.take(served, label, chance)

    def pay(self, time, amount=10.0, country=0, card=NEW):
        return self.take(self.rows([[card, amount, country]], time), -1)

    def pay_many(self, cards, time=0.0):
        cells = self.random.normal(50, 10, (len(cards), self.width))
        cells[:, CARD], cells[:, COUNTRY] = cards, self.random.integers(4, size=len(cards))
        return self.take(self.rows(cells, time), -1)

    def traits(self, served, about, whose=CARD):
        return served.traits[:, (self.memory.subjects == (whose, about)).all(axis=1)].squeeze()

    def knows(self, cards):
        self.memory.recall(served := self.rows([[card, 1, 0] for card in cards], 0), served.streams)
        return self.traits(served, ACTIVITY)[..., 0] > 0.1


def test_the_quick_logarithm_is_close_and_keeps_the_order():
    numbers = np.exp(np.linspace(-30, 30, 20_001))
    assert np.abs((logs := quick_log(numbers)) - np.log(numbers)).max() < 0.006 and (np.diff(logs) > 0).all()


def test_only_the_column_with_many_values_is_an_entity():
    cards = Cards()
    assert cards.memory.entities == {CARD: 100}
    assert {about for whose, about in cards.memory.subjects if whose == CARD} == {
        ACTIVITY,
        LABELS,
        AMOUNT,
        COUNTRY,
        HOUR,
    }


def test_activity_counts_the_earlier_events_and_fades():
    cards = Cards()
    first, *_, burst, later = (cards.traits(cards.pay(time), ACTIVITY) for time in (0, 1, 2, 3, 4, DAY))
    assert not first[:5].any() and np.isnan(first[5:]).all()
    np.testing.assert_allclose(burst[:4], [np.log(5), 2, 2, 2], atol=0.01)
    assert later[1] < 0.01 and 2 < later[3] < 5**0.5 and later[5] == pytest.approx(np.log(DAY), abs=0.01)


def test_a_number_is_set_against_the_cards_own_usual_which_an_outlier_hardly_moves():
    cards = Cards()
    for time in range(20):
        cards.pay(time, 200 + time % 2)
    usual, odd, again = (cards.traits(cards.pay(30, amount), AMOUNT) for amount in (200.5, 2000, 200.5))
    assert abs(usual[1]) < 0.1 and odd[1] > 100 and abs(again[1]) < 0.5
    assert again[2] == pytest.approx(-odd[2], rel=1e-3)


def test_a_category_is_the_more_surprising_the_less_the_card_has_had_it():
    cards = Cards()
    for country in [0] * 30 + [1] * 3 + [0]:
        cards.pay(0, country=country)
    cards.memory.recall(served := cards.rows([[NEW, 1, country] for country in range(3)], 0), served.streams)
    surprises, places, distinct = cards.traits(served, COUNTRY).T
    assert (np.diff(surprises) > 1).all() and places.tolist() == [0, 1, 8] and (distinct == 2).all()


def test_a_run_of_positives_is_timed_from_its_first_event_and_a_negative_ends_it():
    cards = Cards()
    paid = [cards.pay(day * DAY) for day in range(4)]
    for served, label in zip(paid[:3], (0, 1, 1), strict=True):
        cards.label(served, label, chance=0.01)
    _, _, run, last, first, surprise = cards.traits(cards.pay(10 * DAY), LABELS)
    assert (run**2, surprise) == pytest.approx((2, -np.log(0.01)), abs=0.01)
    np.testing.assert_allclose(np.exp(20 - np.array([last, first])) / DAY, [8, 9], rtol=0.01)
    cards.label(paid[3], 0)
    assert cards.traits(cards.pay(10 * DAY), LABELS)[2:].tolist() == [-1, last, 0, 0]


def test_a_streams_levels_do_not_depend_on_its_unit_or_its_size():
    def last_traits(unit, offset):
        cards = Cards()
        cards.memory.retire_streams(np.array([0]))
        return [cards.traits(cards.pay(0, unit * amount + offset), AMOUNT, STREAM) for amount in (3, 5, 4, 5, 3, 9)][-1]

    assert (last_traits(1, 0) > 2).all()
    np.testing.assert_allclose(last_traits(1000, 5e6), last_traits(1, 0), rtol=1e-5)


def test_a_full_table_lets_the_idle_go_and_keeps_the_active(monkeypatch):
    monkeypatch.setattr(table, "MOST_ROWS", 2000)
    cards = Cards()
    for day in range(1, 30):
        cards.pay_many(np.append(np.arange(50), 1000 * day + np.arange(500)), day * DAY)
    assert cards.memory.entities == {CARD: 2000}
    assert cards.knows(np.arange(50)).all() and cards.knows(29_000 + np.arange(500)).mean() > 0.99
    assert not cards.knows(np.arange(50, 100)).any()
    assert cards.knows([1000 * day + card for day in range(1, 30) for card in range(500)]).sum() == 1950


def test_a_field_that_never_comes_back_is_dropped_and_its_rows_are_used_again(monkeypatch):
    monkeypatch.setattr(memory, "TRIAL_EVENTS", 2000)
    columns, none = SimpleNamespace(is_text=[True, True], ids=None, has_memory=True), np.zeros(0, np.int64)
    cards = Cards()
    cards.memory = Memory(columns)
    cards.memory.name_stream(0, 1.0)
    cards.take(cards.rows([[event, event % 50] for event in range(4000)], 0), -1)
    assert len(cards.memory.let_go(none, none)) and cards.memory.entities == {1: 50}
    rows = len(cards.memory.state()["table"]["rows"])
    cards.take(cards.rows([[4000 + event, 50 + event // 2] for event in range(2000)], 0), -1)
    assert cards.memory.entities == {1: 1050} and len(cards.memory.state()["table"]["rows"]) == rows


def test_useless_habits_make_way_for_columns_that_have_not_been_tried():
    cards = Cards(width=12)

    def habits():
        return {about for whose, about in cards.memory.subjects.tolist() if whose == CARD and about >= 0}

    before, useful = habits(), (cards.memory.subjects == (CARD, AMOUNT)).all(axis=1)
    cards.memory.let_go(np.zeros(0, np.int64), np.flatnonzero(~useful))
    cards.pay_many(100 + np.arange(8192) % 100)
    assert habits() & before == {AMOUNT} and len(habits()) == table.HABITS
    # Card 0 last came when those slots were the other columns'.
    served = cards.pay_many([0, 0])
    assert all(
        np.isnan(own := cards.traits(served, column))[0].all() and np.isfinite(own[1]).all()
        for column in habits() - before
    )


def test_a_snapshot_in_pieces_holds_the_rows_as_they_were_when_it_began(monkeypatch):
    monkeypatch.setattr(table, "PIECE_ROWS", 100)
    monkeypatch.setattr(table, "MOST_ROWS", 6000)
    cards = Cards()
    cards.pay_many(np.arange(2000))
    at_once, sealing, turns = seal(cards.memory.state()), Sealing(cards.memory.state(frozen=True)), 0
    while not sealing.advance(1):  # meanwhile rows change, the table grows, and then it evicts
        turns += 1
        cards.label(cards.pay_many(cards.random.integers(1000 * turns, size=600), turns), turns % 2)
    assert turns == 20 and cards.memory.entities == {CARD: 6000}
    assert seal(Cards(unseal(sealing.sealed, dict)).memory.state()) == at_once != seal(cards.memory.state())
