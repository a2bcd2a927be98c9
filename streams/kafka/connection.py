"""Opens kafka-python's clients, and turns their failures into two kinds: try again, or tell the user.

Only this module and `cluster`, `reader`, `producer`, `record_batches`, `ownership`, `logins` and `internals` know
the client.
"""

import contextlib
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from driftchain.streams.errors import Unavailable, UserError
from driftchain.streams.kafka import internals
from driftchain.streams.kafka.logins import login_options
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.tls import tls_context

CONNECT_SECONDS = 10
REQUEST_SECONDS = 20
# For a call of the client's, which may make several requests.
CALL_SECONDS = 30
# No wait lasts this long unless the client has stopped keeping its deadlines.
OVERDUE_SECONDS = 120
METADATA_PAUSE_MS = 15
_LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)

_waits: dict[object, tuple[str, float]] = {}  # those under way in any thread: the task, and when it began


class BrokerError(Unavailable):
    """Kafka did not do what was asked. Asking again, with new clients, may work."""


def overdue_task() -> str | None:
    """What some thread has been trying to do for so long that only a restart will end it."""
    return next((task for task, since in list(_waits.values()) if time.monotonic() - since > OVERDUE_SECONDS), None)


@contextlib.contextmanager
def trying_to(task: str) -> Iterator[None]:
    """Every wait on Kafka happens inside one of these."""
    _waits[wait := object()] = task, time.monotonic()
    try:
        yield
    except errors.KafkaError as error:
        # The producer wraps an earlier failure in a plain KafkaError.
        cause = next((argument for argument in error.args if isinstance(argument, errors.KafkaError)), error)
        name = type(cause).__name__
        if isinstance(cause, errors.AuthorizationError):
            advice = "see docs/reference/operations.md"
            raise UserError(f"Kafka's ACLs do not let this user {task} ({name}); {advice}") from error
        if isinstance(cause, _LOGIN_ERRORS):
            raise UserError("Kafka refused the login; check sasl_mechanism, sasl_username and sasl_password") from error
        if isinstance(cause, errors.InvalidSessionTimeoutError):
            raise UserError("session_timeout is outside the broker's group.min/max.session.timeout.ms") from error
        raise BrokerError(f"could not {task}: {str(cause)[:300]}") from error
    finally:
        del _waits[wait]


def disconnect(client: Any, **options: object) -> None:
    """Close a consumer or an admin client, whatever state it is in."""
    with contextlib.suppress(BrokerError), trying_to("close a connection"):
        try:
            client.close(**options)
        finally:
            internals.close_network(client)


def connect(client_class: Callable[..., Any], settings: KafkaSettings, **options: object) -> Any:
    networks = []

    def network(**config: object) -> Any:
        networks.append(opened := KafkaNetClient(**config))
        # The client takes allow_auto_create_topics but does not pass it on.
        opened.cluster.config["allow_auto_create_topics"] = False
        # Nor this. A new owner's first commit learns of its topics one by one, and would pause 100 ms for each.
        opened.cluster.config["retry_backoff_ms"] = METADATA_PAUSE_MS
        _fail_on_refused_login(manager := internals.connection_manager(opened))
        internals.receive_in_bulk(manager)
        internals.limit_calls(manager, CALL_SECONDS)
        return opened

    common = {
        "bootstrap_servers": settings.bootstrap_servers.split(","),
        "client_id": settings.prefix,
        "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
        "request_timeout_ms": REQUEST_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls_context(settings),
        "sasl_mechanism": settings.sasl_mechanism,
        "kafka_client": network,
    }
    try:
        common |= login_options(settings)
    except Unavailable as error:
        raise BrokerError(str(error)) from None
    with trying_to(
        f"speak {settings.security_protocol} with {settings.bootstrap_servers} (is security_protocol right?)"
    ):
        try:
            return client_class(**(common | options))
        except BaseException:
            # A client that fails to start leaves its thread running.
            for opened in networks:
                opened.close()
            raise


def _fail_on_refused_login(manager: Any) -> None:
    """Left alone, a starting client would try a wrong password again and again, and then report a timeout."""
    get_connection = manager.get_connection
    failures: list[Exception] = []

    def get_watched_connection(*arguments: object, **options: object) -> Any:
        if manager.bootstrapped:
            return get_connection(*arguments, **options)
        if failures and isinstance(failures[-1], _LOGIN_ERRORS):
            raise failures[-1]
        connection = get_connection(*arguments, **options)
        connection.init_future.add_errback(failures.append)
        return connection

    manager.get_connection = get_watched_connection


def knock(settings: KafkaSettings) -> None:
    """Fail at once, and with the cause, if no broker can be reached. The client would only time out."""
    faults = []
    for address in settings.bootstrap_servers.split(","):
        host, _, port = (address if ":" in address.rpartition("]")[2] else f"{address}:9092").rpartition(":")
        try:
            with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS / 2) as connection:
                if context := _tls_context(settings):
                    context.wrap_socket(connection, server_hostname=host.strip("[]").rstrip(".")).close()
            return
        except ssl.SSLCertVerificationError as error:
            raise UserError(
                f"the certificate of {address} is not trusted: {error.verify_message}; see ssl_cafile"
            ) from None
        except ssl.SSLError, ConnectionResetError:
            faults.append(f"{address} broke off the TLS handshake (is security_protocol right?)")
        except (OSError, UnicodeError) as error:
            faults.append(f"{address}: {getattr(error, 'strerror', None) or error}")
    raise BrokerError(f"no broker answers at {'; '.join(faults)}")


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    return tls_context(settings, "ssl_") if settings.uses_tls else None
