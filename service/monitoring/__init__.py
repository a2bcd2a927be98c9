"""Quality, drift and alarms, worked out from what the engine served and learned."""
