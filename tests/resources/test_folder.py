import csv
import errno
import io
import os
import signal
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import gds
from gds import errors
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import Limits
from gds.resources.base import Origin, open_resource
from gds.resources.sandbox.evaluation import Sandbox
from tests import calls
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import eventually
from tests.trees import collection, create, names, on_disk, read, remove, run, values, write, xpath, xupdate

ROOT = Path(__file__).parents[2]
BEFORE = {"notes": None, "notes/pond.txt": b"frog\r\n\xff"}


def fill(folder, contents):
    folder.mkdir(exist_ok=True)
    for path, data in contents.items():
        (folder / path).mkdir() if data is None else (folder / path).write_bytes(data)
    return folder


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "root", BEFORE)


@pytest.fixture
def publish(start_site, root):
    def publish(kind="files", **more):
        settings = dict.fromkeys(("url", "write_url"), f"{kind}:{root}")
        return gds.connect(start_site(resources={"data": settings}, **more).factory)

    return publish


def listing(session, output="csvStream"):
    return run(session, f'<listDirectory name="l"><recursive/><{output} name="rows"/></listDirectory>')["rows"]


def paths(session):
    return [row["path"] for row in csv.DictReader(io.StringIO(listing(session).decode()))]


SAMPLES = {
    "list.xml": ({"listing": b"path,kind,bytes,modified\nnotes/pond.txt,file,7,2001-09-09 01:46:40.5+00\n"}, BEFORE),
    "read.xml": ({"file": BEFORE["notes/pond.txt"]}, BEFORE),
    "write.xml": (
        {"written": b'<writtenFile path="notes/2003/river.txt" bytes="10"/>'},
        BEFORE | {"notes/2003": None, "notes/2003/river.txt": b"Two newts."},
    ),
    "archive.xml": (
        {"unpack": b'<writtenFiles path="backup" files="1" bytes="7"/>'},
        BEFORE | {"backup": None} | {f"backup/{path}": data for path, data in BEFORE.items()},
    ),
    "rearrange.xml": (
        {
            "move": b'<movedFile path="notes" to="old"/>',
            "make": b'<madeDirectory path="new"/>',
            "copy": b'<copiedFile path="old/pond.txt" to="new/pond.txt"/>',
            "left": b"path,kind,bytes,modified,tag\n",
        },
        {"old": None, "new": None} | dict.fromkeys(("old/pond.txt", "new/pond.txt"), BEFORE["notes/pond.txt"]),
    ),
    "move.xml": (
        {
            "copy": b'<writtenFile path="archive/pond.txt" bytes="7"/>',
            "remove": b'<removedFile path="notes/pond.txt"/>',
        },
        {"notes": None, "archive": None, "archive/pond.txt": BEFORE["notes/pond.txt"]},
    ),
}


@pytest.mark.parametrize("file", sorted((ROOT / "perform_docs/files").glob("*.xml")), ids=lambda path: path.name)
def test_a_sample_runs(publish, root, file):
    os.utime(root / "notes/pond.txt", (0, 1_000_000_000.5))
    with publish() as session:
        assert (session.perform(file.read_bytes()), on_disk(root)) == SAMPLES[file.name]


def test_awkward_names_and_contents_arrive_exact(publish):
    files = {' a,"b"\n.txt ': bytes(range(256)) * 9000, "größe\\%2e": b""}
    with publish() as session:
        run(session, *(write(path, data, f"w{len(data)}") for path, data in files.items()))
        assert {path: run(session, read(path))["r-out"] for path in files} == files
        table = pa.ipc.open_stream(listing(session, "arrowStream")).read_all()
    assert table["path"].to_pylist()[:2] == list(files)
    assert table["bytes"].to_pylist() == [2_304_000, 0, None, 7]


