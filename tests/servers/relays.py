"""TCP relays that do to a connection what a bad network does."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.servers.web import running


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True


def _forward(source, target, flowing=None, sizes=None, hides_codings=False):
    with suppress(OSError):
        while (data := source.recv(65536)) and (not flowing or flowing.wait(60)):
            if sizes is not None:
                sizes.append(len(data))
            target.sendall(data.replace(b"Accept-Encoding:", b"Hidden-Encoding:") if hides_codings else data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def pausing_relay(to_port):
    """Passes bytes on only while `flowing` is set."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", to_port)) as upstream:
                threading.Thread(target=_forward, args=[self.request, upstream, relay.flowing], daemon=True).start()
                _forward(upstream, self.request, relay.flowing)

    relay = _Server(("127.0.0.1", 0), Relay)
    relay.port, relay.flowing = relay.server_address[1], threading.Event()
    relay.flowing.set()
    with running(relay):
        yield relay


@contextmanager
def counting_relay(to_port):
    """Notes in `sizes` the bytes that pass, in both directions."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", to_port)) as upstream:
                threading.Thread(target=_forward, args=[self.request, upstream, None, relay.sizes], daemon=True).start()
                _forward(upstream, self.request, None, relay.sizes)

    relay = _Server(("127.0.0.1", 0), Relay)
    relay.port, relay.sizes = relay.server_address[1], []
    with running(relay):
        yield relay


@contextmanager
def tunnelling_proxy(to_port, tls=None):
    """Answers any CONNECT with a tunnel to that port, and notes its head in `asked`. With a context, it speaks TLS."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            caller = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            with caller, socket.create_connection(("127.0.0.1", to_port)) as upstream, suppress(OSError):
                with caller.makefile("rb") as lines:
                    proxy.asked.append(b"".join(iter(lambda: lines.readline().strip(b"\r\n") + b"\n", b"\n")).decode())
                caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (source := select.select([caller, upstream], [], [])[0][0]).recv(65536):
                    (upstream if source is caller else caller).sendall(data)

    proxy = _Server(("127.0.0.1", 0), Proxy)
    proxy.port, proxy.asked = proxy.server_address[1], []
    with running(proxy):
        yield proxy


@contextmanager
def round_trip_relay(to_port):
    """Notes in `turns` each new connection, and each time that a caller speaks first or after a reply."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            relay.turns.append("connect")
            with socket.create_connection(("127.0.0.1", to_port)) as upstream, suppress(OSError):
                last = upstream
                while data := (source := select.select([self.request, upstream], [], [])[0][0]).recv(65536):
                    if source is self.request and last is upstream:
                        relay.turns.append("call")
                    (upstream if (last := source) is self.request else self.request).sendall(data)

    relay = _Server(("127.0.0.1", 0), Relay)
    relay.port, relay.turns = relay.server_address[1], []
    with running(relay):
        yield relay


@contextmanager
def cutting_relay(port, to_port, ending, hides_codings=True):
    """Relays HTTP. Past a megabyte of a reply, it stops at a line end, sends `ending`, and closes.

    If it `hides_codings`, the reply is not compressed, and so what arrives looks like whole lines.
    """

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", to_port)) as upstream, suppress(OSError):
                asking = [self.request, upstream, None, None, hides_codings]
                threading.Thread(target=_forward, args=asking, daemon=True).start()
                with upstream.makefile("rb") as replies:
                    while head := b"".join(iter(lambda: replies.readline().rstrip(b"\r\n") + b"\r\n", b"\r\n")):
                        if b"chunked" in head:
                            self.request.sendall(head + b"Connection: close\r\n\r\n")
                            self.cut(replies)
                            break
                        self.request.sendall(head + b"\r\n")
                        length = next(it for it in head.lower().split(b"\r\n") if it.startswith(b"content-length"))
                        self.request.sendall(replies.read(int(length.split(b":")[1])))
                upstream.shutdown(socket.SHUT_RDWR)

        def cut(self, replies):
            body = b""
            while len(body) < 1 << 20:
                body += replies.read(int(replies.readline(), 16) + 2)[:-2]
            body = body[: body.rindex(b"\n") + 1]
            self.request.sendall(b"%x\r\n%s\r\n%s" % (len(body), body, ending))

    with running(_Server(("127.0.0.1", port), Relay)):
        yield


@contextmanager
def stalling_relay(to_port, most):
    """Counts the bytes of uncompressed replies in `replied`. Past `most`, it is silent until the caller hangs up."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", to_port)) as upstream, suppress(OSError):
                plainly = [self.request, upstream, None, None, True]
                (asking := threading.Thread(target=_forward, args=plainly, daemon=True)).start()
                while relay.replied < relay.most and (data := upstream.recv(65536)):
                    relay.replied += len(data)
                    self.request.sendall(data)
                asking.join()

    relay = _Server(("127.0.0.1", 0), Relay)
    relay.port, relay.most, relay.replied = relay.server_address[1], most, 0
    with running(relay):
        yield relay
