"""Kafka behind a small interface: input, output, state and ownership."""
