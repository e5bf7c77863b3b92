"""`gds files` and `gds.Files`, with the server's own disk and GNU tar as oracles."""

import io
import json
import os
import random
import signal
import subprocess
import tarfile
from contextlib import contextmanager

import pytest

import gds
from gds import errors
from gds.client import channel, file_download, file_upload
from gds.client.file_download import FileDownload, FileEntry
from gds.soap import tar
from tests.audit import records
from tests.platforms.test_other_systems import as_on
from tests.resources.test_folder import fill
from tests.servers.process import GDS
from tests.servers.programs import eventually, free_port
from tests.servers.relays import cutting_relay, round_trip_relay, stalling_relay
from tests.trees import on_disk

LARGE = random.Random(16).randbytes(5 << 20)
AWKWARD = {"a b": None, "a b/größe:\\ ": b"\0\xff", "a b/empty": None, "line\n": b"", "n" * 255: LARGE}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def site(start_module_site, root, tmp_path_factory, sample):
    urls = {"data": f"files:{root}", "xml": f"xml:{tmp_path_factory.mktemp('xml')}"}
    writable = {name: {"url": url, "write_url": url} for name, url in urls.items()}
    return start_module_site(resources=writable | {"sql": sample})


@pytest.fixture
def files(site):
    with gds.Files(site.factory) as files:
        yield files
        if paths := [entry.path for entry in files.ls()]:
            files.rm(*paths, recursive=True)


def command(*words, status=0, **options):
    done = subprocess.run([*GDS, "files", *map(str, words)], capture_output=True, **options)
    assert done.returncode == status, done.stderr
    assert b"Traceback" not in done.stderr
    return done


@pytest.fixture
def behind(start_site, root, files):
    """Starts a site on the same folder whose callers all go through a relay."""

    def start(port, relay_port):
        data = dict.fromkeys(("url", "write_url"), f"files:{root}") | {"readers": ["anyone"], "writers": ["anyone"]}
        server = {"port": port, "public_url": f"http://127.0.0.1:{relay_port}"}
        return start_site(resources={"data": data}, server=server).factory

    return start


def test_a_folder_goes_up_and_comes_back_with_its_names_times_and_empty_folders(files, root, tmp_path):
    source = fill(tmp_path / "source", AWKWARD)
    os.utime(source / "line\n", ns=(0, 1_000_000_000_123_456_000))
    seen = []
    sent = files.put(source, "x/y", progress=lambda *counts: seen.append(counts))
    assert (sent.files, seen[-1]) == (3, (len(LARGE) + 2,) * 2)
    assert files.get("/x/y/", tmp_path / "back") == sent
    assert on_disk(root / "x/y") == on_disk(tmp_path / "back") == AWKWARD
    assert (tmp_path / "back/line\n").stat().st_mtime_ns == 1_000_000_000_123_456_000
    assert [entry.path for entry in files.ls("x/y", recursive=True)] == [f"x/y/{path}" for path in sorted(AWKWARD)]
    files.put(io.BytesIO(b"stays"), "x/y/line")
    files.rm("x/y/line\n")
    assert b"".join(files.read("x/y/line")) == b"stays"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["back", "source"]


def test_many_files_take_hardly_more_calls_than_two(behind, tmp_path):
    def calls_for(count):
        relay.turns.clear()
        files.put(source := fill(tmp_path / f"source{count}", {str(number): b"x" for number in range(count)}), "d")
        files.get("d", tmp_path / f"back{count}")
        files.rm("d", recursive=True)
        assert on_disk(tmp_path / f"back{count}") == on_disk(source)
        return relay.turns.count("call")

    with round_trip_relay(port := free_port()) as relay, gds.Files(behind(port, relay.port)) as files:
        assert 0 < calls_for(300) < calls_for(2) + 5


