"""Runs the scoring API under uvicorn, on a thread of the replica's process."""

import logging
import socket
import threading
from collections.abc import Sequence
from typing import Self

import uvicorn
import uvloop
from prometheus_client import CollectorRegistry

from driftchain.service.api.app import App, is_loopback
from driftchain.service.api.inputs import Inputs
from driftchain.service.api.metrics import ApiMetrics
from driftchain.service.api.scorers import Scorers
from driftchain.service.api.scoring import Scoring
from driftchain.service.config import Settings
from driftchain.service.runtime.shard_process import ShardProcess
from driftchain.streams.errors import UserError

SHORTEST_TOKEN = 16
MOST_CONNECTIONS = 4096
# Longer than load balancers keep an idle connection, or they would now and then send a request down a closed one.
KEEP_ALIVE_SECONDS = 650
LAST_REQUESTS_SECONDS = 3


class ApiServer:
    """It takes its port at once, and answers from when it is entered. The shards' processes must have started then."""

    def __init__(self, settings: Settings, processes: Sequence[ShardProcess], registry: CollectorRegistry) -> None:
        host, token = settings.api_host, settings.api_token.get_secret_value().strip() if settings.api_token else None
        if not (token or is_loopback(host)):
            raise UserError(f"to score on {host}, which others can reach, set a token in DRIFTCHAIN_API_TOKEN")
        if token is not None and (len(token) < SHORTEST_TOKEN or not token.isascii()):
            raise UserError(f"api_token must be {SHORTEST_TOKEN} or more ASCII characters; try `openssl rand -hex 32`")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, settings.api_port), family=family, backlog=MOST_CONNECTIONS)
        except OSError as error:
            raise UserError(f"cannot score on {host}:{settings.api_port}: {error}; try another --api-port") from error
        self.port: int = self._socket.getsockname()[1]

        models = settings.models
        self._scorers = {
            name: Scorers(name, [each for each in processes if each.shard.model == name]) for name in models
        }
        topics = {name for model in models.values() for name, topic in model.topics.items() if topic.role != "labels"}
        self._inputs = Inputs(settings.kafka, topics)
        scoring = {name: Scoring(model, self._scorers[name], self._inputs) for name, model in models.items()}
        config = uvicorn.Config(
            App(scoring, self._inputs, token, ApiMetrics(registry, self._scorers)),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=MOST_CONNECTIONS,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=LAST_REQUESTS_SECONDS,
        )
        logging.getLogger("uvicorn").setLevel(logging.ERROR)  # it would warn of every request that is no HTTP
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve()), name="api", daemon=True)

    def __enter__(self) -> Self:
        self._inputs.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join(LAST_REQUESTS_SECONDS + 1)

    async def _serve(self) -> None:
        for scorers in self._scorers.values():
            scorers.listen()
        await self._server.serve([self._socket])
