"""Delivery to real Globus servers, directly and through a relay that misbehaves."""

import os
import select
import socket
import ssl
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import repeat
from urllib.parse import quote, urlsplit

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused, Terminated
from gds.transport.base import Address, Target
from gds.transport.gridftp import channels, gsi
from gds.transport.gridftp.transport import GridFtp
from gds.transport.sockets import Sockets
from tests.servers.gridftp import HOST, globus
from tests.servers.programs import eventually, free_port
from tests.transport.place import Place, fails

MEGABYTE = os.urandom(1 << 20)


@pytest.fixture
def anonymous(anonymous_gridftp):
    return Place(anonymous_gridftp)


@pytest.fixture
def encrypted(gsi_gridftp):
    return Place(gsi_gridftp)


@pytest.fixture
def unencrypted(gsi_gridftp):
    return Place(gsi_gridftp, encrypt=False)


@pytest.fixture(params=["anonymous", "encrypted", "unencrypted"])
def place(request):
    return request.getfixturevalue(request.param)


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


@pytest.fixture
def divert_data(monkeypatch):
    """Send the data connection to `listener(real_port)`. No relay can do that to an encrypted PASV reply."""
    original = channels.ControlChannel.makepasv

    def divert(listener):
        def makepasv(control):
            host, port = original(control)
            return host, stack.enter_context(listener(port))

        monkeypatch.setattr(channels.ControlChannel, "makepasv", makepasv)

    with ExitStack() as stack:
        yield divert


# Files


def test_a_file_is_uploaded_renamed_and_removed(place):
    place.upload([b"0", b"", MEGABYTE * 3, b"\r\n\0\xff"], "part")
    place.transport.rename(place.address("part"), place.address("whole"), Cancellation())
    assert place.files() == {"whole": b"0" + MEGABYTE * 3 + b"\r\n\0\xff"}
    assert place.read("whole") == place.files()["whole"]
    place.transport.remove(place.address("whole"), Cancellation())
    assert place.files() == {}


def test_an_empty_file_replaces_a_longer_one(place):
    place.upload()
    place.upload([])
    assert (place.files(), place.read()) == ({"file": b""}, b"")


def test_rename_replaces_a_file(anonymous):
    anonymous.upload([b"old"], "whole")
    anonymous.upload([b"new"], "part")
    anonymous.transport.rename(anonymous.address("part"), anonymous.address("whole"), Cancellation())
    assert anonymous.files() == {"whole": b"new"}


def test_rename_onto_a_folder_fails(place):
    place.upload()
    (place.folder / "folder").mkdir()
    with fails("Is a directory"):
        place.transport.rename(place.address(), place.address("folder"), Cancellation())


@pytest.mark.parametrize("name", ["absent", "absent/absent", "file/absent", "x" * 256], ids=len)
def test_removing_what_does_not_exist_succeeds(anonymous, name):
    anonymous.upload()
    anonymous.transport.remove(anonymous.address(name), Cancellation())
    assert anonymous.files() == {"file": b"data"}


def test_a_refused_removal_fails(anonymous):
    anonymous.upload(name="folder/file")
    with fails("Is a directory"):
        anonymous.transport.remove(anonymous.address("folder"), Cancellation())


def test_deliveries_at_once_make_their_missing_folders(encrypted):
    names = [f"a/b c/{number}" for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: encrypted.upload(name=name), names))
    assert encrypted.files() == dict.fromkeys(names, b"data")


def test_only_folders_below_the_remote_are_made(anonymous_gridftp):
    place = Place(anonymous_gridftp)
    place.transport = GridFtp(Remote(url=place.settings["url"] + quote("the root/")))
    with fails("No such file or directory"):
        place.upload(name="the root/below/file")
    assert not any(place.folder.iterdir())
    place.upload(name="elsewhere")
    (place.folder / "the root").mkdir()
    (place.folder / "the root").chmod(0o777)
    place.upload(name="the root/below/file")
    assert "the root/below/file" in place.files()


def test_a_folder_that_cannot_be_made_is_the_reported_cause(anonymous):
    anonymous.folder.chmod(0o555)
    with fails("mkdir.*Permission denied"):
        anonymous.upload(name="folder/file")


def test_memory_does_not_grow_with_the_file(encrypted):
    tracemalloc.start()
    try:
        encrypted.upload(bytes([number]) * (1 << 20) for number in range(64))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert (encrypted.folder / "file").stat().st_size == 64 << 20


def test_an_ipv6_socket_uses_extended_passive_mode(anonymous):
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    commands = bytearray()
    with relay(anonymous.server.port, lambda data: commands.extend(data) or data) as port:
        anonymous.upload(host=f"::ffff:{HOST}", port=port)
    assert b"EPSV" in commands
    assert anonymous.files() == {"file": b"data"}


# Names

ASCII_NAMES = [" a  b ", "\"a\" 'b'", "100%s %20 %0d%0a", "a\\b\\", "*?[a]", "~a;b#c", "..a", "-a./b."]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("anonymous", name) for name in ASCII_NAMES),
        ("encrypted", "".join(ASCII_NAMES)),
        ("encrypted", "Zürich/漢字 😀\u2028\xff\xa0"),
    ],
)
def test_a_name_arrives_exactly(request, kind, name):
    place = request.getfixturevalue(kind)
    place.upload(name=name)
    assert place.files() == {name: b"data"}
    place.transport.rename(place.address(name), place.address(f"{name}' "), Cancellation())
    assert place.files() == {f"{name}' ": b"data"}
    place.transport.remove(place.address(f"{name}' "), Cancellation())
    assert place.files() == {}


