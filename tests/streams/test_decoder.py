import json
import math
import random

import msgspec
import numpy as np
import pytest

from driftchain.streams.batch import Batch, batch_of
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, LABEL, Event, Predictions, Refusal
from driftchain.streams.intake import Intake
from driftchain.streams.messages import event_record, prediction_messages, reject_message
from driftchain.streams.records import Record
from driftchain.streams.state.snapshots import seal, unseal
from tests.streams.decoding import decode_all

MARCH = 1772360100.0  # 2026-03-01T10:15:00Z


def decode(record, key=None, **config):
    value = record if isinstance(record, bytes | None) else json.dumps(record).encode()
    return decode_all(Decoder("t", TopicConfig(**config)), [value], key, 2, 17, 5000)[0]


def test_the_documented_shape():
    features = {"amount": 41.5, "card": "debit"}
    record = {"id": "e17", "stream": "store-4", "time": "2026-03-01T10:15:00Z", "features": features, "label": 1}
    assert decode(record) == Event("e17", "store-4", MARCH, features, 1)
    assert decode(record | {"source": "app"}) == decode(record)


def test_defaults_come_from_the_record():
    assert decode({"x": 1}) == Event("t:2:17", "t", 5.0, {"x": 1}, names_stream=False, states_time=False)
    assert [event.id for event in decode([{"x": 1}, {"x": 2}])] == ["t:2:17:0", "t:2:17:1"]
    assert decode_all(Decoder("t", TopicConfig()), [b"{}"], timestamp=-1)[0].time is None
    assert decode([]) == []


def test_objects_and_lists_flatten():
    record = {"Label": 0, "a": {"b": {"c": 1}, "v": [0.5, "x"]}, "none": []}
    assert decode(record).features == {"a.b.c": 1, "a.v.0": 0.5, "a.v.1": "x", "none": None}
    assert decode(record).label == 0
    assert decode({"features": [3, 4]}).features == {"0": 3, "1": 4}


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        ({"id": 1, "label": 0}, LABEL),
        ({"id": 1, "label": False, "features": None}, LABEL),
        ({"id": 1, "label": 0, "reviewer": "a"}, EVENT_OR_LABEL),
        ({"id": 1, "label": 0, "features": {}}, EVENT),
        ({"id": 1, "label": None, "x": 1}, EVENT),
        ({"label": 0, "x": 1}, EVENT),
        ({"id": 1}, EVENT),
        ({}, EVENT),
    ],
)
def test_events_and_label_messages_are_told_apart(record, kind):
    assert decode(record).kind == kind


@pytest.mark.parametrize(
    ("spelled", "cell"),
    [
        *((text, None) for text in ("NaN", "Infinity", "-Infinity", "null", "1e999", '""', '"NA"', '" n/a"', '"inf"')),
        *(("1e308", 1e308), ("1e-30", 1e-30), ("true", 1), ("1" + "0" * 30, 1e30)),
        *(('"3.2"', 3.2), ('"3,2"', 3.2), ('" -7 "', -7), ('"$1,200.50"', 1200.5), ('"12%"', 0.12), ('"FALSE"', 0)),
        *(('" debit "', "debit"), ('"1_000"', "1_000"), ('"192.168.100.200"', "192.168.100.200"), ('"1.2.3"', "1.2.3")),
    ],
)
@pytest.mark.parametrize("shape", ['{"x": %s}', '{"features": {"x": %s}}'])
def test_cells(shape, spelled, cell):
    assert decode((shape % spelled).encode()).features == {"x": cell}


