"""Records that Confluent's serializers wrote through a real registry, and answers that fit a pipeline."""

import json
from urllib.request import Request, urlopen

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from tests.harness.real_parts import wait_for
from tests.harness.registry import produce, proto_classes, serialized
from tests.harness.web import serving
from tests.kafka.by_hand import Run
from tests.service.commands import sample_rows

ROWS = [row | {"id": n, "y": row["y"] if n % 9 else None} for n, row in enumerate(sample_rows(600))]
TRACE = {"traceparent": b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}


def answers_to(deployment, values):
    deployment.cluster.create_topic(deployment.input(), 1)
    produce(deployment.settings.kafka.bootstrap_servers, deployment.input(), values)
    with Run(deployment) as run:
        run.catch_up()
    assert deployment.read("rejected") == []
    return list(deployment.records(deployment.settings.kafka.topic("m", "predictions")))


@pytest.mark.slow
def test_the_same_events_in_each_format_get_the_same_answers_while_their_schema_grows(deploy, registry):
    rows, answers = ROWS[:300] + [row | {"z": row["x"] ** 2} for row in ROWS[300:]], {}
    for kind in "json", "avro", "protobuf", "json-schema":
        deployment = deploy(schema_registry=registry)
        values = [json.dumps(row).encode() for row in rows]
        if kind != "json":
            values = [
                value
                for half in (rows[:300], rows[300:])
                for value in serialized(registry, deployment.input(), kind, half)
            ]
        answers[kind] = [record.value for record in answers_to(deployment, [{"value": value} for value in values])]
    assert len(answers["json"]) == 600 and all(each == answers["json"] for each in answers.values())
    assert "z " in deployment.run("check", "--topic", deployment.input())


@pytest.mark.slow
def test_references_as_the_registry_keeps_them(deploy, registry):
    client, deployment = (
        SchemaRegistryClient({"url": registry}),
        deploy({"m": {"topic_defaults": {"keep": ["card.kind"]}}}, schema_registry=registry),
    )
    card = {"type": "record", "name": "shop.Card", "fields": [{"name": "kind", "type": "string"}]}
    client.register_schema("card", Schema(json.dumps(card), "AVRO"))
    payment = {"type": "record", "name": "Payment", "fields": [{"name": "card", "type": "shop.Card"}]}
    write = AvroSerializer(client, Schema(json.dumps(payment), "AVRO", [SchemaReference("shop.Card", "card", 1)]))
    values = [write({"card": {"kind": "gift"}}, SerializationContext(deployment.input(), "value"))]

    # As text, which is how Java's serializer registers them.
    card_text, payment_text = "message Card { string kind = 1; }", "message Payment { Card card = 1; }"
    client.register_schema("card.proto", Schema(f'syntax = "proto3"; {card_text}', "PROTOBUF"))
    references = [SchemaReference("card.proto", "card.proto", 1)]
    number = client.register_schema(
        "pay", Schema(f'syntax = "proto3"; import "card.proto"; {payment_text}', "PROTOBUF", references)
    )
    message = proto_classes(f'syntax = "proto3"; {card_text} {payment_text}')["Payment"](card={"kind": "gift"})
    values.append(b"\0" + number.to_bytes(4) + b"\0" + message.SerializeToString())
    answers = answers_to(deployment, [{"value": value} for value in values])
    assert [json.loads(record.value)["card.kind"] for record in answers] == ["gift", "gift"]


@pytest.mark.slow
def test_a_model_waits_for_its_registry_and_restores_without_it(deploy, registry):
    is_up = [False]

    def forward(request, body):
        return (200, urlopen(Request(registry + request.path)).read()) if is_up[0] else (503, b"")

    with serving(forward) as url:
        deployment = deploy(schema_registry=url)
        values = serialized(registry, deployment.input(), "avro", [row | {"refund": row["label"]} for row in ROWS])
        deployment.send(values[:400])
        replica = deployment.serve()
        replica.await_log("waiting for the schema registry: status 503")
        wait_for(lambda: replica.metric("driftchain_model_phase", phase="waiting"))
        is_up[0] = True
        deployment.await_answers()
        replica.await_log("'refund' all but gives the label away")
        replica.stop(9)
    with Run(deployment) as run:
        assert run.engine.counts["labels_learned"] == 400
        run.feed(ROWS[400:])
    assert ([answer["id"] for answer in deployment.read()], deployment.read("rejected")) == (list(range(600)), [])


@pytest.mark.slow
def test_answers_in_avro(deploy, registry):
    model = {"answer_format": "avro", "reasons": 1, "topic_defaults": {"keep": ["card", "order.ref"]}}
    values = [{"value": json.dumps(row | {"order": {"ref": [7]}})} for row in ROWS]
    records = answers_to(deploy({"m": model}, schema_registry=registry), values)
    expected = json.loads(answers_to(deploy({"m": model | {"answer_format": "json"}}), values)[-1].value)
    answer = AvroDeserializer(SchemaRegistryClient({"url": registry}))(
        records[-1].value, SerializationContext(records[-1].topic, "value")
    )
    assert answer.pop("time").isoformat() == ROWS[-1]["time"] and expected.pop("order.ref") == [7]
    assert answer == {name: value for name, value in expected.items() if name != "time"} | {
        "order_ref": "[7]",
        "flagged": None,
    }


def test_an_answer_has_its_records_trace_and_can_have_its_key_and_fields(deploy):
    model = {"answer_key": "input", "topic_defaults": {"keep": ["ref", "absent"], "ignore": ["ref"]}}
    records = [
        {
            "key": b"\xff7",
            "value": json.dumps({"x": 1, "ref": "007"}),
            "headers": TRACE | {"secret": b"s", "none": None},
        },
        {"key": b"7", "value": None},
        {"value": json.dumps([{"features": {"x": 1, "ref": {"a": [1]}}}, {"x": 2}])},
    ]
    first, array = answers_to(deployment := deploy({"m": model}), records)
    assert (first.key, first.headers, array.key, array.headers) == (b"\xff7", TRACE, None, None)
    assert json.loads(first.value).items() >= {"ref": "007", "absent": None}.items()
    assert [each["ref"] for each in json.loads(array.value)] == [{"a": [1]}, None]
    assert not any(
        b"007" in record.value for record in deployment.records(deployment.settings.kafka.topic("m", "state"))
    )
