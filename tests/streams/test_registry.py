"""Avro, Protobuf and JSON Schema through the decoder. tests/kafka/test_formats.py has them on a real registry."""

import io
import json
import random
import time
import tracemalloc
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import LABEL
from driftchain.streams.intake import Intake
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Record
from driftchain.streams.registry import client
from tests.harness.registry import proto_classes
from tests.harness.web import serving

AT = datetime(2026, 3, 1, 10, 15, tzinfo=UTC)


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": own} for key, own in fields.items()]}


CARD = record_of("shop.Card", kind={"type": "enum", "name": "Kind", "symbols": ["DEBIT", "GIFT"]})
PAYMENT = record_of(
    "Payment",
    id={"type": "string", "logicalType": "uuid"},
    time={"type": "long", "logicalType": "timestamp-millis"},
    amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    due={"type": "int", "logicalType": "date"},
    card=["null", "shop.Card"],
    mixed=["null", "double", "string"],
    tags={"type": "array", "items": "string"},
    counts={"type": "map", "values": "int"},
    label=["null", "boolean"],
    earlier=["null", "Payment"],
)
PAID = {
    "id": uuid.UUID(int=7),
    "time": AT,
    "amount": Decimal("-41.50"),
    "due": date(2026, 4, 1),
    "card": {"kind": "GIFT"},
}
PAID |= {"mixed": "n/a", "tags": ["new", "web"], "counts": {"day": 3}, "label": True, "earlier": None}
READ = {"amount": -41.5, "due": "2026-04-01", "card.kind": "GIFT", "tags.#new": 1, "tags.#web": 1, "counts.day": 3}
PROTO = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto"; import "google/type/date.proto";
    import "confluent/meta.proto"; import "confluent/type/decimal.proto";
    message Outcome { string id = 1; bool label = 2; }
    message Shop {
        enum Kind { KIND_UNSPECIFIED = 0; GIFT = 1; }
        message Card { Kind kind = 1; }
        message Payment {
            string id = 1; google.protobuf.Timestamp time = 2; google.type.Date due = 3; Card card = 4;
            confluent.type.Decimal amount = 5 [(confluent.field_meta) = {doc: "in euros"}];
            repeated string tags = 6; map<string, int32> counts = 7; google.protobuf.BoolValue label = 8;
            int32 retries = 9; optional double score = 10; Kind other = 11; Payment earlier = 12;
        }
    }
