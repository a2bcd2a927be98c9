"""The errors that are no fault of the program."""


class UserError(Exception):
    """A fault in input, settings or stored state. Its message names the cause; commands print it with no traceback."""


class Unavailable(Exception):
    """Something outside the process did not answer. Starting over may work."""
