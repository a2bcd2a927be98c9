"""Finding and waiting for the real programs that tests run against."""

import os
import shutil
import socket
import time

import pytest


def unavailable(reason):
    """Skip on a developer's machine, but never in CI."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return result
