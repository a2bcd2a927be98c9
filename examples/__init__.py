"""Sample data and configurations."""
