"""From an event's cells to the features that the members learn on."""
