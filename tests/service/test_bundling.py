import numpy as np

from driftchain.service.engine.shards.bundling import bundled, bundled_offers
from driftchain.streams.batch import coded
from driftchain.streams.state.letters import Keys, Offers, SharedLessons


def offers(labels, is_again=False):
    ids = np.array(list(labels))
    return Offers(Keys(ids, -ids), coded(list(labels.values())), ids / 2, ids % 2 == 0, is_again)


def lesson(column, stream, label):
    row, one = np.ones((1, 1), np.float32), np.ones(1)
    return SharedLessons(
        [(column, False)], [], row, row[:, :0], row[:, :0], coded([stream]), one, coded([label]), one, one
    )


def test_bundled_offers_keep_each_label_with_its_key_and_the_repeated_ones_last():
    first, again = bundled_offers([offers({1: "a", 2: 1}), offers({9: "z"}, True), offers({3: True, 4: "a"})])
    assert first.keys.ids.tolist() == (-first.keys.streams).tolist() == (2 * first.times).tolist() == [1, 2, 3, 4]
    assert list(map(repr, first.labels.tolist())) == ["'a'", "1", "True", "'a'"]
    assert (first.is_again, again.is_again, again.labels.tolist()) == (False, True, ["z"])


def test_lessons_whose_columns_mean_other_things_stay_apart():
    parts = bundled([lesson("x", "s", "a"), lesson("x", "t", "b"), lesson("y", "s", "c")])
    assert [(each.column_meanings[0][0], each.streams.tolist(), each.labels.tolist()) for each in parts] == [
        ("x", ["s", "t"], ["a", "b"]),
        ("y", ["s"], ["c"]),
    ]
