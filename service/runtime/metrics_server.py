"""The HTTP server for /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterable
from http.server import ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from driftchain.service.runtime.metrics import StatusCollector
from driftchain.service.runtime.process_metrics import ProcessesCollector
from driftchain.service.runtime.status import ModelStatus
from driftchain.streams.errors import UserError

# Returns what is wrong, or None.
Probe = Callable[[], str | None]


class MetricsServer:
    """Serves from its own thread until closed. Port 0 takes any free port; `port` says which."""

    def __init__(
        self,
        models: Callable[[], Iterable[ModelStatus]],
        host: str,
        port: int,
        *,
        healthy: Probe = lambda: None,
        ready: Probe = lambda: None,
    ) -> None:
        self.registry = metrics = CollectorRegistry()
        metrics.register(StatusCollector(models))
        metrics.register(ProcessesCollector())
        probes = {"/healthz": healthy, "/readyz": ready}

        class Handler(MetricsHandler):
            registry = metrics
            timeout = 10

            def do_GET(self) -> None:
                path = urlsplit(self.path).path
                if path == "/metrics":
                    super().do_GET()
                elif path in probes:
                    fault = probes[path]()
                    self._answer(503 if fault else 200, fault or "ok")
                else:
                    self._answer(404, "try /metrics, /healthz or /readyz")

            def _answer(self, status: int, text: str) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write(f"{text}\n".encode())

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        try:
            self._server = Server((host, port), Handler)
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot serve metrics on {host}:{port}: {error}; try another --metrics-port") from error
        self.port: int = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