def test_the_commands_work_on_an_xml_collection_as_on_windows(site, tmp_path):
    xml, options = site.factory_of("xml"), {"env": as_on("windows"), "cwd": tmp_path}
    documents = {"in": None, "in/a.xml": b"<a>\r\n</a>", "b.xml": b"<b/>"}
    fill(tmp_path / "source", documents | {".hidden": b""})
    assert b"--skip-hidden" in command("put", xml, "source", "c", status=1, **options).stderr
    assert b".hidden" in command("put", xml, "source", "c", "--skip-hidden", **options).stderr
    assert b"--replace" in command("put", xml, "-", "c/b.xml", input=b"<new/>", status=1, **options).stderr
    command("mv", xml, "c", "d/", **options)
    listed = command("ls", xml, "-r", "d/c/in", "--format", "jsonl", **options).stdout
    assert json.loads(listed)["bytes"] == len(documents["in/a.xml"])
    assert command("get", xml, "d/c/in/a.xml", **options).stdout == documents["in/a.xml"]
    command("get", xml, "d/c", "-o", "back", **options)
    assert on_disk(tmp_path / "back") == documents
    command("rm", xml, "d", "--recursive", **options)
    assert b"d/" not in command("ls", xml, **options).stdout


def test_a_final_ctrl_z_is_kept_on_windows(site, files, root, tmp_path):
    fill(root, {"table.dbf": b"rows\x1a"})
    command("get", site.factory, "table.dbf", "-o", tmp_path, env=as_on("windows"))
    assert on_disk(tmp_path) == {"table.dbf": b"rows\x1a"}


def test_nothing_is_overwritten_or_removed_unasked(site, files, root, tmp_path):
    source = fill(tmp_path / "source", {"a": b"new", "z": b"new"})
    before = on_disk(fill(root, {"d": None, "d/z": b"old", "d/other": b"old", "f": b"old"}))
    for refused in (
        lambda: files.put(source, "d"),
        lambda: files.put(source, "f", replace=True),
        lambda: files.mv("f", "d", replace=True),
        lambda: files.cp("f", "d/z"),
        lambda: files.rm("f", "d"),
        lambda: files.get("d", source),
    ):
        with pytest.raises(errors.BadInput):
            refused()
    assert (on_disk(root), on_disk(source)) == (before, {"a": b"new", "z": b"new"})
    files.put(source, "d", replace=True)
    assert on_disk(root / "d") == {"a": b"new", "z": b"new", "other": b"old"}
    with gds.Files(site.factory_of("sql")) as database, pytest.raises(errors.BadInput, match="has no files"):
        database.ls()


def test_links_are_followed_or_skipped_only_on_request(files, root, tmp_path):
    source = fill(tmp_path / "source", {"a": b"a", ".DS_Store": b""})
    (source / "link").symlink_to(fill(tmp_path / "outside", {"b": b"b"}))
    os.mkfifo(source / "pipe")
    with pytest.raises(errors.BadInput, match="symbolic link"):
        files.put(source, "refused")
    assert [path.name for path in files.put(source, "s", links="skip").skipped] == [".DS_Store", "link", "pipe"]
    files.put(source, "f", links="follow")
    (source / "loop").symlink_to(source)
    with pytest.raises(errors.BadInput, match="never end"):
        files.put(source, "loop", links="follow")
    assert on_disk(root) == {"s": None, "s/a": b"a", "f": None, "f/a": b"a", "f/link": None, "f/link/b": b"b"}


@pytest.mark.parametrize("what", ["", "large"])
def test_an_upload_that_is_interrupted_or_whose_file_changes_leaves_nothing(files, root, tmp_path, what):
    source = fill(tmp_path / "source", {"first": b"1", "large": LARGE})

    def interrupt(done, _):
        if done > 2 << 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        files.put(source / what, "up", progress=interrupt)
    with pytest.raises(errors.BadInput, match="changed while"):
        files.put(source / what, "up", progress=lambda done, _: os.utime(source / "large", (done, done)))
    eventually(lambda: on_disk(root) == {})


