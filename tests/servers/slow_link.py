"""A relay on loopback that behaves as a long, narrow network link."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from tests.servers.web import running

# What a router would queue, as the time that it takes to send.
_QUEUE_SECONDS = 0.02
# Bytes travel in pieces that take this long to send.
_PIECE_SECONDS = 0.002
# The kernel would otherwise grow the relay's own buffers to many megabytes.
_SOCKET_BYTES = 1 << 17


class _Direction:
    """One way of the link. All its connections share the rate."""

    def __init__(self, bytes_a_second, delay):
        self.carried = 0
        self._rate, self._delay = bytes_a_second, delay
        self._lock, self._free_at = threading.Lock(), 0

    def carry(self, source, target):
        """Until the source ends. A target that does not read stops the source, as a full window would."""
        in_flight = queue.Queue(round(2 * (self._delay + _QUEUE_SECONDS) / _PIECE_SECONDS) + 64)
        delivering = threading.Thread(target=_deliver, args=[in_flight, source, target], daemon=True)
        delivering.start()
        with suppress(OSError):
            while piece := source.recv(max(1460, int(self._rate * _PIECE_SECONDS))):
                with self._lock:
                    self.carried += len(piece)
                    sent_at = self._free_at = max(self._free_at, time.monotonic()) + len(piece) / self._rate
                in_flight.put((sent_at + self._delay, piece))
                _sleep_until(sent_at - _QUEUE_SECONDS)
        in_flight.put((time.monotonic() + self._delay, b""))
        delivering.join()


def _deliver(in_flight, source, target):
    while True:
        due, piece = in_flight.get()
        _sleep_until(due)
        if not piece:
            _shut(target, socket.SHUT_WR)
            return
        try:
            target.sendall(piece)
        except OSError:
            _shut(source, socket.SHUT_RDWR)


def _shut(connection, how):
    with suppress(OSError):
        connection.shutdown(how)


def _sleep_until(moment):
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def slow_link(to_port, megabits, round_trip_seconds):
    """Relays from `port` at that rate each way. `up.carried` and `down.carried` count the bytes.

    Opening a connection costs one round trip, as TCP's handshake does. There is no slow start and no loss.
    """

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(round_trip_seconds)
            with suppress(OSError), socket.create_connection(("127.0.0.1", to_port)) as upstream:
                for end in (self.request, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES)
                asking = threading.Thread(target=link.up.carry, args=[self.request, upstream], daemon=True)
                asking.start()
                link.down.carry(upstream, self.request)
                asking.join()

    link = _Server(("127.0.0.1", 0), Relay)
    link.port = link.server_address[1]
    link.up, link.down = (_Direction(megabits * 1e6 / 8, round_trip_seconds / 2) for _ in range(2))
    with running(link):
        yield link