def test_nothing_hidden_linked_or_outside_is_published(publish, root, tmp_path):
    outside = fill(tmp_path / "outside", {"secret": b"secret"})
    fill(root, {".env": b"secret", ".git": None, ".git/config": b"secret"})
    (root / "folder-link").symlink_to(outside)
    (root / "file-link").symlink_to(outside / "secret")
    os.mkfifo(root / "pipe")
    with publish(folder=root) as session:
        assert paths(session) == list(BEFORE)
        state = f"state/{next((root / 'state').iterdir()).name}"
        for path in ("../outside/secret", ".env", ".git/config", "folder-link/secret", "file-link", "pipe", state):
            for activity in (read(path), write(path, b"x", options='replace="true"'), remove(path)):
                with pytest.raises((errors.BadDocument, errors.NotFound, errors.NotPermitted)):
                    run(session, activity)
        with pytest.raises(errors.NotFound):
            run(session, read(str(outside / "secret")))
    assert on_disk(outside) == {"secret": b"secret"}
    assert (root / "file-link").is_symlink()


def test_a_file_is_overwritten_only_on_request_and_keeps_its_mode(publish, root):
    (file := root / "notes/pond.txt").chmod(0o600)
    with publish() as session:
        for refused in (
            write("notes/pond.txt", b"new"),
            write("notes", b"", options='replace="true"'),
            remove("notes"),
        ):
            with pytest.raises(errors.BadInput):
                run(session, write("other/file", b"", "first"), refused)
        assert on_disk(root) == BEFORE
        assert (
            run(session, write("notes/pond.txt", b"new", options='replace="true"'), read("notes/pond.txt"))["r-out"]
            == b"new"
        )
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_sender_that_dies_leaves_nothing(publish, root):
    upload = '<inputStream name="in"><toLocal name="bytes"/></inputStream>'
    store = '<writeFile name="w"><path>new/file</path><content from="bytes"/></writeFile>'
    with publish() as session:
        calls.perform(session.handle, remove("notes/pond.txt"), upload, store)
        address = urlsplit(session.handle)
        with socket.create_connection((address.hostname, address.port)) as sender:
            head = (
                f"PUT {address.path}/streams/in HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: 9000000\r\n\r\n"
            )
            sender.sendall(head.encode() + b"x" * 3_000_000)
        eventually(lambda: calls.status(session.handle) != "PROCESSING")
        assert calls.status(session.handle) != "COMPLETED"
    assert on_disk(root) == BEFORE


def test_on_a_disk_with_too_little_free_space_files_can_only_be_moved_and_removed(publish, root):
    with publish(free_disk_megabytes=1 << 40) as session, gds.Files(session.handle.rpartition("/")[0]) as files:
        (making := gds.Document()).make_directory("new")
        for refused in (
            lambda: files.put(io.BytesIO(), "new"),
            lambda: files.cp("notes", "new"),
            lambda: session.perform(making),
        ):
            with pytest.raises(errors.DiskFull, match="free_disk_megabytes"):
                refused()
        assert on_disk(root) == BEFORE
        files.mv("notes", "moved")
        files.rm("moved", recursive=True)
    assert on_disk(root) == {}


def test_an_upload_stops_when_the_disk_runs_short(root, monkeypatch):
    def disk_of_100_megabytes(_):
        used = sum(file.stat().st_size for file in root.glob(".gds-upload-*/*"))
        return os.statvfs_result((1, 1, 100 << 20, 0, (30 << 20) - used, 0, 0, 0, 0, 255))

    monkeypatch.setattr(os, "statvfs", disk_of_100_megabytes)
    draft, chunks = opened(root).begin(going := Cancellation()), iter([bytes(1 << 20)] * 30)
    with pytest.raises(errors.DiskFull, match="less than 10 MB"):
        draft.write(("new",), chunks, False, going)
    draft.abort()
    assert (len(list(chunks)), on_disk(root)) == (6, BEFORE)


OLD = BEFORE | {"gone": None, "gone/file": b"1", "a": b"a", "b": b"b", "c": None, "c/d": b"d"}
NEW = {"notes": None, "notes/pond.txt": b"new", "made": None, "made/file": b"2", "b": b"a", "c": b"b", "e": b"d"}


def opened(root):
    limits, url = Limits(), f"files:{root}"
    (state := root.parent / "state").mkdir(exist_ok=True)
    return open_resource(Origin(url, url, root, limits, Spool(state, 100), Sandbox(limits)))


