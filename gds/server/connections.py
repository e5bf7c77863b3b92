"""What we add to uvicorn's HTTP connections.

They get limits where no request has begun or a reply has stuck, because uvicorn by itself would wait for ever. And the
application gets each body as it was sent, or not at all.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from gds.core.limits.quotas import UserQuotas
from gds.core.settings import Server
from gds.server.identity import is_a_proxy, plain_address

# The key in a request's scope that is set once all of its body is in memory.
HAS_ARRIVED = "gds.has_arrived"
_HEADER_KILOBYTES = 64
_JOINED_BYTES = 1 << 16


@dataclass(frozen=True)
class Connections:
    """A site's connections, by the address that they come from."""

    quotas: UserQuotas
    server: Server
    counts: Counter[str] = field(default_factory=Counter)

    def protocol(self) -> type[asyncio.Protocol]:
        return type("Connection", (_Connection,), {"site_connections": self})

    def add(self, address: str) -> str | None:
        """Why the connection is one too many, if it is."""
        self.counts[address] += 1
        total = self.quotas.total("connections")
        share = total if is_a_proxy(address, self.server) else self.quotas.share("connections")
        for count, bound in ((self.counts.total(), total), (self.counts[address], share)):
            if count > bound.most:
                return f"The limit of {bound.most} connections is reached ({bound.source})."
        return None

    def remove(self, address: str) -> None:
        self.counts[address] -= 1
        if not self.counts[address]:
            del self.counts[address]


class _Parser(httptools.HttpRequestParser):
    """httptools ends a request with an Upgrade header at its head, and takes what follows for another protocol."""

    after_upgrade = b""

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.after_upgrade = data[upgrade.args[0] :]


class _JoiningTransport:
    """What a reply is written to. uvicorn writes its head and its body apart, which would make two packets."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self.is_closing = transport.is_closing
        self._head = b""

    def write(self, data: bytes) -> None:
        if self._head and len(data) <= _JOINED_BYTES:
            data, self._head = self._head + data, b""
        elif not self._head and data.startswith(STATUS_LINE[200]):
            self._head = data
            self._loop.call_soon(self._flush)
            return
        self._flush()
        self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if head := self._head:
            self._head = b""
            self._transport.write(head)


class _Connection(HttpToolsProtocol):
    site_connections: Connections
    parser: _Parser

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_parser()
        self._joining = _JoiningTransport(transport, self.loop)
        # The head of a request that asked for an upgrade, to be parsed again without that.
        self._plain_head = b""
        self._is_in_body = False
        self._limits = self.site_connections.quotas.limits
        self._address = plain_address(self.client[0]) if self.client else ""
        # Bytes since the last that belonged to a body, or ended a head.
        self._head_bytes = 0
        self._head_began: float | None = self.loop.time()
        self._unsent, self._last_sent = 0, self.loop.time()
        self._schedule_check()
        if refusal := self.site_connections.add(self._address):
            self._refuse(503, refusal)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.site_connections.remove(self._address)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Blank lines begin no message, and would otherwise keep a connection for ever.
        if self._head_began is None and self._is_between_requests():
            self._head_began = self.loop.time()
        self._head_bytes += len(data)
        super().data_received(data)
        # RFC 9110 lets a server ignore Upgrade, which Java's HttpClient and `curl --http2` send with any request.
        while self._plain_head:
            data, self._plain_head = self._plain_head + self.parser.after_upgrade, b""
            self._start_parser()
            super().data_received(data)
        if self._head_bytes > _HEADER_KILOBYTES * 1024:
            self._refuse(431, f"The headers are larger than {_HEADER_KILOBYTES} KB.")

    def on_message_begin(self) -> None:
        self._head_began = self._head_began or self.loop.time()
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) >= _HEADER_KILOBYTES * 1024:
            self._refuse(414, f"The address is longer than {_HEADER_KILOBYTES} KB. Send long SQL as a form, by POST.")
            raise httptools.HttpParserError

    def on_header(self, name: bytes, value: bytes) -> None:
        # uvicorn would add a chunked body's trailers to the headers, past any proxy's checks.
        if not self._is_in_body:
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and (method := self.parser.get_method()) != b"CONNECT":
            lines = [b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._plain_head = b"\r\n".join([*lines, b"", b""])
            return
        if [value.lower() for name, value in self.headers if name == b"transfer-encoding"] not in ([], [b"chunked"]):
            self._refuse(501, "The only Transfer-Encoding is chunked. Name compression in Content-Encoding.")
            raise httptools.HttpParserError
        # uvicorn would drop the fragment, and so a DELETE of `a#b` would remove `a`.
        if b"#" in self.url and self.parser.get_method() not in (b"GET", b"HEAD", b"POST"):
            self._refuse(400, "Write a # in an address as %23.")
            raise httptools.HttpParserError
        self._head_bytes, self._head_began, self._is_in_body = 0, None, True
        super().on_headers_complete()
        self.cycle.transport = self._joining  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._plain_head:
            self._head_began, self._is_in_body = None, False
            self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def on_response_complete(self) -> None:
        # The rest of a refused body is discarded, for as long as a head may take.
        if self.cycle.more_body:
            self._head_began = self.loop.time()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._last_sent = self.loop.time()
        super().resume_writing()

    def _start_parser(self) -> None:
        self.parser = _Parser(self)
        # As in uvicorn's own: a request with `Connection: close` is answered, whatever follows it.
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _is_between_requests(self) -> bool:
        cycle: Any = self.cycle
        return cycle is None or bool(cycle.response_complete)

    def _schedule_check(self) -> None:
        seconds = min(self._limits.header_seconds, self._limits.idle_seconds, 20) / 4
        self._timer = self.loop.call_later(seconds, self._check_timeouts)

    def _check_timeouts(self) -> None:
        self._schedule_check()
        now, unsent, limits = self.loop.time(), self.transport.get_write_buffer_size(), self._limits
        if not unsent or unsent != self._unsent:
            self._unsent, self._last_sent = unsent, now
        if self._head_began is not None and not self._is_between_requests():
            self._head_began = now
        # A request that waits for this reader fails first, and so records the true cause.
        if now - self._last_sent > limits.idle_seconds * 1.5:
            self.transport.abort()
        elif self._head_began is not None and now - self._head_began > (seconds := limits.header_seconds):
            self._refuse(408, f"The headers took more than {seconds:g} s to arrive (limits.header_seconds).")

    def _refuse(self, status: int, reason: str) -> None:
        if self._is_between_requests() and not self.transport.is_closing():
            head = f"content-type: text/plain\r\ncontent-length: {len(reason) + 1}\r\nconnection: close\r\n\r\n"
            self.transport.write(STATUS_LINE[status] + f"{head}{reason}\n".encode())
        self.transport.close()
