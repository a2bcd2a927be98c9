"""One module for each `driftchain` command."""
