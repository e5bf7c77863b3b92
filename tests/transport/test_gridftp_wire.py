"""What GridFTP hides, checks and believes on the wire, seen through a relay that misbehaves."""

import ssl
import time
from urllib.parse import urlsplit

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.transport.base import Address
from gds.transport.gridftp import channels
from gds.transport.gridftp.transport import GridFtp
from gds.transport.sockets import Sockets
from tests.servers.gridftp import HOST
from tests.transport.place import fails, relay, serving

pytestmark = pytest.mark.slow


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
