"""A model's shards with no broker."""

import copy
import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.shards import dividing, post
from driftchain.service.engine.waiting import store
from driftchain.service.runtime.saving import load_engine, save_engine
from driftchain.streams.batch import batch_of
from driftchain.streams.event import EVENT_OR_LABEL, LABEL, Event
from driftchain.streams.messages import drift_message
from driftchain.streams.state.shelf import Shelf
from tests.harness.shards import Shards

START, NOTHING = 1_800_000_000.0, batch_of([])
DRIFT = jsonschema.Draft202012Validator(json.loads((Path(__file__).parents[2] / "docs/schemas/drift.json").read_text()))


def x_of(number):
    return (number * 7919 % 1009) / 504 - 1


def events(numbers, rule=None, **more):
    return [Event(n, f"s{n % 5}", START + 60 * n, {"x": x_of(n), **more}, rule and int(rule(x_of(n)))) for n in numbers]


def labels(numbers, rule=lambda x: x > 0):
    return [Event(n, "", None, {}, int(rule(x_of(n))), LABEL, names_stream=False) for n in numbers]


def scatter(shards, records, size=200, seed=0):
    homes = np.random.default_rng(seed).integers(len(shards.engines), size=len(records))
    for start in range(0, len(records), size):
        shards.round(batch_of(records[start : start + size]), homes[start : start + size])


def settle(shards):
    for _ in range(4):
        shards.round(NOTHING, np.zeros(0))


def chance_of_one(engine, x):
    answer = engine.predict(batch_of([Event("", "new", None, {"x": x})]))
    return answer.probabilities[0, answer.classes.index(1)]


@pytest.mark.parametrize("delay", [-500, -1, 0, 300])
def test_every_label_is_learned_once_wherever_and_whenever_it_lands(delay):
    shards, count = Shards(EngineConfig(step=100), 4), 2000
    timed = [
        *zip(range(count), events(range(count)), strict=True),
        *zip(range(delay, count + delay), labels(range(count)), strict=True),
    ]
    scatter(shards, [record for _, record in sorted(timed, key=lambda pair: pair[0])])
    settle(shards)
    assert (shards.count("events"), shards.count("labels_learned")) == (count, count)
    assert [shards.count(f"labels_{name}") for name in ("duplicate", "corrected", "unmatched")] == [0, 0, 0]
    assert shards.gauge("waiting_events") == shards.gauge("waiting_labels") == 0


def test_a_correction_follows_its_label_and_an_offer_made_again_does_not_undo_it():
    shards = Shards(EngineConfig(), 2)
    shards.work(0, batch_of(events([1])))
    shards.work(1, batch_of(labels([1], lambda x: 0)))  # it offers, and offers again for the announcement
    shards.work(0, NOTHING)
    shards.work(1, batch_of(labels([1], lambda x: 1)))
    settle(shards)
    own = shards.engines[0]
    assert [own.counts[f"labels_{name}"] for name in ("learned", "corrected", "duplicate")] == [1, 1, 0]
    assert own.join.spellings.labels[own.store.ledger.entries["label"][0]] == 1


def test_no_wait_ends_while_another_shard_may_still_hold_its_label():
    shards = Shards(EngineConfig(label_wait="1h", unlabelled_as=0), 2)
    for start in range(0, 1000, 100):
        shards.work(0, batch_of(events(range(start, start + 100))))
    assert shards.count("labels_assumed") == 0
    shards.work(1, batch_of(labels(range(0, 1000, 10), lambda x: 1)))
    for start in range(1000, 2000, 100):
        shards.work(0, batch_of(events(range(start, start + 100))))
        shards.work(1, NOTHING)
    assert shards.count("labels_too_late") == 0
    assert shards.count("labels_learned") - shards.count("labels_assumed") == 100
    assert shards.count("labels_assumed") > 1500


def test_a_label_with_notes_is_not_answered_by_a_shard_that_has_no_events():
    shards = Shards(EngineConfig(), 2)
    shards.work(0, batch_of(events(range(10))))
    noted = [Event(n, "", None, {"cost": 5.0}, 1, EVENT_OR_LABEL, names_stream=False) for n in range(10)]
    shards.work(0, batch_of(noted[:1]))
    shards.work(1, NOTHING)
    shards.work(1, batch_of(noted[1:]))
    settle(shards)
    assert (shards.count("events"), shards.count("labels_learned")) == (10, 10)


