"""Measures the longest time for which a replica neither sent its group a heartbeat nor logged a line."""

import threading
import time
from typing import Self

from tests.harness.deployment import Deployment
from tests.harness.relay import Relay, Request


class Silence:
    def __init__(self, deployment: Deployment, relay: Relay) -> None:
        self._deployment, self._relay = deployment, relay
        self._heartbeats: dict[int, float] = {}  # the newest, by process id
        self._done = threading.Event()
        self.longest = 0.0

    def __enter__(self) -> Self:
        self._relay.rules.insert(0, self._note)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _note(self, request: Request) -> bool:
        if request.kind == "Heartbeat":
            self._heartbeats[int(request.client.split("-")[-2])] = time.monotonic()
        return False

    def _watch(self) -> None:
        while not self._done.wait(0.1):
            for process in self._deployment.processes:
                if process.popen.returncode is None:
                    heard_at = max(process.spoke_at, self._heartbeats.get(process.popen.pid, 0.0))
                    self.longest = max(self.longest, time.monotonic() - heard_at)
