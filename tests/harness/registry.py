"""A real Schema Registry, Apicurio's, and records that Confluent's own serializers write through it."""

import contextlib
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path
from urllib.request import urlopen

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.message_factory import GetMessageClass

from driftchain.streams.registry.client import Schema
from driftchain.streams.registry.proto_files import file_of
from scripts.broker import JAVA, from_maven, unused_port
from tests.harness.real_parts import wait_for

VERSION = "2.3.1.Final"
DRAFT = "http://json-schema.org/draft-07/schema#"
AVRO_TYPES = {int: "long", float: "double", str: "string", bool: "boolean"}
PROTO_TYPES = {int: "int64", float: "double", str: "string", bool: "bool"}


@contextlib.contextmanager
def local_registry():
    """Yields its URL. It keeps its schemas in memory."""
    artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    [archive] = from_maven(f"apicurio-{VERSION}", goal=f"dependency:copy -Dartifact={artifact}").iterdir()
    url = f"http://127.0.0.1:{(port := unused_port())}/apis/ccompat/v6"
    with tempfile.TemporaryDirectory(prefix="driftchain-") as folder, tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
        [jar] = Path(folder).glob("*-runner.jar")
        command = [*JAVA, "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}", "-jar", jar]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: _answers(url), "the registry", every=0.3)
                yield url
            finally:
                server.kill()


def _answers(url):
    with contextlib.suppress(OSError), urlopen(f"{url}/subjects") as reply:
        return reply.status == 200


def proto_classes(text):
    """Of the file's messages, by name."""
    messages = file_of(Schema("PROTOBUF", text, {}))[1].message_types_by_name
    return {name: GetMessageClass(message) for name, message in messages.items()}


def serialized(url, topic, kind, rows):
    """Flat rows as `avro`, `protobuf` or `json-schema`, by a schema in which each field may be null."""
    types = {name: type(value) for row in rows[:1000] for name, value in row.items() if value is not None}
    client, context = SchemaRegistryClient({"url": url}), SerializationContext(topic, "value")
    if kind == "avro":
        fields = [{"name": name, "type": ["null", AVRO_TYPES[own]], "default": None} for name, own in types.items()]
        write = AvroSerializer(client, json.dumps({"type": "record", "name": "Row", "fields": fields}))
    elif kind == "protobuf":
        fields = [f"optional {PROTO_TYPES[own]} {name} = {n};" for n, (name, own) in enumerate(types.items(), 1)]
        row_class = proto_classes(f'syntax = "proto3"; message Row {{ {" ".join(fields)} }}')["Row"]
        write, rows = ProtobufSerializer(row_class, client), [row_class(**row) for row in rows]
    else:
        write = JSONSerializer(json.dumps({"$schema": DRAFT, "title": "Row", "type": "object"}), client)
    return [write(row, context) for row in rows]


def produce(broker, topic, records):
    """Each has the keywords of confluent-kafka's `produce`."""
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(60) == 0
