"""Reads a request to score. It works on ASGI's own messages, since a framework's objects would double its cost."""

import asyncio
import codecs
import functools
import re
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Receive

from driftchain.service.api import openapi
from driftchain.service.api.messages import Instances
from driftchain.service.api.refusal import Refused
from driftchain.service.api.scoring import MOST_INSTANCES, Job
from driftchain.streams.decode.documents import parse_json
from driftchain.streams.decode.refusals import Refused as Unreadable
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.records import MAX_MESSAGE_BYTES

MOST_BODY_BYTES, BODY_SECONDS = 1 << 20, 10.0
_SHAPE = 'the body must be JSON such as {"instances": [{"amount": 41.5}]}'
_TRUTH = {"true": True, "1": True, "": True, "false": False, "0": False}
_TOO_LARGE = f"the body is over the limit of {MOST_BODY_BYTES:,} bytes"
_read_instances = msgspec.json.Decoder(Instances).decode

Headers = dict[bytes, bytes]  # by their names in lower case


class _Options(NamedTuple):
    topic: str
    key: bytes | None
    partition: int | None
    remembers: bool


async def read_job(query: bytes, headers: Headers, receive: Receive, topics: tuple[str, ...]) -> Job:
    options = _options(query, topics)
    instances = _instances((await _body(headers, receive)).removeprefix(codecs.BOM_UTF8))
    if len(instances) > MOST_INSTANCES:
        raise Refused(413, f"there are {len(instances):,} instances; the limit is {MOST_INSTANCES:,}")
    if options.remembers and max(map(len, instances), default=0) > MAX_MESSAGE_BYTES:
        raise Refused(413, f"an event that is to be remembered may have {MAX_MESSAGE_BYTES:,} bytes")
    return Job(instances, *options)


@functools.lru_cache(maxsize=64)
def _options(query_string: bytes, topics: tuple[str, ...]) -> _Options:
    # Latin-1 keeps the bytes of a key as they were sent.
    query = dict(parse_qsl(query_string.decode("latin-1"), True, encoding="latin-1"))
    if unknown := query.keys() - openapi.PARAMETERS.keys():
        raise Refused(400, f"there is no parameter {excerpt(min(unknown))}; there are {', '.join(openapi.PARAMETERS)}")
    topic = query.get("topic") or (topics[0] if len(topics) == 1 else "")
    if topic not in topics:
        raise Refused(400, f"say whose shape the events have with ?topic=, which is one of {', '.join(topics)}")
    if (remembers := _TRUTH.get(query.get("remember", "0").lower())) is None:
        raise Refused(400, "remember is true or false")
    if not re.fullmatch(r"[0-9]{1,9}", query.get("partition", "0")):
        raise Refused(400, "partition is a number from 0")
    key = query["key"].encode("latin-1") if "key" in query else None
    return _Options(topic, key, int(query["partition"]) if "partition" in query else None, remembers)


def _instances(body: bytes) -> list[bytes]:
    try:
        try:
            parsed = _read_instances(body)
        except msgspec.DecodeError:  # a topic takes the NaN that Python writes, as a missing value
            parsed = _read_instances(msgspec.json.encode(parse_json(body)))
    except (msgspec.DecodeError, UnicodeError, RecursionError, Unreadable) as error:
        raise Refused(400, f"{_SHAPE}: {error}") from None
    return list(map(bytes, parsed.instances))


async def _body(headers: Headers, receive: Receive) -> bytes:
    if headers.get(b"content-encoding", b"identity").lower() != b"identity":
        raise Refused(415, "the body may not be compressed")
    if int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
        raise Refused(413, _TOO_LARGE)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message["body"]
                if len(body) > MOST_BODY_BYTES:
                    raise Refused(413, _TOO_LARGE)
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        pass
    raise Refused(408, f"the body did not come within {BODY_SECONDS:g} s")
