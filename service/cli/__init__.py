"""The `driftchain` command: `main` parses it, and each subcommand has a module."""
