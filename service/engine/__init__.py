"""Joins labels to events, and has the model predict and learn. Nothing here does I/O or reads a clock."""
