"""The routes of the scoring API, and who may call them."""

import asyncio
import codecs
import functools
import hmac
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from driftchain.service.api import openapi
from driftchain.service.api.inputs import Inputs
from driftchain.service.api.messages import Copy, Error, Instances, Served
from driftchain.service.api.metrics import ApiMetrics
from driftchain.service.api.refusal import Refused
from driftchain.service.api.scoring import MOST_INSTANCES, Job, Scoring
from driftchain.streams.decode.documents import parse_json
from driftchain.streams.decode.refusals import Refused as Unreadable
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.records import MAX_MESSAGE_BYTES

MOST_BODY_BYTES, BODY_SECONDS = 1 << 20, 10.0
_SHAPE = 'the body must be JSON such as {"instances": [{"amount": 41.5}]}'
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_read_instances = msgspec.json.Decoder(Instances).decode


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
                Route("/v1/models/{model}:predict", self._predict, methods=["POST"]),
                Route("/v1/models/{model}", self._describe),
                Route("/readyz", self._readiness),
                Route("/openapi.json", _document),
                Route("/docs", _page),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # so that the router raises, and does not answer in plain text
        try:
            await self._router(scope, receive, send)
        except Refused as refusal:
            await _refusal(refusal)(scope, receive, send)
        except HTTPException as error:
            routes = "POST /v1/models/<model>:predict, GET /v1/models/<model> or GET /docs"
            await _refusal(Refused(error.status_code, f"{error.detail}; try {routes}"))(scope, receive, send)

    async def _predict(self, request: Request) -> Response:
        (name, model), started, job = self._model(request), time.perf_counter(), None
        try:
            await model.score(job := await _job(request, model))
            if job.records:
                await self._inputs.write(job.records)
            response = Response(b"{%b}" % _answers(job), media_type="application/json")
        except Refused as refusal:
            response = _refusal(refusal, job if job and job.done.done() and not job.done.exception() else None)
        self._metrics.answered(name, response.status_code, time.perf_counter() - started)
        return response

    async def _describe(self, request: Request) -> Response:
        if request.path_params["model"].endswith(":predict"):
            raise HTTPException(405)
        (name, model), copies = self._model(request), []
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

    def _model(self, request: Request) -> tuple[str, Scoring]:
        self._admit(request)
        if (name := request.path_params["model"]) not in self._models:
            raise Refused(404, f"there is no model {excerpt(name)}; this replica has {', '.join(self._models)}")
        return name, self._models[name]

    def _admit(self, request: Request) -> None:
        headers = request.headers
        if self._token:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                token.strip().encode("latin-1"), self._token.encode()
            ):
                raise Refused(401, "send the header Authorization: Bearer <api_token>")
        # Any web page can make a browser call a loopback address.
        elif not _is_local(headers.get("host", "localhost")) or not _is_local(headers.get("origin", "localhost")):
            raise Refused(403, "with no api_token, only calls to a loopback name are taken, and none from another site")


@functools.lru_cache(maxsize=16)
def _is_local(address: str) -> bool:
    try:
        return is_loopback(urlsplit(address if "//" in address else f"//{address}").hostname)
    except ValueError:
        return False


async def _job(request: Request, model: Scoring) -> Job:
    # Latin-1 keeps the bytes of a key as they were sent.
    query = dict(parse_qsl(request.scope["query_string"].decode("latin-1"), True, encoding="latin-1"))
    if unknown := query.keys() - openapi.PARAMETERS.keys():
        raise Refused(400, f"there is no parameter {excerpt(min(unknown))}; there are {', '.join(openapi.PARAMETERS)}")
    topic = query.get("topic") or (next(iter(model.decoders)) if len(model.decoders) == 1 else "")
    if topic not in model.decoders:
        raise Refused(400, f"say whose shape the events have with ?topic=, which is one of {', '.join(model.decoders)}")
    if (
        remembers := {"true": True, "1": True, "": True, "false": False, "0": False}.get(
            query.get("remember", "0").lower()
        )
    ) is None:
        raise Refused(400, "remember is true or false")
    if not re.fullmatch(r"[0-9]{1,9}", query.get("partition", "0")):
        raise Refused(400, "partition is a number from 0")
    key = query["key"].encode("latin-1") if "key" in query else None

    instances = _instances((await _body(request)).removeprefix(codecs.BOM_UTF8))
    if len(instances) > MOST_INSTANCES:
        raise Refused(413, f"there are {len(instances):,} instances; the limit is {MOST_INSTANCES:,}")
    if remembers and max(map(len, instances), default=0) > MAX_MESSAGE_BYTES:
        raise Refused(413, f"an event that is to be remembered may have {MAX_MESSAGE_BYTES:,} bytes")
    return Job(topic, instances, key, int(query["partition"]) if "partition" in query else None, remembers)


def _instances(body: bytes) -> list[bytes]:
    try:
        try:
            parsed = _read_instances(body)
        except msgspec.DecodeError:  # a topic takes the NaN that Python writes, as a missing value
            parsed = _read_instances(msgspec.json.encode(parse_json(body)))
    except (msgspec.DecodeError, UnicodeError, RecursionError, Unreadable) as error:
        raise Refused(400, f"{_SHAPE}: {error}") from None
    return list(map(bytes, parsed.instances))


async def _body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refused(415, "the body may not be compressed")
    parts, size = [], int(request.headers.get("content-length", 0))
    try:
        if size <= MOST_BODY_BYTES:
            async with asyncio.timeout(BODY_SECONDS):
                size = 0
                async for part in request.stream():
                    parts.append(part)
                    if (size := size + len(part)) > MOST_BODY_BYTES:
                        break
    except (TimeoutError, ClientDisconnect):
        raise Refused(408, f"the body did not come within {BODY_SECONDS:g} s") from None
    if size > MOST_BODY_BYTES:
        raise Refused(413, f"the body is over the limit of {MOST_BODY_BYTES:,} bytes")
    return b"".join(parts)


def _answers(job: Job) -> bytes:
    stale = max((scorer.stale_seconds for scorer in job.scorers), default=0.0)
    positions = b",".join(b'"%d":%d' % (scorer.place.number, scorer.edition.sequence) for scorer in job.scorers)
    return b'"predictions":[%b],"stale_seconds":%.3f,"positions":{%b}' % (b",".join(job.answers), stale, positions)


def _refusal(refusal: Refused, scored: Job | None = None) -> Response:
    """Events that were scored but not remembered still get their answers."""
    body = msgspec.json.encode(Error(str(refusal)))
    body = b"%b,%b}" % (body[:-1], _answers(scored)) if scored else body
    return Response(body, refusal.status, _HEADERS.get(refusal.status), "application/json")


async def _document(_: Request) -> Response:
    return Response(msgspec.json.encode(openapi.document()), media_type="application/json")


async def _page(_: Request) -> Response:
    return HTMLResponse(openapi.page())