"""
PROTO_PAID = {"id": "p", "time": "2026-03-01T10:15:00Z", "due": {"year": 2026, "month": 4, "day": 1}, "label": True}
PROTO_PAID |= {
    "card": {"kind": "GIFT"},
    "amount": {"value": "78o=", "scale": 2},
    "tags": ["new", "web"],
    "counts": {"day": 3},
}
GUID = uuid.UUID(int=99)


def entry(schema, kind=None, **references):
    listed = [{"name": name, "subject": subject, "version": 1} for name, subject in references.items()]
    return {"schema": schema if kind == "PROTOBUF" else json.dumps(schema), "schemaType": kind, "references": listed}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "PAUSE_SECONDS", 0)
    pages = {
        "/schemas/types": ["AVRO"],
        "/schemas/ids/1": entry(PAYMENT, **{"shop.Card": "cards/v1"}),
        "/subjects/cards%2Fv1/versions/1?deleted=true": entry(CARD),
        "/schemas/ids/2": entry(PROTO, "PROTOBUF"),
        f"/schemas/guids/{GUID}": entry(PROTO, "PROTOBUF"),
        "/schemas/ids/3": entry(record_of("Key", order="long")),
    }
    own = SimpleNamespace(pages=pages, asked=[], reply=None)

    def answer(request, _):
        own.asked.append(request)
        return own.reply or ((200, pages[request.path]) if request.path in pages else (404, {"error_code": 40403}))

    def decoder(url=None, kafka=(), **config):
        return Decoder(
            "t", TopicConfig(**config), client.Registry(KafkaSettings(schema_registry=url or own.url, **dict(kafka)))
        )

    with serving(answer) as own.url:
        own.decoder = decoder
        yield own


def avro(number, schema, value, *named):
    file, known = io.BytesIO(), {}
    fastavro.schemaless_writer(file, [fastavro.parse_schema(each, known) for each in (*named, schema)][-1], value)
    return b"\0" + number.to_bytes(4) + file.getvalue()


def proto_payment():
    kind = proto_classes(PROTO)["Shop"].DESCRIPTOR.nested_types_by_name["Payment"]
    return ParseDict(PROTO_PAID, GetMessageClass(kind)()).SerializeToString()


def read(decoder, *values, key=None, headers=None, timestamp=0):
    return Intake([Record("t", 0, n, timestamp, key, value, headers) for n, value in enumerate(values)], {"t": decoder})


def present(event):
    return {name: cell for name, cell in event.features.items() if cell is not None}


def test_avro_with_references_unions_and_logical_types(server):
    [event] = read(server.decoder(), avro(1, PAYMENT, PAID, CARD)).batch
    assert (event.id, event.time, event.label, present(event)) == (str(PAID["id"]), AT.timestamp(), True, READ)


def test_protobuf_by_prefix_or_by_header_with_nested_and_well_known_types(server):
    indexes, body = b"\4\2\2", proto_payment()
    [event] = read(decoder := server.decoder(), b"\0\0\0\0\2" + indexes + body).batch
    assert (event.id, event.time, event.label, present(event)) == ("p", AT.timestamp(), True, READ | {"retries": 0})
    assert list(read(decoder, body, headers={"__value_schema_id": b"\1" + GUID.bytes + indexes}).batch) == [event]
    assert decoder.notices == []

    [message] = read(decoder, b"\0\0\0\0\2\0\x0a\1p").batch
    assert (message.kind, message.label) == (LABEL, False)
    assert "make the field optional" in decoder.notices[0]


@pytest.mark.parametrize("path", ["$key", "$key.order"])
def test_a_key_has_a_schema_too(server, path):
    [event] = read(
        server.decoder(id=path), b'{"x": 1}', key=avro(3, record_of("Key", order="long"), {"order": 17})
    ).batch
    assert str(event.id) == "17"


def test_debezium_in_avro(server):
    moment = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    scaled = record_of("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    row = record_of(
        "Value", id="int", time=moment, amount=scaled, label=[{"type": "boolean", "connect.default": False}, "null"]
    )
    envelope = record_of("Envelope", before=["null", row], after=["null", "Value"], op="string")
    server.pages["/schemas/ids/4"] = entry(envelope)
    after = {"id": 1, "time": int(AT.timestamp()) * 10**6, "amount": {"scale": 2, "value": b"\xef\xca"}, "label": False}
    changes = [{"after": after, "op": "c"}, {"after": after | {"label": True}, "op": "u"}]
    event, message = read(server.decoder(), *(avro(4, envelope, each | {"before": None}) for each in changes)).batch
    assert (event.time, event.features, event.label) == (AT.timestamp(), {"amount": -41.5}, None)
    assert (message.id, message.kind, message.label, message.features) == (1, LABEL, True, {})


@pytest.mark.parametrize(
    ("status", "words"), [(503, "503"), (401, "registry_password"), (404, "check schema_registry")]
)
def test_a_registry_that_fails_is_waited_for_and_nothing_is_rejected(server, status, words):
    decoder, values = server.decoder(), [b'{"x": 1}', avro(1, PAYMENT, PAID, CARD), b'{"x": 2}']
    server.reply = status, b"<html>"
    intake = read(decoder, *values)
    assert (len(intake.records), intake.refusals, words in intake.waiting_for) == (1, {}, True)
    server.reply = None
    assert len(read(decoder, *values).batch) == 3
    server.reply = status, b""
    assert len(read(decoder, *values).batch) == 3


def test_the_next_address_is_tried(server):
    with serving(lambda *_: (503, b"")) as failing:
        assert len(read(server.decoder(f"{failing}, {server.url}/"), avro(1, PAYMENT, PAID, CARD)).batch) == 1


def test_an_unknown_schema_is_a_reject_unless_it_may_be_new(server):
    assert read(server.decoder(), b"\0\0\0\0\x63").refusals[0].code == "unknown_schema"
    assert "no schema 99" in read(server.decoder(), b"\0\0\0\0\x63", timestamp=int(1000 * time.time())).waiting_for


@pytest.mark.parametrize(
    "schema",
    [
        entry({"type": "nothing"}),
        entry(record_of("Bomb", nulls={"type": "array", "items": record_of("Empty", none="null")})),
        entry("message {", "PROTOBUF"),
        entry('import "../../secret.proto";', "PROTOBUF"),
        entry("message A {}", "PROTOBUF", **{"../outside.proto": "proto"}),
        entry({}, "THRIFT"),
    ],
)
def test_a_schema_that_cannot_be_used_is_named(server, schema):
    server.pages |= {
        "/schemas/ids/5": schema,
        "/subjects/proto/versions/1?deleted=true": entry("message B {}", "PROTOBUF"),
    }
    assert read(server.decoder(), b"\0\0\0\0\5\0").refusals[0].code == "bad_schema"


def test_no_reply_or_schema_leads_to_another_address(server):
    visits = []
    with serving(lambda request, _: visits.append(request.path) or (200, entry("long"))) as other:
        server.pages["/schemas/ids/6"] = entry({"$ref": f"{other}/schema"}, "JSON")
        server.pages["/schemas/ids/7"] = entry("long", **{other: f"../../..{other}"})
        decoder = server.decoder(kafka={"registry_username": "u", "registry_password": "hunter2"})
        intake = read(decoder, b'\0\0\0\0\6{"x": 1}', b"\0\0\0\0\7\2")
        assert (len(intake.batch), intake.refusals[1].code) == (1, "unknown_schema")
        server.reply = 307, b"", ("Location", f"{other}/schemas/ids/8")
        assert "307" in read(decoder, b"\0\0\0\0\x08\2").waiting_for
    assert visits == []
    assert not any(".." in request.path for request in server.asked)
    assert {request.headers["Authorization"] for request in server.asked} == {"Basic dTpodW50ZXIy"}


@pytest.mark.parametrize("kind", ["avro", "protobuf"])
def test_damaged_records_are_read_or_rejected_in_bounded_memory(server, kind):
    sound = avro(1, PAYMENT, PAID, CARD) if kind == "avro" else b"\0\0\0\0\2\4\2\2" + proto_payment()
    rng, decoder, values = random.Random(0), server.decoder(), []
    huge = [
        b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",
        b"\xfe\xff\xff\xff\x07",
        b"\xff" * 12,
        b"\2" * 5000,
        b"\x62\x7f" * 5000,
    ]
    for _ in range(3000):
        start = rng.randrange(5, len(sound))
        damage = rng.choice([b"", rng.randbytes(rng.randrange(1, 9)), rng.choice(huge)])
        values.append(sound[:start] + damage + sound[start + rng.choice([0, 1, 4, 999]) :])
    assert len(read(decoder, sound).batch) == 1
    tracemalloc.start()
    intakes = [read(decoder, *values[start : start + 100]) for start in range(0, len(values), 100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rejected = sum(len(intake.refusals) for intake in intakes)
    assert 1500 < rejected == len(values) - sum(len(intake.batch) for intake in intakes)
    assert peak < 30 << 20
