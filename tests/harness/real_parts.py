"""Finding and waiting for the real programs that tests run against."""

import contextlib
import os
import shutil
import time

import pytest

from driftchain.streams.kafka.connection import BrokerError


def unavailable(reason):
    """Skip on a developer's machine, but never in CI."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def wait_for(condition, what="the condition", seconds=120, every=0.05):
    """Returns the condition's first true result. A broker that does not answer counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(BrokerError):
            if result := condition():
                return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(every)
