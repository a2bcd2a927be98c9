"""The routes of the scoring API, and who may call them."""

import functools
import hmac
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from ipaddress import ip_address
from urllib.parse import urlsplit

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from driftchain.service.api import openapi
from driftchain.service.api.inputs import Inputs
from driftchain.service.api.messages import Copy, Error, Served
from driftchain.service.api.metrics import ApiMetrics
from driftchain.service.api.refusal import Refused
from driftchain.service.api.requests import Headers, read_job
from driftchain.service.api.scoring import Job, Scoring
from driftchain.streams.decode.refusals import excerpt

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_PREDICT = re.compile(r"/v1/models/([^/]+):predict")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class App:
    def __init__(self, models: Mapping[str, Scoring], inputs: Inputs, token: str | None, metrics: ApiMetrics) -> None:
        self._models, self._inputs, self._token, self._metrics = models, inputs, token, metrics
        self._router = Router(
            [
                Route("/v1/models/{model}", self._describe),
                Route("/readyz", self._readiness),
                Route("/openapi.json", _document),
                Route("/docs", _page),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # so that the router raises, and does not answer in plain text
        try:
            if scope["method"] == "POST" and (path := _PREDICT.fullmatch(scope["path"])):
                await self._predict(path[1], scope, receive, send)
            else:
                await self._router(scope, receive, send)
        except Refused as refusal:
            await _refusal(refusal)(scope, receive, send)
        except HTTPException as error:
            routes = "POST /v1/models/<model>:predict, GET /v1/models/<model> or GET /docs"
            await _refusal(Refused(error.status_code, f"{error.detail}; try {routes}"))(scope, receive, send)

    async def _predict(self, name: str, scope: Scope, receive: Receive, send: Send) -> None:
        model, started = self._model(name, headers := dict(scope["headers"])), time.perf_counter()
        try:
            await model.score(job := await read_job(scope["query_string"], headers, receive, model.topics))
            if job.records:
                await self._remember(job)
        except Refused as refusal:
            self._metrics.answered(name, refusal.status, time.perf_counter() - started)
            raise
        body = b"{%b}" % _answers(job)
        self._metrics.answered(name, 200, time.perf_counter() - started)
        described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": described})
        await send({"type": "http.response.body", "body": body})

    async def _remember(self, job: Job) -> None:
        """Events that were scored but not remembered still get their answers."""
        try:
            await self._inputs.write(job.records)
        except Refused as refusal:
            raise Refused(refusal.status, str(refusal), _answers(job)) from None

    async def _describe(self, request: Request) -> Response:
        if (name := request.path_params["model"]).endswith(":predict"):
            raise HTTPException(405)
        model, copies = self._model(name, dict(request.scope["headers"])), []
        for scorer in (scorers := model.scorers.current):
            edition, committed_at = scorer.edition, datetime.fromtimestamp(scorer.edition.committed_at, UTC)
            stands_at = edition.sequence, edition.step, edition.events, committed_at, scorer.stale_seconds
            copies.append(Copy(scorer.place.number, scorer.role, *stands_at))
        stale = max((copy.stale_seconds for copy in copies), default=None)
        classes, shards = (scorers[0].edition.classes, scorers[0].place.shards) if scorers else ([], 0)
        served = Served(name, model.scorers.is_whole, stale, classes, list(model.decoders), shards, copies)
        return Response(msgspec.json.encode(served), media_type="application/json")

    async def _readiness(self, _: Request) -> Response:
        models = [model.scorers for model in self._models.values()]
        is_ready = any(each.is_whole for each in models) and all(
            each.is_whole or each.is_beyond_help for each in models
        )
        return PlainTextResponse("ok\n" if is_ready else "a model is not loaded\n", 200 if is_ready else 503)

    def _model(self, name: str, headers: Headers) -> Scoring:
        self._admit(headers)
        if name not in self._models:
            raise Refused(404, f"there is no model {excerpt(name)}; this replica has {', '.join(self._models)}")
        return self._models[name]

    def _admit(self, headers: Headers) -> None:
        if self._token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token.encode()):
                raise Refused(401, "send the header Authorization: Bearer <api_token>")
        # Any web page can make a browser call a loopback address.
        elif not (_is_local(headers.get(b"host", b"localhost")) and _is_local(headers.get(b"origin", b"localhost"))):
            raise Refused(403, "with no api_token, only calls to a loopback name are taken, and none from another site")


@functools.lru_cache(maxsize=16)
def _is_local(header: bytes) -> bool:
    address = header.decode("latin-1")
    try:
        return is_loopback(urlsplit(address if "//" in address else f"//{address}").hostname)
    except ValueError:
        return False


def _answers(job: Job) -> bytes:
    return b'"predictions":[%b],%b' % (b",".join(job.answers), job.freshness)


def _refusal(refusal: Refused) -> Response:
    body = msgspec.json.encode(Error(str(refusal)))
    body = b"%b,%b}" % (body[:-1], refusal.answers) if refusal.answers else body
    return Response(body, refusal.status, _HEADERS.get(refusal.status), "application/json")


async def _document(_: Request) -> Response:
    return Response(msgspec.json.encode(openapi.document()), media_type="application/json")


async def _page(_: Request) -> Response:
    return HTMLResponse(openapi.page())
