"""The engine's part in a model of several shards: labels and lessons between them, and one voice for all."""
