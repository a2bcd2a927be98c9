"""Kafka Connect, Debezium, and other ways in which a plain record comes wrapped or oddly spelled."""

import json
from datetime import UTC, datetime

import pytest

from driftchain.streams.decode.cells import read_cell
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import LABEL
from driftchain.streams.intake import Intake
from driftchain.streams.labels import class_key
from driftchain.streams.records import Record

AT = datetime(2026, 3, 1, 10, 15, tzinfo=UTC).timestamp()
ROW = {"id": 1, "stream": "s", "time": int(1000 * AT), "amount": 41.5, "card": "debit", "label": 1}


def read(*records, key=None, **config):
    """Twice over, since the second time takes the fast paths."""
    values = [None if each is None else json.dumps(each).encode() for each in records]
    decoder, key = Decoder("t", TopicConfig(**config)), key and json.dumps(key).encode()
    first, second = (Intake([Record("t", 0, 0, -1, key, each) for each in values], {"t": decoder}) for _ in range(2))
    assert list(first.batch) == list(second.batch) and not first.refusals, first.refusals
    return list(first.batch), first.skipped, decoder.notices


def connect(payload, **fields):
    return {
        "schema": {"type": "struct", "fields": [own | {"field": name} for name, own in fields.items()]},
        "payload": payload,
    }


def change(op, after, before=None, **fields):
    payload = {"before": before, "after": after, "source": {"table": "pay", "ts_ms": int(1000 * AT)}, "op": op}
    return connect(payload, after=connect(None, **fields)["schema"]) if fields else payload


