"""Finds a broken feed, with no need of a label."""