def test_a_large_folder_goes_in_several_requests_that_commit_together(site, files, root, tmp_path, monkeypatch):
    monkeypatch.setattr(file_upload, "_ARCHIVE_BYTES", 4)
    source = fill(tmp_path / "source", {"a": b"12", "b": b"34", "c": None, "c/large": b"56789", "c/z": b"0"})
    before = on_disk(fill(root, {"d": None, "d/c": None, "d/c/z": b"old"}))
    with pytest.raises(errors.BadInput, match="already"):
        files.put(source, "d")
    assert on_disk(root) == before
    assert files.put(source, "in parts").bytes == 10
    assert on_disk(root / "in parts") == on_disk(source)
    documents = [str(records.document_of(site, record)) for record in records.of(site)]
    assert sum(">in parts<" in document for document in documents) == 3


@pytest.mark.slow
def test_a_download_outlasts_the_time_limit_and_one_upload_is_told_what_to_do(start_site, root, files):
    data = dict.fromkeys(("url", "write_url"), f"files:{root}")
    fill(root, {"large": LARGE * 12})
    site = start_site(resources={"data": data}, query_seconds=1.5)
    with gds.Files(site.factory) as slow:

        def await_the_limit(*_):
            eventually(lambda: slow.service_data("requestStatus")[0].text == "ERROR")

        first = next(rest := slow.read("large"))
        await_the_limit()
        assert first + b"".join(rest) == LARGE * 12
        with pytest.raises(errors.TimeLimitExceeded, match="Split large files"):
            slow.put(io.BytesIO(b"late"), "late", progress=await_the_limit)


