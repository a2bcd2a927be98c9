import contextlib

import pytest
from kafka import KafkaAdminClient
from threadpoolctl import threadpool_limits

from tests.harness.deployment import Deployment


@pytest.fixture
def deploy(broker):
    """Makes deployments on the shared broker, and ends their processes after the test."""
    with contextlib.ExitStack() as stack, threadpool_limits(1):
        yield lambda models=None, **kafka: stack.enter_context(Deployment(broker, models, **kafka))


@pytest.fixture
def deployment(deploy):
    return deploy({"m": {"idle_ticks": False}})


@pytest.fixture(scope="session")
def admin(broker):
    with KafkaAdminClient(bootstrap_servers=broker) as client:
        yield client
