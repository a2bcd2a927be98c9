"""From bytes and text to events: JSON, the field map, and what a cell's text stands for."""
