"""Files and their names on real Globus servers."""

import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused
from gds.transport.base import Target
from gds.transport.gridftp.transport import GridFtp
from tests.servers.gridftp import HOST
from tests.transport.place import MEGABYTE, Place, fails, relay

pytestmark = pytest.mark.slow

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


# Settings


def test_each_scheme_is_a_target_with_its_usual_port(anonymous, encrypted):
    assert isinstance(anonymous.transport, Target)
    assert (anonymous.transport.default_port, encrypted.transport.default_port) == (21, 2811)
