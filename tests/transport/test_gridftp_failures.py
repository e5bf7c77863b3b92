"""GridFTP uploads whose producer or server fails, or that are cancelled."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import repeat

import pytest

from gds.core.cancellation import Cancellation
from gds.errors import Terminated
from gds.transport.gridftp import channels, gsi
from tests.servers.gridftp import HOST, globus
from tests.servers.programs import eventually, free_port
from tests.transport.place import MEGABYTE, Place, fails, relay, serving

pytestmark = pytest.mark.slow

# Producers


@pytest.mark.parametrize("error", [OSError("disk"), ValueError("value"), Terminated("stop")], ids=repr)
def test_a_producers_error_passes_unchanged(anonymous, error):
    def chunks():
        yield from repeat(MEGABYTE, 2)
        raise error

    with pytest.raises(type(error)) as caught:
        anonymous.upload(chunks())
    assert caught.value is error


def test_a_slow_producer_outlasts_idle_limits_and_the_delegated_proxy(monkeypatch, stager):
    def chunks():
        for chunk in (b"slow ", b"query"):
            time.sleep(3.2)
            yield chunk

    monkeypatch.setattr(gsi, "DELEGATED_LIFE", timedelta(seconds=3))
    monkeypatch.setattr(channels, "STALL_SECONDS", 3)
    with globus("-control-idle-timeout", "2", gsi=True) as server:
        stager(server.remote).deliver("file", chunks())
        assert (server.folder / "file").read_bytes() == b"slow query"


# Failures


def test_a_server_that_is_down_fails(place):
    with fails("Connection refused"):
        place.upload(port=free_port())


def test_a_forbidden_path_fails_with_the_servers_reason(place):
    with fails("Path not allowed"):
        place.upload(repeat(MEGABYTE, 64), path=f"{place.server.folder.parent}/file")


@pytest.mark.parametrize("secure", [False, True])
def test_a_full_disk_fails_with_the_servers_reason(secure):
    with globus("-rp-follow-symlinks", gsi=secure) as server:
        place = Place(server)
        (place.folder / "file").symlink_to("/dev/full")
        with fails("No space left"):
            place.upload(repeat(MEGABYTE, 64))


@pytest.mark.parametrize("secure", [False, True])
def test_a_server_that_dies_in_mid_transfer_fails(secure):
    def chunks():
        yield MEGABYTE
        server.kill()
        yield from repeat(MEGABYTE, 64)

    with globus(gsi=secure) as server, fails("closed|reset|Broken pipe"):
        Place(server).upload(chunks())


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [(b"", "timed out"), (b"HTTP/1.1\x1b400\r\n", "HTTP/1.1 400"), (b"220-more\r\n" * 50000, "too long")],
    ids=["silent", "foreign", "endless"],
)
def test_a_server_that_does_not_speak_ftp_fails(anonymous, monkeypatch, greeting, cause):
    monkeypatch.setattr(channels, "REPLY_SECONDS", 20 if greeting else 0.2)
    with serving(lambda client: (client.sendall(greeting), client.recv(1))) as port, fails(cause):
        anonymous.upload(port=port)


def test_a_server_that_stops_reading_times_out(anonymous, divert_data, monkeypatch):
    monkeypatch.setattr(channels, "STALL_SECONDS", 0.3)
    over = threading.Event()
    divert_data(lambda _: serving(lambda _: over.wait(20)))
    with fails("timed out"):
        anonymous.upload(repeat(MEGABYTE, 256))
    over.set()


# Cancellation. Every time-out is longer than these tests wait, so only the signal can end them.


def cancelled(place, stuck, **arguments):
    """Run an upload, cancel it once it is stuck, and expect the reason."""
    cancellation = Cancellation()
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(place.upload, cancellation=cancellation, **arguments)
        try:
            eventually(stuck)
            time.sleep(0.2)
        finally:
            cancellation.cancel(Terminated("Enough."))
        with pytest.raises(Terminated, match="Enough"):
            upload.result(15)


def test_a_cancelled_upload_does_not_start(anonymous):
    cancellation = Cancellation()
    cancellation.cancel(Terminated("Enough."))
    with pytest.raises(Terminated):
        anonymous.upload(cancellation=cancellation)
    assert anonymous.files() == {}


def test_cancelling_interrupts_a_connect(anonymous):
    # Once its backlog is full, a listener leaves further connections unanswered.
    with socket.create_server((HOST, 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        cancelled(anonymous, lambda: True, port=full.getsockname()[1])


@pytest.mark.parametrize(("kind", "command"), [("encrypted", b"ADAT"), ("anonymous", b"CKSM")])
def test_cancelling_interrupts_the_wait_for_a_reply(request, kind, command):
    place, swallowed = request.getfixturevalue(kind), []

    def swallow(data):
        return swallowed.append(data) or b"" if data.startswith(command) else data

    with relay(place.server.port, swallow) as port:
        cancelled(place, lambda: swallowed, port=port)


def test_cancelling_interrupts_a_blocked_data_connection(place, divert_data):
    connected, over = threading.Event(), threading.Event()
    divert_data(lambda _: serving(lambda _: (connected.set(), over.wait(20))))
    cancelled(place, connected.is_set, chunks=repeat(MEGABYTE, 256))
    over.set()
