"""Events in and out. Knows no model."""
