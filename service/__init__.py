"""Joins the models to the streams."""