@pytest.mark.parametrize(
    "name", ["a\r\nDELE file", "a\nb", "a\0b", "fi\x7fle", "a\udc80", "fiéle", "a/../file", "file/", "."]
)
def test_a_name_that_would_change_on_the_way_is_refused(anonymous, name):
    anonymous.upload()
    with pytest.raises(AddressRefused):
        anonymous.upload([b"other"], name)
    with pytest.raises(AddressRefused):
        anonymous.transport.rename(anonymous.address(), anonymous.address(name), Cancellation())
    with pytest.raises(AddressRefused):
        anonymous.transport.remove(anonymous.address(name), Cancellation())
    assert anonymous.files() == {"file": b"data"}


def test_a_query_is_refused_rather_than_dropped(anonymous):
    with pytest.raises(AddressRefused, match="%3F"):
        anonymous.upload(query="x")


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


# The wire


@pytest.mark.parametrize(("kind", "visible"), [("encrypted", False), ("unencrypted", True)])
def test_data_is_hidden_unless_encryption_is_turned_off(request, divert_data, kind, visible):
    place, heard = request.getfixturevalue(kind), bytearray()
    divert_data(lambda port: relay(port, lambda data: heard.extend(data) or data))
    place.upload([b"confidential" * 1000])
    assert len(heard) >= 12000
    assert (b"confidential" in heard) == visible


def test_commands_are_hidden_even_when_data_is_not(unencrypted):
    heard = bytearray()
    with relay(unencrypted.server.port, lambda data: heard.extend(data) or data) as port:
        unencrypted.upload(port=port)
    assert {line.split()[0] for line in bytes(heard).splitlines()} == {b"AUTH", b"ADAT", b"ENC"}


@pytest.mark.parametrize("kind", ["anonymous", "unencrypted"])
@pytest.mark.parametrize(("damage", "cause"), [(b"dbta", "checksum is"), (b"dat", "holds 3 bytes")])
def test_damage_on_the_way_fails_the_upload(request, divert_data, kind, damage, cause):
    divert_data(lambda port: relay(port, lambda data: data.replace(b"data", damage)))
    with fails(cause):
        request.getfixturevalue(kind).upload()


@pytest.mark.parametrize("kind", ["anonymous", "unencrypted"])
@pytest.mark.parametrize(("damage", "cause"), [(b"dbta", "checksum is"), (b"dat", "holds 4 bytes")])
def test_damage_on_the_way_fails_the_download(request, divert_data, kind, damage, cause):
    (place := request.getfixturevalue(kind)).upload()
    divert_data(lambda port: relay(port, inward=lambda data: data.replace(b"data", damage)))
    with fails(cause):
        place.read()


def test_the_address_in_a_passive_reply_is_ignored(anonymous, monkeypatch):
    def connect(sockets, host, port):
        assert host == HOST
        return original(sockets, host, port)

    def misdirect(data):
        replies.append(data.replace(b"(127,0,0,1,", b"(127,0,0,2,"))
        return replies[-1]

    original, replies = Sockets.connect, []
    monkeypatch.setattr(Sockets, "connect", connect)
    with relay(anonymous.server.port, inward=misdirect) as port:
        anonymous.upload(port=port)
    assert b"(127,0,0,2," in b"".join(replies)
    assert anonymous.files() == {"file": b"data"}


def test_a_plain_server_gets_no_data_before_it_has_heard_what_to_do_with_it(new_store, monkeypatch):
    def delay(data):
        time.sleep(0.3 if data.startswith(b"STOR") else 0)
        return data

    monkeypatch.setattr(channels, "STALL_SECONDS", 10)
    store = new_store("ftp")
    with relay(urlsplit(store.remote["url"]).port, delay) as port:
        address = Address("store", "ftp", HOST, port, f"/{store.folder.name}/file")
        GridFtp(Remote(**store.remote)).upload(address, iter([]), Cancellation())
    assert store.files() == {"file": b""}


def test_another_user_on_the_data_port_gets_no_data(encrypted, divert_data):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(encrypted.server.authority.proxy("Bob"))
    heard = []

    def listen(client):
        with context.wrap_socket(client, server_side=True) as tls:
            heard.append(tls.recv(100))

    divert_data(lambda _: serving(listen))
    with fails("someone other than the server"):
        encrypted.upload()
    assert not any(heard)


def test_an_unprotected_reply_is_not_believed(encrypted):
    def forge(data):
        return b"230 Welcome\r\n" if data.startswith(b"63") else data

    with relay(encrypted.server.port, inward=forge) as port, fails("unprotected reply"):
        encrypted.upload(port=port)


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


# Settings


def test_each_scheme_is_a_target_with_its_usual_port(anonymous, encrypted):
    assert isinstance(anonymous.transport, Target)
    assert (anonymous.transport.default_port, encrypted.transport.default_port) == (21, 2811)
