"""The NotificationSink port type: a small web server that takes the messages of a client's subscriptions."""

import secrets
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from gds import markup
from gds.core import threads
from gds.errors import BadMessage, BadSetting
from gds.markup import Element
from gds.soap import envelope

# A site reaches only the ports that its owner has listed, so a random one would be of no use.
PORT = 8090

Receive = Callable[[list[Element]], None]

_MAX_MESSAGE_BYTES = 256 << 20


class Sink:
    """A web server that receives notifications, until it is closed.

    `public_url` is its address as the site sees it, through a proxy or tunnel.
    """

    def __init__(self, port: int = PORT, host: str = "127.0.0.1", *, public_url: str | None = None) -> None:
        if host in ("0.0.0.0", "::", "") and not public_url:
            raise BadSetting(f"No site can reach '{host}' by that name.", hint="Give the sink's public URL too.")
        try:
            self._server = _Server(host, port)
        except (OSError, OverflowError) as error:
            raise BadSetting(
                f"The sink cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}.",
                hint="Choose another port, or give several subscriptions one Sink.",
            ) from None
        own = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_address[1]}"
        self.url = f"{(public_url or own).rstrip('/')}/"
        threads.start(lambda: self._server.serve_forever(0.1), "sink")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def address_for(self, receive: Receive) -> Iterator[str]:
        """An address that nobody can guess. While the block runs, `receive` gets the values that are sent there."""
        self._server.receivers[name := secrets.token_hex(16)] = receive
        try:
            yield self.url + name
        finally:
            del self._server.receivers[name]


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows it would let two programs listen on one port.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.receivers: dict[str, Receive] = {}
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        # A site cuts its connection when the subscription ends.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        self.send_response(self._take())
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _take(self) -> HTTPStatus:
        # A proxy may or may not strip its prefix.
        if not (receive := self.server.receivers.get(self.path.rpartition("/")[2])):
            return HTTPStatus.NOT_FOUND
        if not (length := self.headers.get("Content-Length", "")).isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if float(length) > _MAX_MESSAGE_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        try:
            values = envelope.body_of(markup.parse(self.rfile.read(int(length)))).find("{*}message/*")
        except BadMessage:
            values = None
        if values is None:
            return HTTPStatus.BAD_REQUEST
        receive(list(values))
        return HTTPStatus.ACCEPTED
