"""`file:` addresses stay under their remote, whatever links lie there."""

import os

import pytest

from gds.core.settings import Remote
from gds.errors import AddressRefused, TransferFailed
from gds.transport.guard import Remotes


@pytest.fixture
def root(tmp_path):
    for name in ("root/state", "root/kept", "root/2024", "outside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(name)
    links = {"out": "../outside", "leak": "../outside/file", "dangling": "../outside/new", "loop": "loop"}
    for name, target in (links | {"to-state": "state", "to-kept": "kept", "latest": "2024"}).items():
        (tmp_path / "root" / name).symlink_to(target)
    os.mkfifo(tmp_path / "root/pipe")
    (tmp_path / "alias").symlink_to("root")
    return tmp_path / "alias"


@pytest.fixture
def site(root, stager):
    return stager({"url": f"{root.as_uri()}/", "write": True})


@pytest.fixture
def remotes(root):
    listed = {"all": Remote(url=root.as_uri(), write=True), "kept": Remote(url=(root / "kept").as_uri())}
    return Remotes(listed, [root.parent / "root/state"])


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "symbolic link") for name in ("out/file", "out/new/file", "leak", "dangling")),
        *((name, "state_dir") for name in ("state/file", "state/new", "to-state/file")),
        *((name, "regular file") for name in ("pipe", "2024", "loop")),
        ("../outside/file", "outside"),
        ("a%00b", "outside"),
        ("a\nb", "line break"),
        ("a#b", "%23"),
        ("a?b", "%3F"),
        pytest.param("x" * 256, "255 bytes", id="long"),
    ],
)
def test_an_address_that_leads_elsewhere_is_refused(remotes, root, write, name, cause):
    with pytest.raises(AddressRefused, match=cause):
        (remotes.target if write else remotes.source)(remotes.locate(f"{root.as_uri()}/{name}", write=write))


def test_a_link_does_not_make_a_read_only_remote_writable(remotes, root):
    assert remotes.locate(f"file://localhost{root}/to-kept/file").remote == "kept"
    with pytest.raises(AddressRefused, match="read-only"):
        remotes.locate(f"file:{root}/to-kept/file", write=True)


def test_a_link_within_the_remote_works(site, root):
    site.deliver("latest/file")
    assert (root / "2024/file").read_bytes() == b"".join(site.read("latest/file")) == b"data"


def test_a_link_that_appears_after_the_check_is_not_followed(site, root):
    def chunks():
        (root / "late").symlink_to("../outside")
        yield b"data"

    reading = site.read("late/file")
    with pytest.raises(TransferFailed, match="Not a directory"):
        site.deliver("late/file", chunks())
    with pytest.raises(TransferFailed, match="Not a directory"):
        next(reading)
    assert [it.read_text() for it in (root / "out").iterdir()] == ["outside"]


def test_a_private_file_stays_private(site, root):
    (root / "2024/file").chmod(0o600)
    site.deliver("2024/file")
    assert (root / "2024/file").stat().st_mode & 0o777 == 0o600


def test_a_file_that_changes_while_it_is_read_fails(site, root):
    next(reading := site.read("2024/file"))
    (root / "2024/file").write_text("cut")
    with pytest.raises(TransferFailed, match="changed while"):
        list(reading)
