"""Runs engines on Kafka: replicas, ownership, transactions, recovery and metrics."""
