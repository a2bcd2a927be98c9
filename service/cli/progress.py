"""A progress bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from driftchain.streams.files.event_file import EventFile

_LOG_SECONDS: Final = 10.0


@contextmanager
def show_progress(file: EventFile) -> Iterator[Callable[[str], None]]:
    """Call the result with what has been done so far. It writes to standard error only."""
    if not sys.stderr.isatty():
        due = time.monotonic() + _LOG_SECONDS

        def log(done: str) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LOG_SECONDS
                print(done if file.fraction_read is None else f"{file.fraction_read:.0%}: {done}", file=sys.stderr)

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("starting", total=None)

        def update(done: str) -> None:
            fraction = file.fraction_read
            progress.update(task, description=done, completed=fraction, total=None if fraction is None else 1)

        yield update
