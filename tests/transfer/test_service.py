"""What a transfer service takes, refuses and shows."""

import hashlib
import os
import socket

import pytest

from gds.errors import (
    AddressRefused,
    BadMessage,
    LimitExceeded,
    NotAuthenticated,
    NotFound,
    NotPermitted,
    SessionBusy,
    TransferFailed,
    TransferRefused,
)
from gds.services.transfer.copier import Copier
from gds.services.transfer.job import Transfer as TransferJob
from gds.transport.gridftp.channels import ControlChannel
from tests.servers.programs import eventually
from tests.transfer.calls import Transfer


@pytest.fixture(scope="module")
def nobody():
    """An address of ours at which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"ftp://127.0.0.1:{sock.getsockname()[1]}/"


@pytest.fixture(scope="module")
def stores(new_store):
    return {kind: new_store(kind) for kind in ("file", "ftp", "globus", "sftp", "https")}


@pytest.fixture(scope="module")
def site(start_module_site, stores):
    remotes = {kind: it.remote for kind, it in stores.items()}
    remotes["fixed"] = {"url": stores["ftp"].url("fixed/")}
    return start_module_site(remotes=remotes, job_items=60, retry_seconds=1000)


@pytest.mark.parametrize(
    ("files", "terms", "error", "words"),
    [
        ([], {}, BadMessage, "needs a file"),
        ([("{ftp}a", "")], {}, BadMessage, "needs a target"),
        ([("{nobody}a", "{file}a")], {}, AddressRefused, "not under any"),
        ([("{file}a", "{ftp}fixed/a")], {}, AddressRefused, "read-only"),
        ([("{file}a", "{ftp}b/")], {}, AddressRefused, "is a folder"),
        ([("{file}a", "{ftp}c"), ("{file}b", "{ftp}%63")], {}, BadMessage, "Two files have the target"),
        ([("{ftp}a", "{ftp}%61")], {}, BadMessage, "both the source and the target"),
        ([("{ftp}a", "{ftp}b"), ("{ftp}b", "{ftp}c")], {}, BadMessage, "another's source"),
        ([("{ftp}a", f"{{ftp}}{it}") for it in range(61)], {}, LimitExceeded, "at most 60 files"),
        ([("{ftp}a", "{ftp}b")], {"streams": 17}, BadMessage, "from 1 to 16"),
    ],
)
def test_start_refuses(site, stores, nobody, files, terms, error, words):
    urls, transfer = {kind: it.url("") for kind, it in stores.items()} | {"nobody": nobody}, Transfer.at(site.url)
    with pytest.raises(error, match=words):
        transfer.start(*((a.format(**urls), b.format(**urls)) for a, b in files), **terms)
    assert (transfer.job.state().runs_asked, transfer.files()) == (0, [])


@pytest.mark.parametrize(
    ("kind", "words"),
    [("file", "No such file"), ("ftp", "550"), ("globus", "No such file"), ("sftp", "No such file"), ("https", "404")],
)
def test_a_missing_file_fails_alone_and_start_retries_only_that(site, stores, kind, words):
    source, target, transfer = stores[kind].fresh(), stores["file"].fresh(), Transfer.at(site.url)
    source.put("here", b"12345")
    transfer.start(*((source.url(it), target.url(it)) for it in ("late", "here")))
    with pytest.raises(TransferRefused, match=f"1 of 2 files did not arrive.\n{source.url('late')} .*{words}"):
        transfer.job.wait()
    assert ([it["status"] for it in transfer.files()], target.names()) == (["FAILED", "FINISHED"], ["here"])
    source.put("late", b"678")
    transfer.job.start()
    assert (transfer.job.wait().bytes_moved, target.files()) == (8, {"here": b"12345", "late": b"678"})
    assert [(it["done"], it["total"]) for it in transfer.data("fileTransferProgress")] == [("3", "3"), ("5", "5")]
    assert [transfer.data("job")[0][it] for it in ("done", "total", "unit")] == ["8", "8", "bytes"]


def test_a_target_that_refuses_fails_at_once_in_its_own_words(site, stores):
    source, target, transfer = stores["globus"].fresh(), stores["globus"].fresh(), Transfer.at(site.url)
    source.put("file", b"content")
    target.folder.chmod(0o555)
    transfer.start((source.url("file"), target.url("file")))
    with pytest.raises(TransferRefused, match="Permission denied"):
        transfer.job.wait()


def test_many_files_arrive_and_are_audited(site, stores):
    source, target, transfer = stores["ftp"].fresh(), stores["file"].fresh(), Transfer.at(site.url)
    for name in (names := [f"{it}" for it in range(30)]):
        source.put(name, name.encode())
    assert transfer.start(*((source.url(it), target.url(it)) for it in names)).runs_asked == 1
    assert (transfer.job.wait().status, target.files()) == ("COMPLETED", source.files())
    assert transfer.job.service_data("version")[0].text
    with site.site.container.state.transaction() as state:
        records = state.exec_driver_sql("select outcome, bytes_out, parts from audit_records").all()
    [(outcome, size, parts)] = [it for it in records if f'{target.url("29")}"' in (it.parts or "")]
    assert (outcome, size) == ("completed", 2)
    assert source.url("29") in parts and hashlib.sha256(b"29").hexdigest() in parts


def test_one_job_at_a_time_and_only_for_its_creator(start_site, new_store, sample, nobody):
    store, users = new_store("file"), {"users": ["alice"]}
    remotes = {"here": store.remote | users, "down": {"url": nobody} | users}
    site = start_site(resources={"data": sample | {"readers": ["alice"]}}, remotes=remotes, retry_seconds=1000)
    alice, bob = (Transfer.at(site.url, site.token_for(it)) for it in ("alice", "bob"))
    with pytest.raises(NotAuthenticated):
        Transfer.at(site.url)
    alice.start(*(files := [(f"{nobody}{it}", store.url(f"{it}")) for it in range(40)]))
    eventually(lambda: alice.job.state().status == "RETRYING")
    assert isinstance(alice.job.state().last_error, TransferFailed)
    assert {it["status"] for it in alice.files()} == {"RETRYING", "PENDING"}
    with pytest.raises(SessionBusy):
        alice.start(*files)
    with pytest.raises(NotFound):
        alice.call("cancel", job_id=2)
    with pytest.raises(AddressRefused):
        bob.start(*files)
    with pytest.raises(NotPermitted):
        Transfer(type(bob.job)(alice.job.id, bob.job.http)).files()


def test_a_source_is_not_sent_to_another_address_that_the_target_names(start_site, stores, monkeypatch):
    source, target, sendcmd = stores["globus"].fresh(), stores["globus"].fresh(), ControlChannel.sendcmd
    putcmd = ControlChannel.putcmd

    def put_all_but_port(control, command):
        assert not command.startswith("PORT")
        putcmd(control, command)

    monkeypatch.setattr(ControlChannel, "putcmd", put_all_but_port)
    monkeypatch.setattr(ControlChannel, "sendcmd", lambda *it: sendcmd(*it).replace("(127,0,0,1,", "(127,0,0,2,"))
    source.put("file", b"content")
    transfer = Transfer.at(start_site(remotes={"a": source.remote, "b": target.remote}, job_attempts=1).url)
    transfer.start((source.url("file"), target.url("file")))
    transfer.job.wait()
    assert (
        transfer.files()[0]["route"] == "relayed, because the target named the address 127.0.0.2, which is not its own"
    )
    assert target.files() == {"file": b"content"}


def test_a_change_within_the_second_of_a_stamp_is_seen(site, stores, monkeypatch):
    source, answers = stores["ftp"].fresh(), []

    def rewrite(content):
        source.put("file", content)
        # A time that has not passed is as unsettled as the present second.
        os.utime(source.folder / "file", (4e9, 4e9))

    def work(job, attempt):
        with Copier.of(job, attempt) as copier:
            stamp = copier.copy(source.url("file"), source.url("copy")).stamp
            for content in (b"one", b"two", b"three"):
                rewrite(content)
                answers.append(copier.has_changed(source.url("file"), stamp))

    rewrite(b"one")
    monkeypatch.setattr(TransferJob, "work", work)
    (transfer := Transfer.at(site.url)).start((source.url("file"), source.url("copy")))
    transfer.job.wait()
    assert answers == [False, True, True]
