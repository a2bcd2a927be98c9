"""Backtests and trained models in Python, on data frames."""