def commit_with_a_fault(root, number, fault):
    """Calls `fault` before the commit's change of that number to the disk. Returns whether it got that far."""
    draft = opened(root).begin(going := Cancellation())
    draft.remove(draft.find(("gone",), going), going)
    draft.write(("notes", "pond.txt"), [b"new"], True, going)
    draft.make_folder(("made",), going)
    draft.write(("made", "file"), [b"2"], False, going)
    for old, new in [(("c", "d"), "e"), (("b",), "c"), (("a",), "b")]:
        draft.move(draft.find(old, going), (new,), True, going)
    changes = count()

    def faulty(real):
        return lambda *arguments, **options: (next(changes) == number and fault()) or real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "unlink", "mkdir"):
            patch.setattr(os, name, faulty(getattr(os, name)))
        try:
            draft.commit(going)
        finally:
            draft.abort()
    return next(changes) > number


def crash_at_every_step(folder):
    for number in range(60):
        root = fill(Path(folder) / f"root{number}", OLD)
        if not (child := os.fork()):
            commit_with_a_fault(root, number, lambda: os.kill(os.getpid(), signal.SIGKILL))
            os._exit(0)
        if not os.waitpid(child, 0)[1]:
            return


def test_a_crash_at_any_step_of_a_commit_is_settled_at_the_next_start(tmp_path):
    script = f"from tests.resources.test_folder import *; crash_at_every_step({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    roots = sorted(tmp_path.glob("root*"), key=lambda path: int(path.name[4:]))
    assert sum(on_disk(root) not in (OLD, NEW) for root in roots) > 8
    for root in roots:
        opened(root)
    undone = [on_disk(root) for root in roots].count(OLD)
    assert 8 < undone < len(roots) - 1
    assert [on_disk(root) for root in roots] == [OLD] * undone + [NEW] * (len(roots) - undone)


def test_a_disk_error_at_any_step_leaves_what_the_caller_was_told(tmp_path):
    def no_space():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    failures = 0
    for number in range(26):
        root = fill(tmp_path / f"root{number}", OLD)
        try:
            commit_with_a_fault(root, number, no_space)
        except errors.DatabaseUnavailable as error:
            failures += 1
            assert "No space" in error.message
            assert on_disk(root) == OLD
        else:
            opened(root)
            assert on_disk(root) == NEW
    assert 8 < failures < 26


def test_a_site_that_starts_leaves_the_upload_of_a_live_one_alone(root):
    draft = opened(root).begin(going := Cancellation())
    draft.write(("new",), [b"new"], False, going)
    opened(root)
    draft.commit(going)
    assert on_disk(root) == BEFORE | {"new": b"new"}


def test_an_xml_folder_leaves_other_files_alone(publish, root):
    before = on_disk(fill(root, {"A.XML": b"<a/>", "b.tei": b'<?xml version="1.0"?><b/>', "README": b"Hello"}))
    with publish("xml") as session:
        assert names(session) == ["A.XML", "b.tei"]
        for activity in (create("README", "<a/>", options='replace="true"'), collection("remove", "notes")):
            with pytest.raises(errors.NotPermitted, match="not published"):
                run(session, activity)
        assert run(session, xupdate('<x:remove select="//c"/>')) == {"u": b"<modifiedNodes>0</modifiedNodes>"}
    assert on_disk(root) == before


def test_a_broken_document_fails_the_statement_by_name(publish, root):
    before = on_disk(fill(root, {"a.xml": b"<a/>", "b.xml": b"<a>\n<b></a>"}))
    with publish("xml") as session:
        for activity in (xpath("/a"), xupdate('<x:update select="/a">1</x:update>')):
            with pytest.raises(errors.BadInput, match=r"'b\.xml'.*line 2"):
                run(session, activity)
    assert on_disk(root) == before


