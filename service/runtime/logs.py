"""Structured logs on standard error. Whatever a call passes as `extra` becomes a field."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

REMINDER_SECONDS = 30.0
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            tail = {"traceback": trace} if trace else {}
            return json.dumps(fields | head | {"message": record.getMessage()} | tail, default=str)
        # Quoting keeps a stream's name from forging a line or steering the terminal.
        pairs = "".join(f" {name}={value!r}" for name, value in fields.items())
        return f"{time} {record.levelname:<7} {record.getMessage()}{pairs}" + (f"\n{trace}" if trace else "")


def configure_logging(level: str = "info", style: Literal["auto", "json", "text"] = "auto") -> None:
    """`auto` writes text to a terminal and JSON Lines to anything else."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=style == "json" or (style == "auto" and not sys.stderr.isatty())))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # The client logs every retry of a connection; the worker says once what it is waiting for.
    logging.getLogger("kafka").setLevel(logging.INFO if level.lower() == "debug" else logging.CRITICAL)
    # At debug, the compiler would write megabytes of its own workings, tracebacks among them.
    logging.getLogger("numba").setLevel(logging.WARNING)


class Complaints:
    """Warns of a trouble when it begins, and now and then while it lasts, however often it is met."""

    def __init__(self, log: logging.Logger, **fields: object) -> None:
        self._log, self._fields = log, fields
        self._about: str | None = None
        self._said_at = 0.0

    def inform(self, message: str) -> None:
        """Of a wait that is in order at first."""
        if message != self._about:
            self._log.info("%s", message, extra=self._fields)
            self._about, self._said_at = message, time.monotonic()
        self.warn(message)

    def warn(self, message: str, about: str | None = None, traceback: bool = False) -> None:
        """`about` tells one trouble from another, where their messages would not."""
        if (about or message) != self._about or time.monotonic() - self._said_at > REMINDER_SECONDS:
            self._log.warning("%s", message, exc_info=traceback, extra=self._fields)
            self._about, self._said_at = about or message, time.monotonic()

    def end(self) -> bool:
        """Whether there was a trouble."""
        about, self._about = self._about, None
        return about is not None


def log_alarms(model: str, drift: Iterable[Mapping[str, Any]]) -> None:
    """One line for each alarm and recovery among committed drift messages."""
    for message in drift:
        if message["kind"] != "step":
            fields = {"model": model} | {
                name: message[name] for name in ("scope", "stream", "step", "episode", "summary")
            }
            level = logging.WARNING if message["kind"] == "alarm" else logging.INFO
            logging.getLogger("driftchain.drift").log(level, "drift %s", message["kind"], extra=fields)