@pytest.mark.parametrize(
    ("given", "id"), [(17, 17), (17.0, 17), (" 007", "007"), (2**70, str(2**70)), (0, 0), ("", "t:2:17")]
)
def test_ids_stay_exact(given, id):
    assert repr(decode({"id": given, "x": 1}).id) == repr(id)


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        (b" ", "empty", "empty"),
        (b'{"x": "caf\xe9"}', "bad_json", "UTF-8"),
        (b'{"features": {"x": "\\ud800"}}', "bad_json", "UTF-8"),
        (b'{"features": {"x": 1', "bad_json", "cut off"),
        (b"{'x': 1}", "bad_json", "character 2"),
        (b'"x"', "bad_json", "found text"),
        (b'{"a":' * 20 + b"1" + b"}" * 20, "too_large", "nested"),
        (b"[" * 200_000, "too_large", "nested"),
        (random.Random(0).randbytes(900_000), "binary", "binary"),
        (b"\x00\x00\x00\x00\x07\x06abc\x02", "binary", "Avro or Protobuf with a Schema Registry header"),
        (b"Obj\x01\x04\x14avro.codec", "binary", "Avro container"),
        (b"\x08\x96\x01\x12\x03abc", "binary", "Protobuf"),
        (b" " * 5_000_000, "too_large", "4,194,304"),
        ([{}] * 50_001, "too_large", "50,000"),
        ({"features": dict.fromkeys(map(str, range(10_001)), 1)}, "too_large", "10,000"),
        ({"features": {"x" * 300: 1}}, "too_large", "field name"),
        *(({"x": 1, role: "x" * 300}, "too_large", role) for role in ("id", "stream", "label")),
        ({"x": 1, "label": [1]}, "bad_field", "one value"),
        ({"features": "x"}, "bad_field", "object"),
        ({"id": 1, "label": None}, "missing_field", "no label"),
        ({"x": 1, "time": "noon"}, "bad_time", "time_format"),
        ({"x": 1, "time": "01/02/2026"}, "ambiguous_time", "day-first"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_refusals_name_the_cause(value, code, words):
    refusal = decode(value)
    assert (refusal.code, words in refusal.reason) == (code, True), refusal


def test_a_bad_element_costs_only_itself():
    assert list(map(type, decode([{"x": 1}, 7, {"time": "noon"}, {"x": 2}]))) == [Event, Refusal, Refusal, Event]


def test_json_behind_a_bom_or_a_registry_header():
    assert decode(b'\xef\xbb\xbf{"x": 1}') == decode(b'\x00\x00\x00\x00\x07{"x": 1}') == decode({"x": 1})


def test_a_field_map():
    record = {"Order": {"No": "007", "at": 1772360100000, "zip": 2134, "sum": 5}, "who": {"email": "a@b"}, "id": 3}
    config = {"id": "order.no", "time": "order.at", "stream": "$key", "ignore": ["who"], "categories": ["*.zip"]}
    assert decode(record, b'"north"', **config) == Event(
        "007", "north", MARCH, {"Order.zip": "#2134", "Order.sum": 5, "id": 3}
    )
    assert decode(record, use=["order.sum"]).features == {"Order.sum": 5}
    assert decode({"after": {"x": 1, "y": 0}, "op": "c"}, features="after", label="after.y").features == {"x": 1}
    assert decode({"time": "lunch"}, time="").features == {"time": "lunch"}


def test_a_code_is_one_category_however_it_is_typed():
    assert {decode({"c": code}, categories=["c"]).features["c"] for code in (4, 4.0, "4", " 4.0", "#4")} == {"#4"}


def test_a_mapped_field_must_be_there():
    assert "'order_id'" in decode({"order": 1}, id="order_id").reason
    assert "'shop'" in decode({"x": 1}, stream="shop").reason
    assert "no key" in decode({"x": 1}, id="$key").reason
    assert "binary" in decode({"x": 1}, (17).to_bytes(8), id="$key").reason
    assert decode({"id": 1, "label": 0}, stream="shop", time="at").kind == LABEL


def test_roles():
    assert decode({"id": 1, "label": 0}, role="events").kind == EVENT
    chargeback = decode({"why": "x"}, b'{"p": {"id": 9}}', role="labels", id="$key.p.id", constant_label="fraud")
    assert chargeback == Event(9, "t", 5.0, {}, "fraud", LABEL, names_stream=False, states_time=False)
    named = decode({"id": 1, "label": 0}, role="labels", stream_name="north")
    assert named == Event(1, "north", 5.0, {}, 0, LABEL, states_time=False)
    assert "no id" in decode({"label": 0}, role="labels").reason


def test_predictions_hold_only_the_classes_known_to_each():
    events = [Event("a", "s", MARCH, {}), Event(0, "s", None, {}, 1, LABEL), Event(7, '"', None, {})] * 2
    probabilities = np.array([[0, 0], [0.9, 0], [0.25, 0.75]])
    predictions = Predictions(np.array([0, 2, 3]), probabilities, np.array([0, 0, 4]), [True, "b"])
    first = {"id": "a", "stream": "s", "time": "2026-03-01T10:15:00Z"}
    assert list(map(json.loads, prediction_messages(batch_of(events), predictions))) == [
        first | {"prediction": None, "probabilities": {}, "step": 0},
        {"id": 7, "stream": '"', "time": None, "prediction": True, "probabilities": {"true": 0.9}, "step": 0},
        first | {"prediction": "b", "probabilities": {"true": 0.25, "b": 0.75}, "step": 4},
    ]


def test_a_reject_holds_bytes_only_on_request():
    refusal, place = Refusal("binary", "why"), {"topic": "t", "partition": 1, "offset": 2}
    assert json.loads(reject_message(refusal, **place)) == place | {"code": "binary", "reason": "why"}
    message = json.loads(reject_message(refusal, **place, element=0, value=b"\xff" * 900_000))
    assert (message["element"], message["value_bytes"], len(message["value_base64"])) == (0, 900_000, 87_384)


VALUES = [0, -1, 17, 2**63, 1.0, -2.5, 1e308, 1e-30, math.nan, math.inf, True, False, None]
VALUES += ["", "NA", "3.2", "1,234", "007", " a ", "debit", "Zürich", '"\\\n', "true", "features"]
TIMES = [None, 0, 1772360100, 1772360100123, 1772360100.25, "2026-03-01T10:15:00.5+01:00", "2026-03-01", "noon"]


def random_record(rng):
    def value(depth):
        if depth == 3 or rng.random() < 0.93:
            return rng.choice(VALUES)
        return rng.choice([fields(depth + 1), [value(depth + 1) for _ in range(rng.randrange(3))]])

    def fields(depth):
        return {name: value(depth) for name in rng.sample(["a", "b", "c", "é", "d e", ""], rng.randrange(5))}

    record = {role: value(1) for role in ("id", "stream", "label") if rng.random() < 0.7} | {"time": rng.choice(TIMES)}
    return record | rng.choice([fields(1), {"features": fields(1)}, {"features": None}])


def is_clean(cell):
    return cell is None or (cell == cell.strip() != "" if isinstance(cell, str) else math.isfinite(cell))


@pytest.mark.parametrize("seed", range(3))
def test_every_path_reads_a_record_alike_whatever_came_before(seed):
    rng = random.Random(seed)
    values = [json.dumps(random_record(rng)).encode() for _ in range(1500)]
    assert_read_alike(values, TopicConfig())
    assert_read_alike([b"[%s]" % value for value in values], TopicConfig())


def assert_read_alike(values, config):
    # A byte-order mark forces the careful parser.
    careful = decode_all(Decoder("t", config), [b"\xef\xbb\xbf" + value for value in values])
    seasoned = Decoder("t", config)
    for start in range(0, len(values), 10):
        assert decode_all(seasoned, values[start : start + 10]) == careful[start : start + 10], values[start:]


@pytest.mark.parametrize(
    "names", [("id", "a", "label", "b", "c"), ("a", "Label", "stream"), ('"', "a"), ("id", "ID", "a")]
)
@pytest.mark.parametrize(
    "config",
    [{}, {"ignore": "b", "constant_label": 1, "role": "events"}, {"id": "a", "stream": "b", "categories": "c"}],
)
def test_flat_records_of_much_the_same_shape_read_as_they_do_alone(names, config):
    rng = random.Random(0)
    records = [{name: rng.choice(VALUES) for name in names if rng.random() < 0.9} for _ in range(500)]
    assert_read_alike([json.dumps(record).encode() for record in records], TopicConfig(**config))


@pytest.mark.parametrize(
    "config",
    [
        TopicConfig(),
        TopicConfig(id="$key", stream="s.name", time="at", label="y", features="p.after", categories=["a"]),
        TopicConfig(id="$key.id", stream="$key.stream", time_format="%d.%m.%Y"),
    ],
)
def test_an_event_that_is_written_reads_back_the_same(config):
    rng, decoder, checked = random.Random(1), Decoder("t", config), 0
    for _ in range(1500):
        event = decode(random_record(rng), categories=config.categories)
        if isinstance(event, Event) and event.kind != EVENT_OR_LABEL and event.names_stream:
            key, value = event_record(event, config)
            [again] = decode_all(decoder, [value], key)
            assert str(again.id) == str(event.id)
            if again.kind == EVENT_OR_LABEL:  # it has gained an id, and nulls alone could be a label message's
                assert set(again.features.values()) == {None}
                again.kind = EVENT
            assert msgspec.structs.replace(again, id=event.id, states_time=event.states_time) == event
            checked += 1
    assert checked > 300


@pytest.mark.parametrize("seed", range(3))
def test_damaged_records_never_raise_and_always_fit_the_journal(seed):
    rng, outcomes = random.Random(seed), set()
    decoders = [Decoder("t", TopicConfig(**config)) for config in ({}, {"id": "$key.a", "categories": ["*"]})]
    for _ in range(100):
        values = [
            bytearray(json.dumps(rng.choice([random_record(rng), [random_record(rng)]])).encode()) for _ in range(30)
        ]
        for value in rng.choices(values, k=30):
            at = rng.randrange(len(value) + 1)
            value[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), b"9" * 25, b"e9", b"[", b"\\ud800", b""])
        key = rng.choice([None, b"\xff", b'{"a": 1}'])
        intake = Intake([Record("t", 0, 0, 0, key, bytes(value)) for value in values], {"t": rng.choice(decoders)})
        assert all(len(reject) < 1000 for reject in intake.rejects([], [], with_bytes=False)[1])
        assert list(unseal(seal(intake.batch), Batch)) == list(intake.batch)
        for event in intake.batch:
            assert all(map(is_clean, event.features.values())), values
            event_record(event, TopicConfig())
        outcomes |= set(map(type, [*intake.batch, *intake.refusals.values()]))
    assert outcomes == {Event, Refusal}