def test_a_download_that_is_interrupted_at_its_last_step_keeps_what_it_has(files, root, tmp_path, monkeypatch):
    fill(root, {"d": None, "d/a": b"1", "d/b": b"2"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(file_download, "sync", lambda _: signal.default_int_handler(signal.SIGINT, None))
        files.get("d", tmp_path / "got")
    files.get("d", tmp_path / "got", progress=lambda *_: pytest.fail("It was fetched again."))
    assert on_disk(tmp_path / "got") == on_disk(root / "d")


def test_an_upload_that_is_refused_stops_sending(files, root, monkeypatch):
    monkeypatch.setattr(channel, "_SECONDS_BETWEEN_CHECKS", 0)
    fill(root, {"taken": b""})
    source = io.BytesIO(bytes(200 << 20))
    with pytest.raises(errors.BadInput, match="already"):
        files.put(source, "taken")
    assert source.tell() < 200 << 20


@pytest.mark.parametrize("path", ["d", "d/large"])
def test_a_cut_connection_is_resumed(behind, root, tmp_path, path):
    fill(root, {"d": None, "d/first": b"1", "d/large": LARGE, "d/next": b"2"})
    with cutting_relay(relay := free_port(), port := free_port(), b"0\r\n\r\n"), gds.Files(behind(port, relay)) as cut:
        with pytest.raises(errors.ServiceUnreachable):
            cut.get(path, tmp_path / "got", retry_seconds=0)
        assert not (tmp_path / "got").exists()
        cut.get(path, tmp_path / "got")
    if path == "d":
        assert on_disk(tmp_path / "got") == on_disk(root / "d")
    else:
        assert (tmp_path / "got").read_bytes() == LARGE


@contextmanager
def interrupted_download(behind, path, target, stop):
    """Gives a function that runs the same command again, and returns how many bytes that took."""
    with stalling_relay(port := free_port(), 4 << 20) as relay:
        words = ["get", behind(port, relay.port), path, "-o", target]
        with subprocess.Popen([*GDS, "files", *words]) as process:
            eventually(lambda: sum(it.stat().st_size for it in target.parent.glob(".gds-*/*")) > 2 << 20)
            process.send_signal(stop)
            relay.most = 1 << 30
        assert not target.exists()

        def again():
            relay.replied = 0
            command(*words)
            assert [it.name for it in target.parent.iterdir()] == [target.name]
            return relay.replied

        yield again


def test_an_interrupted_download_of_a_directory_is_resumed(behind, root, tmp_path):
    fill(root, {"d": None, "d/first": b"1", "d/large": LARGE, "d/next": b"2"})
    with interrupted_download(behind, "d", tmp_path / "got", signal.SIGINT) as again:
        (root / "d/first").write_bytes(b"3")
        assert again() < 3 << 20
    assert on_disk(tmp_path / "got") == on_disk(root / "d")


def test_a_killed_download_never_joins_two_versions(behind, root, tmp_path):
    before = (fill(root, {"large": LARGE}) / "large").stat()
    with interrupted_download(behind, "large", tmp_path / "got", signal.SIGKILL) as again:
        (root / "large").write_bytes(LARGE[::-1])
        os.utime(root / "large", ns=(before.st_atime_ns, before.st_mtime_ns))
        again()
    assert (tmp_path / "got").read_bytes() == LARGE[::-1]


def test_a_file_that_changes_during_a_download_is_fetched_anew(files, root, tmp_path):
    fill(root, {"large": LARGE * 12})

    def change(done, total):
        if total > len(LARGE):
            with (root / "large").open("r+b") as file:
                file.write(LARGE[::-1])
                file.truncate()

    files.get("large", f"{tmp_path}/new/", progress=change)
    assert on_disk(tmp_path) == {"new": None, "new/large": LARGE[::-1]}


@pytest.mark.parametrize(
    ("system", "names"),
    [("windows", ["aux.txt"]), ("windows", ["a\\..\\..\\up"]), ("macos", ["A", "a"]), ("macos", ["\xe9", "e\u0301"])],
)
def test_names_that_a_system_cannot_hold_are_refused_there(site, files, root, tmp_path, system, names):
    fill(root, dict.fromkeys(names, b"x"))
    refusal = command("get", site.factory, "/", "-o", tmp_path / "got", env=as_on(system), status=1).stderr
    assert b"cannot hold" in refusal or b"for one file" in refusal
    assert on_disk(tmp_path) == {}


@pytest.mark.parametrize("path", ["d/../../up", "d//etc/up", "/up", "other/up", "d/."])
def test_a_listed_name_cannot_leave_the_folder(tmp_path, path):
    listing = [FileEntry("d", "directory", None, None, None), FileEntry(path, "directory", None, None, None)]
    with pytest.raises(errors.BadInput):
        FileDownload(None, "", None, 0).save(lambda: listing, fill(tmp_path / "in", {}) / "got")
    assert on_disk(tmp_path) == {"in": None}


def unpack_at(site, archive):
    document = gds.Document()
    document.write_files("t", document.input_stream("in"))
    with gds.connect(site.factory) as session:
        session.perform(document, {"in": archive})


def test_archives_are_those_of_tar(site, files, root, tmp_path):
    source = fill(tmp_path / "source", AWKWARD)
    unpack_at(site, subprocess.run(["tar", "-cC", source, "."], capture_output=True, check=True).stdout)
    assert on_disk(root / "t") == AWKWARD
    archive = (document := gds.Document()).read_files(["t"])
    with gds.connect(site.factory) as session:
        subprocess.run(["tar", "-xC", tmp_path], input=session.perform(document)[archive.name], check=True)
    assert on_disk(tmp_path / "t") == AWKWARD


def test_a_bad_archive_writes_nothing(site, files, root):
    def header(name, **facts):
        member = tarfile.TarInfo(name)
        for fact, value in facts.items():
            setattr(member, fact, value)
        return member.tobuf(tarfile.PAX_FORMAT)

    whole = b"".join(tar.pack([tar.Member("a", 1, 0, [b"a"])]))
    first, end = whole[:1024], whole[1024:]
    for archive in (
        b"",
        whole[:600],
        first,
        first + b"x" * 512 + end,
        whole + whole,
        first + header("../up") + end,
        first + header("link", type=tarfile.SYMTYPE, linkname="/etc") + end,
        first + tarfile.TarInfo.create_pax_global_header({f"key{n}": "" for n in range(17)}) + header("b") + end,
        first + header("late", mtime=1e18) + end,
        first + header("long", pax_headers={"comment": "x" * 100_000}) + end,
    ):
        with pytest.raises(errors.BadInput):
            unpack_at(site, archive)
    assert on_disk(root) == {}
