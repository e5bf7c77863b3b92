"""A folder on a GridFTP server, and relays in front of it, for tests that call the transport directly."""

import os
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from uuid import uuid4

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import TransferFailed
from gds.transport.base import Address
from gds.transport.gridftp.transport import GridFtp
from tests.servers.gridftp import HOST

MEGABYTE = os.urandom(1 << 20)


class Place:
    """A fresh folder on a server, and a transport whose remote it is."""

    def __init__(self, server, **settings):
        self.server = server
        self.folder = server.folder / uuid4().hex
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self.settings = server.remote | {"url": f"{server.remote['url']}{self.folder.name}/"} | settings
        self.transport = GridFtp(Remote(**self.settings))

    def address(self, name="file", **changes):
        scheme = self.settings["url"].partition(":")[0]
        return replace(Address("store", scheme, HOST, self.server.port, f"{self.folder}/{name}"), **changes)

    def upload(self, chunks=(b"data",), name="file", cancellation=None, **changes):
        self.transport.upload(self.address(name, **changes), iter(chunks), cancellation or Cancellation())

    def read(self, name="file", **changes):
        return b"".join(self.transport.read(self.address(name, **changes), Cancellation()))

    def files(self):
        found = [path for path in self.folder.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in found}


@contextmanager
def fails(cause):
    with pytest.raises(TransferFailed, match=cause) as caught:
        yield caught
    assert re.fullmatch(r"Could not .*ftp://\S+:\d+/\S+: .+", caught.value.message)


@contextmanager
def serving(handle):
    """The port of a listener that gives its first connection to `handle`."""

    def run():
        with suppress(OSError), listener.accept()[0] as client:
            client.settimeout(20)
            handle(client)

    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        done = pool.submit(run)
        yield listener.getsockname()[1]
        done.result()


def relay(port, outward=bytes, inward=bytes):
    """Pass one connection on to `port`, through a function for each direction."""

    def handle(client):
        with socket.create_connection((HOST, port), 20) as server:
            routes = {client: (server, outward), server: (client, inward)}
            while routes and (ready := select.select(list(routes), [], [], 20)[0]):
                for source in ready:
                    sink, change = routes[source]
                    if data := source.recv(1 << 16):
                        sink.sendall(change(data))
                    else:
                        del routes[source]
                        sink.shutdown(socket.SHUT_WR)

    return serving(handle)
