"""A transfer goes on from its marker, unless that would put a wrong file in place."""

import hashlib
import os
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.core.settings import MEGABYTE
from gds.errors import TransferFailed
from gds.services.transfer.copy import FileCopy
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.transport.gridftp import third_party
from gds.transport.gridftp.channels import ControlChannel
from gds.transport.gridftp.third_party import RestartMarker
from tests.servers.programs import eventually
from tests.transfer.calls import Transfer, gate, parts_in

pytestmark = pytest.mark.slow

CONTENT = random.Random(2).randbytes(4 * MEGABYTE)
LONG_AGO = (1e9, 1e9)


class Broken:
    """A transfer of one file, whose only attempt has failed just after storing its second marker."""

    def __init__(self, start_site, monkeypatch, source, target):
        self.source, self.target, change = source, target, FileStatusStore.change

        def fail_once(ledger, *names, **changes):
            change(ledger, *names, **changes)
            if "marker" in changes and changes["marker"].size >= 2 * MEGABYTE:
                monkeypatch.setattr(FileStatusStore, "change", change)
                raise TransferFailed("The line went dead.")

        monkeypatch.setattr(FileStatusStore, "change", fail_once)
        source.put("file", CONTENT)
        os.utime(source.folder / "file", LONG_AGO)
        self.site = start_site(remotes={"a": source.remote, "b": target.remote}, marker_megabytes=1, job_attempts=1)
        self.transfer = Transfer.at(self.site.url)
        self.transfer.start((source.url("file"), target.url("file")))
        with pytest.raises(TransferFailed, match="went dead"):
            self.transfer.job.wait()
        [self.part] = parts_in(target.folder)
        self.marker = RestartMarker.read(self.transfer.marker()).unbroken
        assert 2 * MEGABYTE <= self.marker < len(CONTENT)

    def finish(self, content=CONTENT):
        """The bytes that this takes."""
        before = self.transfer.job.start().bytes_moved
        moved = self.transfer.job.wait().bytes_moved - before
        assert self.target.files() == {"file": content}
        return moved


@pytest.fixture
def broken(start_site, monkeypatch, new_store):
    return lambda source, target: Broken(start_site, monkeypatch, new_store(source), new_store(target))


@pytest.mark.parametrize(
    ("source", "target", "algorithm"),
    [
        ("file", "sftp", "SHA256"),
        ("sftp", "ftp", "ADLER32"),
        ("ftp", "gsiftp", "ADLER32"),
        ("https", "file", "ADLER32"),
        ("globus", "ftp", "SHA256"),
    ],
)
def test_a_relay_resumes_from_its_marker(broken, source, target, algorithm):
    case = broken(source, target)
    assert case.finish() == len(CONTENT) - case.marker
    value = hashlib.sha256(CONTENT).hexdigest() if algorithm == "SHA256" else f"{zlib.adler32(CONTENT):08x}"
    assert case.transfer.files()[0]["checksum"] == f"{algorithm}:{value}"


@pytest.mark.parametrize("kind", ["file", "globus"])
@pytest.mark.parametrize("mishap", ["changed", "cut", "vanished"])
def test_a_changed_source_or_a_damaged_part_starts_over(broken, kind, mishap):
    case, content = broken(kind, kind), CONTENT
    if mishap == "changed":
        case.source.put("file", content := CONTENT[::-1])
    elif mishap == "cut":
        os.truncate(case.part, case.marker - 1)
    else:
        case.part.unlink()
    assert case.finish(content) == len(content)


@pytest.mark.parametrize("kinds", [("globus", "globus"), ("ftp", "ftp")])
def test_a_wrong_checksum_is_a_failure_and_starts_over(broken, kinds, monkeypatch):
    monkeypatch.setattr(third_party, "_HEAD_BYTES", MEGABYTE)
    case = broken(*kinds)
    with case.part.open("r+b") as part:
        part.seek(MEGABYTE)
        part.write(b"rot")
    with pytest.raises(TransferFailed, match=r"checksum of .* starts over"):
        case.finish()
    assert not (case.target.folder / "file").exists()
    assert case.finish() == len(CONTENT)


def test_a_direct_copy_fills_the_holes_in_its_marker(broken):
    case, hole = broken("globus", "globus"), range(1000, 300_000)
    with case.part.open("r+b") as part:
        part.seek(hole.start)
        part.write(bytes(len(hole)))
    with case.site.site.container.state.transaction() as state:
        state.exec_driver_sql(f"update copies set entry = replace(entry, '\"0-', '\"0-{hole.start},{hole.stop}-')")
    assert case.finish() == len(CONTENT) - case.marker + len(hole)