@pytest.mark.parametrize(
    "record",
    [
        connect(ROW),
        json.dumps(ROW),
        json.dumps(connect(ROW)),
        change("c", ROW),
        change("r", ROW, id={"type": "int32"}),
        {"op": "c", "after": json.dumps(ROW), "source": {"connector": "mongodb"}},
        ROW | {"__op": "c", "__deleted": "false", "__table": "pay"},
        ROW | {"time": [2026, 3, 1, 10, 15]},
        ROW | {"time": {"seconds": AT, "nanos": 0}, "label": {"int": 1}},
        ROW | {"amount": "41.50 EUR", "card": "\u200bdebit\xa0"},
        ROW | {"amount": {"scale": 2, "value": "EDY="}},
        connect(
            ROW | {"amount": "EDY="},
            amount={"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        ),
    ],
)
def test_each_is_the_plain_record(record):
    assert read(record) == read(ROW)


@pytest.mark.parametrize(
    ("name", "count", "text"),
    [
        ("Date", 20513, "2026-03-01"),
        ("Timestamp", 1000, "1970-01-01T00:00:01Z"),
        ("NanoTimestamp", 10**9 + 1000, "1970-01-01T00:00:01.000001Z"),
        ("MicroTime", 36_900_000_000, "10:15:00"),
        ("MicroDuration", 1_500_000, 1.5),
        ("MicroTimestamp", 9_223_372_036_825_200_000, None),
    ],
)
def test_debeziums_times_are_read_as_the_table_shows_them(name, count, text):
    [event], _, _ = read(change("c", {"id": 1, "x": count}, x={"name": f"io.debezium.time.{name}"}))
    assert event.features == {"x": text}


def test_an_update_gives_only_its_label_and_the_rest_is_counted():
    row = {"id": 1, "amount": 5, "refund": None, "label": None}
    (event, message), skipped, notices = read(
        change("c", row),
        change("u", row | {"amount": 6}),
        change("u", row | {"refund": 5, "label": 1}),
        change("d", None, row),
        None,
        {"op": "t", "source": {"connector": "postgresql"}},
    )
    assert (event.time, event.features, event.label) == (AT, {"amount": 5, "refund": None}, None)
    assert (message.id, message.kind, message.label, message.features) == (1, LABEL, 1, {})
    assert (skipped, notices) == ({"update": 1, "delete": 1, "tombstone": 1, "other": 1}, [])


@pytest.mark.parametrize(
    ("key", "id", "features"), [({"no": 7}, 7, {"shop": 2}), ({"shop": 2, "no": 7}, "2|7", {"no": 7, "shop": 2})]
)
def test_the_primary_key_is_the_id(key, id, features):
    row = {"no": 7, "shop": 2}
    (event, message), _, _ = read(change("c", row), change("u", row | {"label": 0}), key=connect(key))
    assert (event.id, message.id, event.features) == (id, id, features)


def test_a_label_that_repeats_its_columns_default_is_no_outcome():
    def fraud(op, value, before=None):
        return change(op, {"id": 1, "x": 1, "fraud": value}, before and {"fraud": before}, fraud={"default": False})

    changes = fraud("c", False), fraud("u", False), fraud("u", True), fraud("u", False, before=True)
    events, _, [notice] = read(*changes, label="fraud")
    assert [event.label for event in events] == [None, True, False] and "unlabelled_as" in notice
    assert [event.label for event in read(*changes, label="fraud", no_label="")[0]] == [False, False, True, False]


def test_with_no_schema_a_likely_default_is_pointed_out():
    changes = change("c", ROW | {"label": False}), change("u", ROW | {"label": True})
    assert "no_label" in read(*changes)[2][0]
    events, _, notices = read(*changes, no_label=False)
    assert ([event.label for event in events], notices) == ([None, True], [])


@pytest.mark.parametrize("holder", ["after", "payload.after"])
def test_a_field_map_may_name_places_in_the_envelope(holder):
    record = change("c", {"no": 7, "amount": 5, "email": "a", "bad": 1}, no={"type": "int32"})
    stream = holder.replace("after", "source.table")
    [event], _, _ = read(
        record, id=f"{holder}.no", label=f"{holder}.bad", stream=stream, features=holder, ignore="email"
    )
    assert (event.id, event.stream, event.label, event.features) == (7, "pay", 1, {"amount": 5})


def test_a_record_that_only_has_such_names_is_left_alone():
    record = {"op": "u", "before": 1, "after": 2, "payload": 3, "schema": "public"}
    assert read(record)[0][0].features == record


def test_json_in_a_text_is_read_like_an_object_and_can_be_ignored():
    plain, inner = {"body": "none yet", "raw": ""}, {"body": '{"amount": 5, "email": "a", "bad": 1}', "raw": '{"a": 1}'}
    events, _, _ = read(plain, plain, inner, ignore="raw, body.email")
    assert events[-1].features == {"body.amount": 5, "body.bad": 1}


@pytest.mark.parametrize(
    ("items", "features"),
    [
        (["b", "a", "b", None], {"x.#a": 1, "x.#b": 1}),
        (["1.5", "2"], {"x.0": 1.5, "x.1": 2}),
        (["A long sentence. " * 5, "More."], {"x": "A long sentence. " * 5 + "More."}),
    ],
)
def test_a_list_of_words_is_a_set(items, features):
    assert read({"x": items})[0][0].features == features


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *[
            ("43.37-", -43.37),
            ("1.234,50- EUR", -1234.5),
            ("USD 12.50", 12.5),
            ("CHF12.50", 12.5),
            ("3kg", 3),
            ("300 g", 0.3),
        ],
        *[("21 °C", 21), ("90 min", 5400), ("5g", "5g"), ("PHP7", "PHP7"), ("4 door", "4 door"), ("2-3", "2-3")],
    ],
)
def test_amounts_with_a_unit_or_a_last_minus(text, cell):
    assert read_cell(text) == pytest.approx(cell)


def test_several_currencies_are_pointed_out():
    assert "EUR and JPY" in read({"x": "5 EUR"}, {"x": "500 JPY"})[2][0]


@pytest.mark.parametrize("odd", ["Cafe\u0301 Nord", "Café\xa0Nord", "Café\u3000 Nord", "Café\u202fNo\u200brd\ufeff"])
def test_text_that_differs_only_in_its_form_or_its_spaces_is_one_value(odd):
    first, second = read(*({"id": text, "stream": text, "x": text, "label": text} for text in ("Café Nord", odd)))[0]
    assert (first.id, first.stream, first.features, class_key(first.label)) == (
        second.id,
        second.stream,
        second.features,
        class_key(second.label),
    )


def test_the_label_na_is_pointed_out_beside_other_codes_and_can_be_kept():
    records = [{"x": 1, "label": label} for label in ("NA", "EU", "")]
    assert "no_label" in read(*records)[2][0]
    assert read({"x": 1, "label": "NA"}, {"x": 1, "label": "1"})[2] == []
    events, _, notices = read(*records, no_label="")
    assert ([event.label for event in events], notices) == (["NA", "EU", None], [])
