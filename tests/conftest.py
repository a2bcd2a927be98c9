import os
from contextlib import ExitStack

import pytest

from scripts.broker import Broker, BrokerUnavailable
from tests.harness.real_parts import unavailable


@pytest.fixture(scope="session")
def start_broker(tmp_path_factory):
    """Makes a broker of the test's own, for use in a `with`."""

    def start(**options):
        try:
            return Broker(tmp_path_factory.mktemp("kafka"), **options)
        except BrokerUnavailable as error:
            unavailable(str(error))

    return start


@pytest.fixture(scope="session")
def local_broker(start_broker):
    with start_broker() as local:
        yield local


@pytest.fixture(scope="session")
def registry():
    """The URL of a real Schema Registry."""
    from tests.harness.registry import local_registry

    with ExitStack() as stack:
        try:
            url = stack.enter_context(local_registry())
        except BrokerUnavailable as error:
            unavailable(str(error))
        yield url


@pytest.fixture(scope="session")
def broker(request):
    """The `host:port` of a real Kafka that all tests share, so each must use topic names of its own."""
    return os.environ.get("KAFKA_BOOTSTRAP_SERVERS") or request.getfixturevalue("local_broker").address
