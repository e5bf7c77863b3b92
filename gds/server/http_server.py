"""Runs a site behind an HTTP server, on threads of its own."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn

from gds.container.audit import logs
from gds.container.site import Site, open_site
from gds.core import plugins, threads
from gds.core.settings import Settings
from gds.errors import BadSetting
from gds.server.connections import Connections
from gds.server.edge import Edge
from gds.server.reloading import following_files, tls_context
from gds.soap.lifetime import Clock

# No browser may guess what a reply is, and no cache may keep it.
_HEADERS = [("X-Content-Type-Options", "nosniff"), ("Cache-Control", "no-store")]
_SECONDS_TO_ACCEPT = 0.005


def _is_unexpected(record: logging.LogRecord) -> bool:
    """We leave a reply unfinished on purpose when its request fails."""
    return "without completing response" not in str(record.msg)


@contextmanager
def serving(settings: Settings, folder: Path, clock: Clock = time.time) -> Iterator[Site]:
    """A site that answers from the start of the block to its end."""
    host, tls = settings.server.host, tls_context(settings.server)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, settings.server.port))
        address = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        # The site stops first, which ends the requests that the HTTP server would wait for.
        http = stack.enter_context(ExitStack())
        site = stack.enter_context(open_site(settings, folder, address, clock))
        stack.enter_context(site.container.access.watching(site.container.timer))
        stack.enter_context(following_files(site, tls))
        site.container.audit.listeners.append(logs.log_request)
        http.enter_context(_running_uvicorn(site, listener, tls))
        yield site


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadSetting(
            f"server.port: cannot listen on {host} port {port}: {error.strerror}.",
            hint="Choose another with --port.",
        ) from None
    # Connections inherit this. Without it, a reply's body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn overlooks a connection that it is just accepting, and leaves open any that outlast its wait."""
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        await asyncio.sleep(_SECONDS_TO_ACCEPT)
        await super().shutdown(sockets)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)


@contextmanager
def _running_uvicorn(site: Site, listener: socket.socket, tls: ssl.SSLContext | None) -> Iterator[None]:
    logging.getLogger("uvicorn.error").addFilter(_is_unexpected)
    config = uvicorn.Config(
        Edge(site, [route(site) for route in plugins.load_all("routes")], dict(_HEADERS)),
        interface="asgi3",
        # Unlike h11, its httptools frames a stream in chunks even for an HTTP/1.0 proxy, so a cut is always visible.
        http=Connections(site.container.quotas, site.settings.server).protocol(),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        timeout_keep_alive=75,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    task = threads.start(lambda: server.run([listener]), "http")
    try:
        yield
    finally:
        config.timeout_graceful_shutdown = max(2, int(site.container.drains_until - time.monotonic()))
        server.should_exit = True
        task.wait()
