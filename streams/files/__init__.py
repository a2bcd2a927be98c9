"""Events from CSV and JSON Lines files."""
