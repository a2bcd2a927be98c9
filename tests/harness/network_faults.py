"""What the relay can do to a request. Each fault takes the relay, a kind of request and a size from 0 to 1.

It strikes the next request of that kind, and returns an event that is set when it has.
"""

import threading
import time
from collections.abc import Callable

from tests.harness.relay import Relay, Request

LONGEST_DELAY_SECONDS = 4.0
# An owner at work sends these. The others come only when a replica starts, stops or takes a model.
STEADY_REQUESTS = (
    *("Metadata", "Heartbeat", "Fetch", "ListOffsets", "DeleteRecords"),
    *("AddPartitionsToTxn", "Produce", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn"),
)
HANDOVER_REQUESTS = (
    *("ApiVersions", "FindCoordinator", "JoinGroup", "SyncGroup", "LeaveGroup"),
    *("DescribeGroups", "DescribeConfigs", "InitProducerId"),
)


def delay(relay: Relay, kind: str, size: float) -> threading.Event:
    def act(request: Request) -> None:
        time.sleep(size * LONGEST_DELAY_SECONDS / 2)
        request.link.reply_delay = size * LONGEST_DELAY_SECONDS / 2
        request.link.forward(request)

    return relay.once(kind, act)


def reset(relay: Relay, kind: str, size: float) -> threading.Event:
    """Before the broker has the request, or after."""

    def act(request: Request) -> None:
        if size > 0.5:
            request.link.deliver_aside(request)
        request.link.reset()

    return relay.once(kind, act)


def half_close(relay: Relay, kind: str, size: float) -> threading.Event:
    def act(request: Request) -> None:
        request.link.half_close()
        request.link.forward(request)

    return relay.once(kind, act)


def lose(relay: Relay, kind: str, size: float) -> threading.Event:
    """The connection stays open and falls silent, before the broker has the request or after."""

    def act(request: Request) -> None:
        request.link.loses_replies, request.link.loses_requests = True, size < 0.25
        request.link.forward(request)

    return relay.once(kind, act)


def replay(relay: Relay, kind: str, size: float) -> threading.Event:
    """Reset the connection, let the client try again, and deliver the first copy amid a later transaction."""

    def act(request: Request) -> None:
        def deliver_first(later: Request) -> None:
            request.link.deliver_aside(request)
            later.link.forward(later)

        relay.once("Produce", deliver_first, skip=int(4 * size))
        request.link.reset()

    return relay.once(kind, act)


NETWORK_FAULTS: dict[str, Callable[[Relay, str, float], threading.Event]] = {
    "delay": delay,
    "reset": reset,
    "half-close": half_close,
    "lose": lose,
    "replay": replay,
}