def test_an_update_does_not_overwrite_the_owners_edit(publish, root):
    (file := root / "a.xml").write_text("<a>1</a>")
    with publish("xml") as session, pytest.raises(errors.TransactionError), session.transaction():
        run(session, xupdate('<x:update select="/a">2</x:update>'))
        file.write_text("<a>3</a>")
    assert file.read_text() == "<a>3</a>"


def test_a_writer_waits_for_another_sites_update_only_until_its_time_limit(publish, root):
    (root / "a.xml").write_text("<a>1</a>")
    with publish("xml") as first, publish("xml", query_seconds=0.5) as second, first.transaction():
        run(first, xupdate('<x:update select="/a">2</x:update>'))
        with pytest.raises(errors.TimeLimitExceeded):
            run(second, xupdate('<x:update select="/a">3</x:update>'))
    assert "<a>2</a>" in (root / "a.xml").read_text()


def test_xpath_runs_in_one_process_under_its_limits(publish, root, monkeypatch):
    fill(root, {f"{number:03}.xml": b"<n>%d</n>" % number for number in range(300)})
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **more: started.append(given) or start(*given, **more))
    with publish("xml", xslt_seconds=1, xslt_input_megabytes=1) as session:
        assert values(session, xpath("/n")) == list(map(str, range(300)))
        assert len(started) == 1
        (root / "wide.xml").write_text(f"<a>{'<b/>' * 5000}</a>")
        with pytest.raises(errors.LimitExceeded, match="xslt_seconds"):
            run(session, xpath("//b[count(//b[count(//b) > 1]) > 1]"))
        (root / "wide.xml").write_text(f"<a>{'<b/>' * 500_000}</a>")
        with pytest.raises(errors.LimitExceeded, match="xslt_input_megabytes"):
            run(session, xpath("/n"))


@pytest.mark.parametrize(("kind", "noun", "counts"), [("xml", "collection", "10"), ("files", "directory", "11")])
def test_a_folder_is_served_read_only_from_the_command_line(root, kind, noun, counts):
    (root / "a.xml").write_text("<a/>")
    with gds_serve(f"{kind}:root", "--port", 0, cwd=root.parent) as server, gds.connect(server.factory) as session:
        shown = subprocess.run([*GDS, "schema", server.factory], capture_output=True, text=True, check=True).stdout
        assert shown.startswith(noun)
        assert shown.partition("\n\n")[0].split()[-4:] == ["/", counts[0], "/notes", counts[1]]
        assert [it.resource for it in gds.find(server.site, "folder")] == ["root"]
        with pytest.raises(errors.NotPermitted, match="read-only"):
            run(session, create("b.xml", "<b/>") if kind == "xml" else write("b", b""))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "files:missing"}, "not a folder"),
        ({"url": "xml:"}, "names no folder"),
        ({"url": "files:state"}, "state folder"),
        ({"url": "files:notes", "write_url": "files:."}, "another folder"),
    ],
)
def test_a_wrong_folder_is_refused_at_start(start_site, root, settings, message):
    with pytest.raises(errors.BadSetting, match=message):
        start_site(resources={"data": settings}, folder=root)


def test_line_breaks_around_a_path_are_no_part_of_it(publish, root):
    with publish() as session:
        run(session, write("\n  new/a.txt \r\n  ", b"a"), write(" b ", b"b", name="v"))
        assert run(session, read("notes/pond.txt\n")) == {"r-out": BEFORE["notes/pond.txt"]}
    assert on_disk(root) == BEFORE | {"new": None, "new/a.txt": b"a", " b ": b"b"}


def test_a_commit_writes_all_its_files_and_then_syncs_them_before_its_journal(publish, root, monkeypatch):
    synced, fsync = [], os.fsync

    def noting(descriptor):
        fsync(descriptor)
        if (path := Path(f"/proc/self/fd/{descriptor}").resolve()).parent.parent == root:
            synced.append((path.name, len(list(root.glob(".gds-*/[0-9]*")))))

    document = gds.Document()
    for name in "abc":
        document.write_file(name, name)
    with publish() as session:
        monkeypatch.setattr(os, "fsync", noting)
        session.perform(document)
    assert synced == [("0", 3), ("1", 3), ("2", 3), ("draft", 3)]
