"""The error that users can mend."""


class UserError(Exception):
    """A fault in input, settings or stored state. Its message names the cause; commands print it with no traceback."""
