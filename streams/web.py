"""The service's only HTTP requests: to the addresses in its settings, and never on from there."""

import http.client
import json
import ssl
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from driftchain.streams.errors import Unavailable

WAIT_SECONDS = 5
MOST_BYTES = 8 << 20


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


def basic_login(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


def ask(url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None, body: bytes | None = None) -> tuple[int, Any]:
    """The status, and the reply's JSON or None. Raises Unavailable if there is no reply."""
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=tls))
    try:
        try:
            reply = opener.open(urllib.request.Request(url, body, dict(headers)), timeout=WAIT_SECONDS)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            status, content = reply.status, reply.read(MOST_BYTES)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Unavailable(str(getattr(cause, "strerror", None) or cause)) from None
    try:
        return status, json.loads(content)
    except ValueError, RecursionError:
        return status, None