def test_a_shard_with_no_labels_learns_from_the_others_whose_columns_and_classes_came_in_another_order():
    shards = Shards(EngineConfig(step=100), 2)
    shards.work(1, batch_of([Event(-1, "s", START, {"a": 1.0, "z": 2.0}, 1)]))
    for start in range(0, 1000, 100):
        shards.work(0, batch_of(events(range(start, start + 100), lambda x: x > 0)))
        shards.work(1, NOTHING)
    assert chance_of_one(shards.engines[1], -0.8) < 0.1 and chance_of_one(shards.engines[1], 0.8) > 0.9
    assert shards.count("labels_learned") == 1001


def test_a_busy_shard_gets_no_more_lessons_from_seven_others_than_from_one():
    taken = []
    for count in 2, 8:
        shards = Shards(EngineConfig(features="linear", step=2000), count)
        for engine in shards.engines:
            engine.outbox._allowance = 0
        scatter(shards, events(range(2000 * count), lambda x: x > 0), size=1000 * count)
        settle(shards)
        taken.append(shards.engines[0].model.ensemble.labels / shards.engines[0].counts["labels_learned"])
    assert taken == pytest.approx([1.05, 1.05], abs=0.01)


def test_a_change_that_every_shard_sees_is_one_episode_in_one_series_of_steps():
    shards = Shards(EngineConfig(step=200), 3)
    scatter(shards, events(range(6000), lambda x: x > 0) + events(range(6000, 24_000), lambda x: x < 0))
    for message in shards.drift:
        DRIFT.validate(json.loads(drift_message(message)))
    assert all(engine.monitor.episodes for engine in shards.engines)
    alarms = [message for message in shards.drift if message.get("scope") == "model"]
    assert [message["kind"] for message in alarms] == ["alarm", "recovered"]
    assert alarms[0]["episode"] == alarms[1]["episode"] and 5700 < alarms[0]["events"] < 6600
    steps = [message for message in shards.drift if message["kind"] == "step"]
    assert [step["step"] for step in steps] == list(range(len(steps)))
    assert 23_000 < sum(step["labels"] for step in steps) <= 24_000 and steps[-1]["events"] > 23_000
    assert steps[-1]["quality"]["accuracy"] > 0.9
    assert [bool(engine.outlook.latest_step) for engine in shards.engines] == [True, False, False]


def test_an_alarm_of_a_shard_whose_state_is_replaced_gets_its_recovery():
    shards = Shards(EngineConfig(step=200), 2)
    shards.work(1, batch_of(events(range(3000), lambda x: x > 0) + events(range(3000, 3100), lambda x: x < 0)))
    shards.work(0, NOTHING)
    [alarm] = shards.engines[0].outlook.open_alarms
    shards.engines[1].renew("monitor")
    settle(shards)
    [recovery] = [message for message in shards.drift if message["kind"] == "recovered"]
    DRIFT.validate(json.loads(drift_message(recovery)))
    assert (recovery["episode"], recovery["outcome"]) == (alarm["episode"], "replaced")


def test_labels_that_stop_joining_raise_an_alarm_though_they_usually_land_on_another_shard():
    shards = Shards(EngineConfig(step=200), 3)
    sound = [record for n in range(6000) for record in events([n]) + labels([n - 20])]
    scatter(shards, sound)
    assert not shards.engines[0].outlook.open_alarms
    scatter(shards, [record for n in range(6000, 12_000) for record in events([n]) + labels([-n])])
    assert [alarm["evidence"]["test"] for alarm in shards.engines[0].outlook.open_alarms] == ["no_labels"]


def test_a_shard_that_replays_its_sifted_letters_becomes_the_same():
    shards = Shards(EngineConfig(step=100), 2)
    owner = shards.engines[0]
    follower = Engine(owner.config, copy.deepcopy(owner.state()))
    for start in range(0, 1200, 100):
        shards.work(1, batch_of(events(range(start, start + 50), lambda x: x > 0) + labels(range(start - 50, start))))
        batch, letters, shards.unread[0] = batch_of(events(range(start + 50, start + 100))), shards.unread[0], []
        owner.process(batch), follower.process(batch)
        sifted = [post.sifted(owner, letter) for letter in letters]
        assert post.read(owner, sifted).drift == post.read(follower, sifted).drift
    assert owner.counts == follower.counts and owner.counts["labels_learned"] == 550
    assert chance_of_one(owner, 0.1) == chance_of_one(follower, 0.1)


