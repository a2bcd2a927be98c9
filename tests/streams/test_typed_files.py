"""Parquet, Arrow and ARFF."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import feather, ipc, parquet

from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.files.event_file import EventFile

AT = datetime(2026, 3, 1, 10, 15, tzinfo=UTC)
TABLE = pa.table(
    {
        "id": [7, 8],
        "stream": pa.array(["a", "b"]).dictionary_encode(),
        "time": pa.array([AT, None], pa.timestamp("ns", "Europe/Berlin")),
        "label": [1.0, float("nan")],
        "amount": [Decimal("41.50"), None],
        "small": pa.array([float("inf"), 2], pa.float32()),
        "is_new": [True, None],
        "wait": [timedelta(minutes=2), None],
        "due": [date(2026, 4, 1), None],
        "zip": pa.array([10115, 10115]).dictionary_encode(),
        "card": [{"kind": "gift", "email": "a"}, None],
        "tags": [["new"], []],
        "counts": pa.array([[("day", 3)], None], pa.map_(pa.string(), pa.int8())),
        "price": pa.array(["$5", "NA"], pa.large_string()),
        "empty": [None, None],
        "__index_level_0__": [5, 9],
    }
)
FEATURES = {"amount": 41.5, "is_new": 1, "wait": 120, "due": "2026-04-01T00:00:00+00:00", "zip": "#10115"}
FEATURES |= {"card.kind": "gift", "tags.#new": 1, "counts.day": 3, "price": 5}


def read(path, **config):
    events = [event for batch in EventFile(path, TopicConfig(**config)) for event in batch]
    for event in events:
        event.features = {name: cell for name, cell in event.features.items() if cell is not None}
    return events


def write_stream(table, path):
    with ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather, write_stream])
def test_each_type_has_its_meaning(tmp_path, write):
    write(TABLE, path := tmp_path / "events")
    first, second = read(path, ignore="card.email", categories=["zip"] * (write is parquet.write_table))
    assert (first.id, first.stream, first.time, first.label, first.features) == (7, "a", AT.timestamp(), 1, FEATURES)
    assert (second.time, second.label, second.features) == (None, None, {"small": 2, "zip": "#10115"})


def test_a_folder_is_read_in_the_order_of_its_names_with_the_columns_of_all(tmp_path):
    for day, columns in (10, {"x": [2.5], "y": ["new"]}), (9, {"x": [1]}):
        (tmp_path / f"day={day}").mkdir()
        parquet.write_table(pa.table(columns), tmp_path / f"day={day}" / "part-0")
    (tmp_path / "_SUCCESS").touch()
    assert [event.features for event in read(tmp_path)] == [{"x": 1, "day": 9}, {"x": 2.5, "y": "new", "day": 10}]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(UserError, match="Delta"):
        read(tmp_path)


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather, write_stream])
def test_a_damaged_file_is_read_or_refused_in_words(tmp_path, write):
    write(TABLE, path := tmp_path / "events")
    sound, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(100):
        at = rng.randrange(8, len(sound))
        path.write_bytes(sound[:at] + rng.choice([b"", rng.randbytes(2) + sound[at + 2 :]]))
        try:
            read(path)
        except UserError:
            refused += 1
    assert refused > 40


ARFF = """% a comment, with commas
@RELATION 'a shop'

@ATTRIBUTE 'unit price' NUMERIC
@attribute day {1,2, 3}
@attribute note string
@attribute bought\t{'no way',yes}
@DATA
1.5,2,'it\\'s "new", too',yes
% another
?, 3, plain, 'no way',
{0 4, 2 'a, b'}
"""


def test_arff_with_quotes_comments_and_sparse_rows(tmp_path):
    (path := tmp_path / "shop.arff").write_text(ARFF)
    assert [(event.features, event.label) for event in read(path)] == [
        ({"unit price": 1.5, "day": "#2", "note": 'it\'s "new", too'}, "yes"),
        ({"day": "#3", "note": "plain"}, "no way"),
        ({"unit price": 4, "day": "#1", "note": "a, b"}, "no way"),
    ]
    path.write_text(ARFF + "1,2,a,yes,5,6\n")
    with pytest.raises(UserError, match="line 13"):
        read(path)


def test_a_table_may_hold_json_and_columns_set_apart_by_spaces_are_pointed_out(tmp_path):
    (path := tmp_path / "events.csv").write_text('body,label\n"{""a"": ""1.5"", ""email"": ""e""}",1\n')
    assert read(path, ignore="body.email")[0].features == {"body.a": 1.5}
    path.write_text("a b label\n1 2 0\n")
    with pytest.raises(UserError, match="--delimiter"):
        read(path)
