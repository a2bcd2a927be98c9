"""Avro, Protobuf and JSON Schema, by way of a Schema Registry."""
