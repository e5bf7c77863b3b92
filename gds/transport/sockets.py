"""Connections on which every wait has a deadline and can be cancelled."""

import errno
import os
import select
import socket
import struct
import sys
import time
from contextlib import ExitStack, suppress

from gds.core.cancellation import Cancellation
from gds.transport.resolving import Networks, resolve

CONNECT_SECONDS = 30.0

if sys.platform == "darwin":
    _IDLE_BEFORE_PROBES = socket.TCP_KEEPALIVE
else:
    _IDLE_BEFORE_PROBES = socket.TCP_KEEPIDLE


class Sockets:
    """The sockets of one connection to a remote. None of them blocks, so `wait` is the only place that does."""

    def __init__(self, stack: ExitStack, cancellation: Cancellation, networks: Networks) -> None:
        self._networks = networks
        self.stack = stack
        self.cancellation = cancellation
        self._alarm, trigger = map(stack.enter_context, socket.socketpair())
        stack.enter_context(cancellation.calling(lambda: trigger.shutdown(socket.SHUT_WR)))

    def wait(self, wanted: dict[socket.socket, int], deadline: float) -> set[int]:
        """The descriptors that are ready."""
        poll = select.poll()
        for sock, event in {**wanted, self._alarm: select.POLLIN}.items():
            poll.register(sock, event)
        seconds = deadline - time.monotonic()
        ready = {descriptor for descriptor, _ in poll.poll(seconds * 1000)} if seconds > 0 else set()
        self.cancellation.check()
        if not ready:
            raise TimeoutError("timed out waiting for the server")
        return ready

    def ignore_cancellation(self) -> None:
        self.cancellation = Cancellation()
        self._alarm, _ = map(self.stack.enter_context, socket.socketpair())

    def connect(self, host: str, port: int) -> socket.socket:
        *others, last = resolve(host, port, self._networks)
        for address in others:
            with suppress(OSError):
                return self._connect(address, port)
        return self._connect(last, port)

    def lend(self, host: str, port: int, seconds: float) -> socket.socket:
        """A connection for a library that blocks on it, for `seconds` at a time. Cancellation cuts it."""
        sock = self.connect(host, port)
        sock.settimeout(seconds)
        # The library may close its socket, or replace it with one for TLS.
        wire = self.stack.enter_context(sock.dup())
        self.stack.enter_context(self.cancellation.calling(lambda: cut(wire)))
        return sock

    def _connect(self, address: str, port: int) -> socket.socket:
        with ExitStack() as attempt:
            sock = attempt.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Firewalls forget quiet connections, and the control channel is quiet for a whole transfer.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, _IDLE_BEFORE_PROBES, 60)
            if (code := sock.connect_ex((address, port))) == errno.EINPROGRESS:
                self.wait({sock: select.POLLOUT}, time.monotonic() + CONNECT_SECONDS)
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise OSError(code, os.strerror(code))
            self.stack.push(attempt.pop_all())
            return sock


def cut(wire: socket.socket) -> None:
    with suppress(OSError):
        # Closing then resets the connection. Otherwise a server that is waiting to send may not learn of it.
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        wire.shutdown(socket.SHUT_RDWR)
