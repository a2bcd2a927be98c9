"""A TCP relay between clients and local brokers, which knows Kafka's framing and can mistreat any one request."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from kafka.protocol.api_key import ApiKey

from scripts.broker import Broker

_SIZE = struct.Struct(">i")
_HEADER = struct.Struct(">ihhih")  # size, kind, version, correlation id, length of the client's id


class Request(NamedTuple):
    kind: str  # as Kafka's protocol guide spells it
    client: str
    frame: bytes
    link: Link


# Sees each request, and returns True if it has dealt with it. Otherwise the request goes on to the broker.
Rule = Callable[[Request], bool]


class Link:
    """One client's connection, and the relay's own to the broker."""

    def __init__(self, client: socket.socket, port: int) -> None:
        self._client, self._port = client, port
        self._broker = socket.create_connection(("127.0.0.1", port))
        for side in self._client, self._broker:
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.loses_requests = self.loses_replies = False
        self.reply_delay = 0.0

    def forward(self, request: Request) -> None:
        if not self.loses_requests:
            self._broker.sendall(request.frame)

    def deliver_aside(self, request: Request) -> None:
        """On a connection of its own, which is how a broker sees a copy that arrives after the client has moved on."""
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 2) as aside:
            aside.sendall(request.frame)
            _read_frame(aside)

    def reset(self) -> None:
        self.loses_replies = True
        with contextlib.suppress(OSError):
            self._client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._client.shutdown(socket.SHUT_RD)  # which ends `carry_requests`, whose close then sends the reset

    def half_close(self) -> None:
        self.loses_replies = True
        self._client.shutdown(socket.SHUT_WR)

    def carry_requests(self, see: Callable[[Request], None]) -> None:
        with self._client, self._broker:
            with contextlib.suppress(OSError):
                while frame := _read_frame(self._client):
                    _, kind, _, _, length = _HEADER.unpack_from(frame)
                    client = frame[_HEADER.size : _HEADER.size + length].decode()
                    see(Request(ApiKey(kind).name, client, frame, self))
            with contextlib.suppress(OSError):
                self._broker.shutdown(socket.SHUT_RDWR)

    def carry_replies(self) -> None:
        with contextlib.suppress(OSError):
            while frame := _read_frame(self._broker):
                delay, self.reply_delay = self.reply_delay, 0.0
                time.sleep(delay)
                if not self.loses_replies:
                    self._client.sendall(frame)
        self.reset()


class Relay:
    def __init__(self, brokers: Iterable[Broker]) -> None:
        self._listeners = {socket.create_server(("127.0.0.1", b.relay_port)): b.behind_relay for b in brokers}
        self.address = ",".join(f"127.0.0.1:{listener.getsockname()[1]}" for listener in self._listeners)
        self.rules: list[Rule] = []
        self._links: set[Link] = set()

    def __enter__(self) -> Self:
        for listener in self._listeners:
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        for link in list(self._links):
            link.reset()

    def once(self, kind: str, act: Callable[[Request], object], skip: int = 0) -> threading.Event:
        """Hand the next request of this kind, after `skip` of them, to `act`. The event is set once it has had it."""
        done, lock = threading.Event(), threading.Lock()

        def rule(request: Request) -> bool:
            nonlocal skip
            if request.kind != kind:
                return False
            with lock:
                skip -= 1
                if skip != -1:
                    return False
            self.rules.remove(rule)
            try:
                act(request)
            finally:
                done.set()
            return True

        self.rules.append(rule)
        return done

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(listener.accept()[0], listener), daemon=True).start()

    def _carry(self, client: socket.socket, listener: socket.socket) -> None:
        try:
            link = Link(client, self._listeners[listener])
        except OSError:  # the broker is down
            client.close()
            return
        self._links.add(link)
        threading.Thread(target=link.carry_replies, daemon=True).start()
        link.carry_requests(self._see)
        self._links.discard(link)

    def _see(self, request: Request) -> None:
        if not any(rule(request) for rule in list(self.rules)):
            request.link.forward(request)


def _read_frame(source: socket.socket) -> bytes:
    """Empty at the end of the stream."""
    frame, size = bytearray(), _SIZE.size
    while len(frame) < size:
        if not (part := source.recv(min(size - len(frame), 1 << 20))):
            return b""
        frame += part
        if len(frame) == size == _SIZE.size:
            size += _SIZE.unpack(frame)[0]
    return bytes(frame)
