"""The logins that need more than a password: OAuth's client credentials, and AWS's IAM."""

import functools
import ssl
import threading
import time
from urllib.parse import urlencode

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from driftchain.streams import web
from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.kafka.settings import KafkaSettings

_RENEWED_AT = 0.7  # of a token's life
_USUAL_LIFE, _RETRY_SECONDS = 300.0, 5.0


def login_options(settings: KafkaSettings) -> dict[str, object]:
    """For the client. What would only make its connections time out is found here, with its cause."""
    if settings.sasl_mechanism == "OAUTHBEARER":
        (tokens := _tokens_for(settings)).fresh()
        return {"sasl_oauth_token_provider": tokens}
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        _check_aws()
        return {}
    password = settings.sasl_password and settings.sasl_password.get_secret_value()
    return {"sasl_plain_username": settings.sasl_username, "sasl_plain_password": password}


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """All of a process's clients share one token."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._token, self._renew_at, self._ends_at = "", 0.0, 0.0

    def fresh(self) -> str:
        """The old one serves while it lasts, if no new one can be had. Raises UserError or Unavailable."""
        with self._lock:
            if (now := time.monotonic()) >= min(self._renew_at, self._ends_at):
                try:
                    self._token, life = self._fetch()
                    self._renew_at, self._ends_at = now + _RENEWED_AT * life, now + life
                except Unavailable:
                    self._renew_at = time.monotonic() + _RETRY_SECONDS
                    if now >= self._ends_at:
                        raise
            return self._token

    def token(self) -> str:
        try:
            return self.fresh()
        except (Unavailable, UserError) as error:
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return dict(each.split("=", 1) for each in (self._settings.oauth_extensions or "").replace(",", " ").split())

    def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        secret = settings.sasl_password.get_secret_value() if settings.sasl_password else ""
        form = {"grant_type": "client_credentials"} | ({"scope": settings.oauth_scope} if settings.oauth_scope else {})
        try:
            tls = ssl.create_default_context(cafile=settings.oauth_cafile)
        except OSError as error:
            raise UserError(f"cannot load oauth_cafile {settings.oauth_cafile}: {error.strerror}") from None
        headers = web.basic_login(str(settings.sasl_username), secret) | {"Accept": "application/json"}
        try:
            status, reply = web.ask(str(settings.oauth_token_url), headers, tls, urlencode(form).encode())
        except Unavailable as error:
            raise Unavailable(f"oauth_token_url gives no token: {error}") from None
        if status in (400, 401, 403):
            raise UserError(
                f"oauth_token_url refused the login ({status}); check sasl_username, sasl_password and oauth_scope"
            )
        if not isinstance(reply, dict) or not isinstance(token := reply.get("access_token"), str):
            raise Unavailable(f"oauth_token_url gives no token: status {status}")
        life = str(reply.get("expires_in"))
        return token, float(life) if life.isdecimal() else _USUAL_LIFE


_tokens_for = functools.lru_cache(maxsize=8)(_Tokens)


@functools.cache
def _check_aws() -> None:
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    except ImportError:
        raise UserError("AWS_MSK_IAM needs botocore: pip install 'driftchain[msk]'") from None
    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise UserError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
        if not session.get_credentials():
            raise UserError("AWS_MSK_IAM found no AWS credentials in the environment, a profile or a role")
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"AWS gives no credentials: {error}") from None