def test_what_globus_scribbles_at_the_start_of_a_broken_off_part_is_mended(broken, monkeypatch):
    monkeypatch.setattr(third_party, "_HEAD_BYTES", MEGABYTE)
    case = broken("globus", "globus")
    with case.part.open("r+b") as part:
        part.write(bytes(256 << 10))
    assert case.finish() == len(CONTENT) - case.marker + MEGABYTE


@pytest.mark.parametrize("kinds", [("ftp", "file"), ("file", "ftp")])
def test_a_server_that_cannot_restart_still_gets_or_gives_the_file(broken, monkeypatch, kinds):
    case = broken(*kinds)
    monkeypatch.setattr(ControlChannel, "ask_to_restart", lambda control, _: control.ask("UNKNOWN"))
    case.finish()


@pytest.mark.parametrize("kind", ["file", "ftp", "https"])
def test_a_file_that_was_put_in_place_just_before_a_crash_is_not_sent_again(start_site, new_store, monkeypatch, kind):
    source, target, change = new_store("file"), new_store(kind), FileStatusStore.change

    def fail_once(ledger, *names, **changes):
        if changes.get("status") is FileStatus.FINISHED:
            monkeypatch.setattr(FileStatusStore, "change", change)
            (source.folder / "file").unlink()
            raise TransferFailed("The power failed.")
        change(ledger, *names, **changes)

    monkeypatch.setattr(FileStatusStore, "change", fail_once)
    source.put("file", b"content")
    transfer = Transfer.at(start_site(remotes={"a": source.remote, "b": target.remote}, retry_seconds=0.01).url)
    transfer.start((source.url("file"), target.url("file")))
    state = transfer.job.wait()
    assert (state.bytes_moved, transfer.files()[0]["failures"], target.files()) == (7, "1", {"file": b"content"})


def test_a_file_that_never_matches_uses_up_the_attempts(start_site, new_store, monkeypatch):
    store, verify = new_store("file"), FileCopy._verify

    def rot(copy, passed):
        parts_in(store.folder)[0].write_bytes(b"CONTENT")
        verify(copy, passed)

    monkeypatch.setattr(FileCopy, "_verify", rot)
    store.put("file", b"content")
    transfer = Transfer.at(start_site(remotes={"a": store.remote}, retry_seconds=0.01, job_attempts=3).url)
    transfer.start((store.url("file"), store.url("copy")))
    with pytest.raises(TransferFailed, match="SHA256 checksum"):
        transfer.job.wait()
    assert (transfer.job.state().failures, (store.folder / "copy").exists()) == (3, False)


@pytest.mark.parametrize("ending", ["cancel", "drop", "lapse", "lapse while the site is down", "restart"])
def test_parts_outlast_the_site_but_not_their_job(start_site, new_store, clock, tmp_path, ending):
    source, target = new_store("globus"), new_store("globus")
    source.put("file", CONTENT)
    with gate(source.remote, target.folder, 2 * MEGABYTE) as held:
        remotes = {"a": held.remote, "b": target.remote}
        options = {"remotes": remotes, "folder": tmp_path, "clock": clock, "marker_megabytes": 1, "job_seconds": 1000}
        site = start_site(**options)
        transfer = Transfer.at(site.url)
        transfer.start(file := (held.url + "file", target.url("file")))
        eventually(lambda: transfer.marker() == f"0-{3 * MEGABYTE}", 60)
        if ending == "restart":
            assert (transfer.job.stop().status, transfer.files()[0]["status"]) == ("STOPPED", "PENDING")
        assert len(parts_in(target.folder)) == 1
        if ending == "cancel":
            assert transfer.call("cancel", job_id=1).status == transfer.files()[0]["status"] == "CANCELLED"
            assert target.names() == []
            held.most = len(CONTENT)
            assert transfer.start(file).runs_asked == 2
            transfer.job.wait()
        elif ending == "drop":
            transfer.job.drop()
        else:
            if ending != "lapse":
                site.stop()
            clock.ahead = 0 if ending == "restart" else 2000
            if ending != "lapse":
                start_site(**options, server={"port": int(site.url.rpartition(":")[2])})
            if ending == "restart":
                held.most = len(CONTENT)
                transfer.job.start()
                assert transfer.job.wait().bytes_moved == len(CONTENT)
        eventually(lambda: target.files() == ({"file": CONTENT} if ending in ("cancel", "restart") else {}))


@given(st.lists(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=4), max_size=5))
def test_a_marker_is_the_union_of_the_range_markers(replies):
    marker, arrived = RestartMarker(), set()
    for spans in replies:
        marker = marker.plus(RestartMarker.read("Range Marker " + ",".join(f"{a}-{b}" for a, b in spans)).spans)
        arrived |= {byte for span in spans for byte in range(*span)}
    assert [byte for span in RestartMarker.read(str(marker)).spans for byte in range(*span)] == sorted(arrived)
    assert (marker.size, marker.unbroken) == (len(arrived), min(set(range(41)) - arrived))
