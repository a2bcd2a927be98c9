"""What each card, device or stream did lately, and the traits that this gives an event."""
