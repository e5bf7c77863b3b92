"""The one interface to files, as a folder resource and as each transport that can list, on real servers."""

import os
import tracemalloc
from contextlib import closing

import pytest

from gds.core.cancellation import Cancellation
from gds.core.files import FileSystem, WritableFileSystem
from gds.core.settings import Remote
from gds.errors import AddressRefused, FileMissing, NotFound, Terminated, TransferFailed
from gds.resources.tree import folder
from gds.transport import s3
from gds.transport.guard import Remotes
from tests.resources.test_folder import opened
from tests.servers.stores import SERVERS

pytestmark = pytest.mark.slow

KINDS = ["resource", "file", "ftp", "globus", "gsiftp", "s3", "sftp"]
ON_DISK = [kind for kind in KINDS if kind != "s3"]


class Files:
    """A store that is filled behind our back, and its file system."""

    def __init__(self, kind, store):
        self.kind, self.store, self.cancellation = kind, store, Cancellation()
        self.remotes = Remotes({"store": Remote(**store.remote)})
        self.system = opened(store.folder) if kind == "resource" else self.remotes.file_system(self.locate(""))

    def put(self, name, content=b""):
        if self.kind != "s3":
            (self.store.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.store.put(name, content)

    def locate(self, name):
        if self.kind == "resource":
            return tuple(filter(None, name.split("/")))
        return self.remotes.locate(self.store.url(name))

    def list(self, name=""):
        if self.kind == "resource":
            return self.system.list(self.locate(name), self.cancellation)
        return self.remotes.list_folder(self.store.url(name), self.cancellation)

    def names(self, name=""):
        return sorted(entry.path[-1] for entry in self.list(name))

    def read(self, name, offset=0):
        return b"".join(self.system.read(self.locate(name), self.cancellation, offset))


@pytest.fixture(params=KINDS)
def files(request, new_store, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_KEYS", 7)
    monkeypatch.setattr(folder, "NAMES_IN_MEMORY", 50)
    files = Files(request.param, new_store("file" if request.param == "resource" else request.param))
    with closing(files.system):
        yield files


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_listing_has_what_is_directly_in_the_folder(files, slash):
    for name in ("top", "a [b]*/file", "a [b]*/deeper/file", "a [b]* too/other"):
        files.put(name, b"12345")
    deeper, file = sorted(files.list("a [b]*" + slash), key=lambda entry: entry.path)
    assert (deeper.path[-2:], deeper.is_folder, deeper.size) == (("a [b]*", "deeper"), True, None)
    stat = files.system.stat(files.locate("a [b]*/file"), files.cancellation)
    assert (file.path, file.is_folder, file.size, int(file.modified)) == (stat.path, False, 5, int(stat.modified))
    assert files.names() == ["a [b]*", "a [b]* too", "top"]


def test_an_empty_root_is_listed_but_a_missing_folder_or_a_file_is_not(files):
    assert files.names() == []
    files.put("file")
    with pytest.raises((NotFound, FileMissing)):
        files.names("absent")
    with pytest.raises((NotFound, TransferFailed)):
        files.names("file")


def test_a_file_is_read_from_an_offset_after_a_listing_on_the_same_connection(files):
    files.put("file", b"0123456789")
    assert isinstance(files.system, FileSystem)
    assert [entry.size for entry in files.system.list(files.locate(""), files.cancellation)] == [10]
    assert (files.read("file", 4), files.read("file")) == (b"456789", b"0123456789")
    with pytest.raises((NotFound, FileMissing)):
        files.system.stat(files.locate("absent"), files.cancellation)
    with pytest.raises((NotFound, FileMissing)):
        files.read("absent")


@pytest.mark.parametrize("files", [kind for kind in ON_DISK if kind != "resource"], indirect=True)
def test_a_file_is_written_resumed_renamed_and_removed(files):
    system, part, whole = files.system, files.locate("new/part"), files.locate("new/whole")
    assert isinstance(system, WritableFileSystem)
    system.write(part, iter([b"01", b"23"]), files.cancellation)
    system.write(part, iter([b"45"]), files.cancellation, 4)
    system.rename(part, whole, files.cancellation)
    assert files.store.files() == {"new/whole": b"012345"}
    for _ in range(2):
        system.remove(whole, files.cancellation)
    assert files.names("new") == []


def test_awkward_names_are_exact(files):
    names = [
        " a  b ",
        "5% %20 %0a+#?&<",
        "type=dir; x",
        "\"'\\",
        "Zürich",
        "Zu\u0308rich",
        "漢😀\u2028",
        "a\nb",
        "a\tb",
    ]
    for name in names:
        files.put(name)
    assert files.names() == sorted(names)


@pytest.mark.parametrize("name", ["a\r\nb", "a\r", os.fsdecode(b"a\xff")], ids=ascii)
@pytest.mark.parametrize("files", ON_DISK, indirect=True)
def test_a_name_that_the_protocol_may_not_carry_is_exact_or_fails(files, name):
    if files.kind == "ftp" and not name.isascii():
        pytest.skip("pyftpdlib itself sends '?' for a byte that is not UTF-8")
    files.put(name)
    try:
        assert files.names() == [name]
    except TransferFailed:
        assert files.kind not in ("resource", "file")


def test_a_long_listing_is_whole_and_can_be_cancelled(files):
    names = [f"{number:03}" for number in range(250)]
    for name in names:
        files.put(name)
    assert files.names() == names
    next(listing := files.list())
    files.cancellation.cancel(Terminated("Enough."))
    with pytest.raises(Terminated):
        next(listing)


@pytest.mark.parametrize("kind", ["ftp", "s3", "sftp"])
def test_a_listing_whose_server_dies_does_not_look_whole(kind, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_KEYS", 2)
    with SERVERS[kind]() as server:
        files = Files(kind, server.fresh())
        # Over FTP, more than the sockets' buffers hold.
        for number in range({"ftp": 40_000, "s3": 5, "sftp": 250}[kind]):
            files.store.put(f"{number:0250}", b"")
        next(listing := files.list())
        server.kill()
        with pytest.raises(TransferFailed):
            list(listing)


@pytest.mark.parametrize("files", ON_DISK, indirect=True)
def test_memory_does_not_grow_with_the_folder(files, monkeypatch):
    monkeypatch.setattr(folder, "NAMES_IN_MEMORY", 1000)
    for number in range(12_000):
        files.store.put(f"{number:0250}", b"")
    tracemalloc.start()
    try:
        assert sum(1 for _ in files.list()) == 12_000
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_staged_parts_are_hidden(files, stager):
    files.put("file")
    stager(files.store.remote).stage("coming", [b"data"])
    assert (len(files.store.names()), files.names()) == (2, ["file"])


# pyftpdlib describes a link as its target, so a client cannot know it.
@pytest.mark.parametrize("files", [kind for kind in ON_DISK if kind != "ftp"], indirect=True)
def test_links_and_pipes_are_not_listed(files):
    files.put("file")
    for name, target in {"up": "..", "same": "file", "dangling": "absent"}.items():
        (files.store.folder / name).symlink_to(target)
    os.mkfifo(files.store.folder / "pipe")
    assert files.names() == ["file"]


@pytest.mark.parametrize("files", ["resource", "file"], indirect=True)
def test_a_local_link_out_of_the_root_is_not_followed(files):
    (files.store.folder / "up").symlink_to("..")
    with pytest.raises((NotFound, AddressRefused)):
        files.names("up")


@pytest.mark.parametrize("files", ["s3"], indirect=True)
def test_an_object_that_marks_a_folder_is_an_empty_folder(files):
    files.put("marked/")
    assert ([entry.is_folder for entry in files.list()], files.names("marked")) == ([True], [])


def test_a_listing_passes_the_guard(new_store):
    store = new_store("file")
    for name in ("open", "state", "theirs"):
        (store.folder / name).mkdir()
    listed = {"all": Remote(**store.remote), "theirs": Remote(url=store.url("theirs/"))}
    remotes = Remotes(listed, [store.folder / "state"]).for_user("bob", "all".__eq__)
    assert [entry.path[-1] for entry in remotes.list_folder(store.url(""), Cancellation())] == ["open"]
    for rest in ("state", "theirs/", "/theirs", "../", "?query"):
        with pytest.raises(AddressRefused):
            list(remotes.list_folder(store.remote["url"] + rest, Cancellation()))


@pytest.mark.parametrize(
    "remote", [{"url": "http://127.0.0.1:9/"}, {"url": "smtp://127.0.0.1:9", "sender": "a@b", "recipients": ["@b"]}]
)
def test_http_and_mail_cannot_be_listed(remote):
    with pytest.raises(AddressRefused, match="cannot list"):
        list(Remotes({"store": Remote(**remote)}).list_folder(remote["url"], Cancellation()))