def test_waiting_events_move_to_another_shard_with_their_cells_and_in_order(monkeypatch):
    monkeypatch.setattr("driftchain.service.engine.shards.merging.ROWS_IN_MEMORY", 64)
    config = EngineConfig(step=100, label_wait="1d")
    heir, other = Engine(config), Engine(config)
    heir.process(batch_of(events(range(0, 1000, 2)) + labels([0])))
    other.process(batch_of(events(range(1, 1000, 2), a="first column") + labels([1, 2, 5000], lambda x: 1)))
    dividing.take_waiting(heir, other)
    heir = load_engine(save_engine(heir))[0]
    assert (heir.gauges()["waiting_events"], heir.gauges()["waiting_labels"]) == (997, 1)
    assert (np.diff(heir.store.ledger.entries["since"][heir.store.ledger.entries["page"] >= 0]) >= 0).all()

    output = heir.process(batch_of(labels(range(3, 1000, 2))))
    times = np.concatenate([each.dates.answered_at for each in output.scored])
    assert np.array_equal(times[3:], START + 60 * np.arange(9, 1000, 2))
    assert chance_of_one(heir, -0.8) < 0.2 and chance_of_one(heir, 0.8) > 0.8
    heir.process(batch_of(events([3, 5000], a="first column")))
    assert (heir.counts["events_repeated"], heir.gauges()["waiting_labels"]) == (1, 0)


def test_an_entity_keeps_its_past_in_a_shard_that_has_other_slots_and_scales():
    def payments(cards, scale, **more):
        return batch_of(
            [
                Event(
                    f"{card}-{n}",
                    "s",
                    START + 600 * n,
                    {**more, "card": card, "amount": scale * (9.0 + n % 7 + len(card))},
                    0,
                )
                for n in range(60)
                for card in cards
            ]
        )

    def traits(engine):
        probe = batch_of([Event("", "s", START + 40_000, {"card": "b3", "amount": 200.0})])
        row = engine.model.predict(probe.cells, probe.streams, probe.times)[0].traits[0]
        return {name: value for name, value in zip(engine.model.meanings().traits, row, strict=True) if "card" in name}

    heir, other = (Engine(EngineConfig(entities=["card"])) for _ in range(2))
    heir.process(payments([f"a{n}" for n in range(30)], 8, age=1.0))
    first_hand = load_engine(save_engine(heir))[0]
    for engine in other, first_hand:
        engine.process(payments([f"b{n}" for n in range(20)], 10))
    before, expected = traits(heir), traits(first_hand)
    dividing.take_entities(heir, other)
    assert heir.entities == {"card": 50}
    after, own = (
        traits(heir),
        [name for name in expected if np.isfinite(expected[name]) and re.search("amount|-4", name)],
    )
    assert len(own) >= 11 and all(before[name] != after[name] for name in own[:2])
    assert [after[name] for name in own] == pytest.approx([expected[name] for name in own], rel=0.1, abs=0.02)


@pytest.mark.slow
def test_a_follower_writes_the_same_pages_as_its_owner_whenever_it_was_restored(monkeypatch):
    monkeypatch.setattr(store, "ROWS_IN_MEMORY", 3000)
    monkeypatch.setattr(store, "SMALLEST_PAGE", 1)
    monkeypatch.setattr(store, "PAGE_BYTES", 300_000)
    draw, records = np.random.default_rng(0), []
    for start in range(0, 150_000, 1000):
        records += events(range(start, start + 1000), **({"note": "two words"} if start == 9000 else {}))
        records += labels([*range(max(start - 9000, 0), start - 8000), *draw.integers(start + 1000, size=300).tolist()])
    batch, shelf = batch_of(records), Shelf()
    owner, followers = Engine(EngineConfig(features="linear", step=1000), shelf=shelf), []
    for start in range(0, len(batch), 30_000):
        for part in range(start, start + 30_000, 1500):
            owner.process(batch[part : part + 1500])
        for follower in followers:
            follower.process(batch[start : start + 30_000])
            follower.store.write_pages()
        owner.store.write_pages()
        assert all(follower.pages == owner.pages for follower in followers)
        followers = [*followers[:2], load_engine(save_engine(owner))[0]]
    assert owner.pages[0].serial > 0
