"""Cancelling an HTTP exchange frees the server too."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.errors import Terminated
from gds.transport.base import Address
from gds.transport.http import Http


def test_a_server_that_is_waiting_to_send_learns_of_a_cancellation():
    def fill_the_line():
        wire, _ = listener.accept()
        wire.recv(65536)
        wire.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
        wire.settimeout(0.5)
        with pytest.raises(TimeoutError):
            wire.sendall(bytes(100_000_000))
        return wire

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        address, cancellation = Address("web", "http", *listener.getsockname(), "/"), Cancellation()
        filling = pool.submit(fill_the_line)
        chunks = Http(settings.Remote(url=str(address))).read(address, cancellation)
        next(chunks)
        with filling.result() as wire:
            cancellation.cancel(Terminated("Stop."))
            with pytest.raises(Terminated):
                list(chunks)
            assert select.select([], [wire], [], 20)[1]
