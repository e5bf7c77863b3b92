"""What holds for every transport of files, each against its real server."""

import random
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from urllib.parse import urlsplit

import pytest

from gds.container import staging
from gds.core.settings import Remote
from gds.core.timer import Timer
from gds.errors import BadSetting, SqlError, Terminated, TransferFailed
from gds.transport import s3
from gds.transport.guard import Remotes
from tests.servers.programs import eventually
from tests.servers.relays import pausing_relay
from tests.servers.stores import PASSWORD, SERVERS, pyftpdlib

pytestmark = pytest.mark.slow

MEGABYTE = random.Random(1).randbytes(1 << 20)
DISTANT = [kind for kind in SERVERS if kind != "file"]


@pytest.fixture(autouse=True)
def smallest_s3_parts(monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)


@pytest.fixture(params=SERVERS)
def store(request, new_store):
    return new_store(request.param)


def through(port, remote):
    """The remote, with another port in front of its server."""
    key = "endpoint" if "endpoint" in remote else "url"
    return remote | {key: remote[key].replace(f":{urlsplit(remote[key]).port}", f":{port}", 1)}


@pytest.mark.parametrize("size", [0, 1 << 15, (10 << 20) + 1])
def test_a_file_shows_only_on_commit_and_reads_back_exactly(store, stager, size):
    site, content = stager(store.remote), (b"\r\n\0\xff" + MEGABYTE * 11)[:size]
    store.put("file", b"old")
    delivery = site.stage("file", [b"", content[:5], content[5:]])
    assert store.files()["file"] == b"old"
    site.commit(delivery)
    assert (store.files(), site.recorded()) == ({"file": content}, [])
    assert b"".join(site.read()) == content


def test_a_name_arrives_exactly_and_its_folders_are_made(store, stager, request):
    name = "a b/c/ 5% #1?+&=;'\"<~*> " + ("" if request.node.callspec.id == "globus" else "Zürich 漢😀") + ".csv"
    (site := stager(store.remote)).deliver(name)
    assert store.files() == {name: b"data"}
    assert b"".join(site.read(name)) == b"data"


def test_a_producer_that_fails_midway_leaves_the_old_file_and_nothing_else(store, stager):
    def chunks():
        yield from repeat(MEGABYTE, 7)
        raise SqlError("division by zero")

    store.put("file", b"old")
    with pytest.raises(SqlError, match="division by zero"):
        (site := stager(store.remote)).deliver("file", chunks())
    assert (store.files(), site.recorded()) == ({"file": b"old"}, [])


def test_a_staged_delivery_can_be_aborted(store, stager):
    (site := stager(store.remote)).stage("file", [b"data"]).abort()
    assert (store.names(), site.recorded()) == ([], [])


def test_reading_what_is_not_there_fails(store, stager):
    with pytest.raises(TransferFailed, match=r"/absent.*(No such file|NoSuchKey|404|550)"):
        list(stager(store.remote).read("absent"))


def test_memory_does_not_grow_with_the_file(store, stager):
    site = stager(store.remote)
    tracemalloc.start()
    try:
        site.deliver("file", (bytes([number]) * (1 << 20) for number in range(64)))
        assert sum(map(len, site.read())) == 64 << 20
        assert tracemalloc.get_traced_memory()[1] < 28 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", DISTANT)
def test_a_server_that_dies_midway_fails_its_reader_and_its_writer(kind, stager):
    def chunks():
        yield from repeat(MEGABYTE, 7)
        store.kill()
        yield from repeat(MEGABYTE, 7)

    with SERVERS[kind]() as server:
        store = server.fresh()
        store.put("large", MEGABYTE * 48)
        site = stager(store.remote)
        next(reading := site.read("large"))
        with pytest.raises(TransferFailed):
            site.deliver("file", chunks())
        with pytest.raises(TransferFailed):
            list(reading)
        assert kind == "s3" or "file" not in store.names()
        assert len(site.recorded()) == (kind != "https")


@pytest.mark.parametrize("store", DISTANT, indirect=True)
def test_a_commit_and_an_abort_give_up_on_a_silent_server_and_the_next_start_sweeps(store, stager, monkeypatch):
    with pausing_relay(urlsplit(store.remote.get("endpoint", store.remote["url"])).port) as relay:
        site = stager(through(relay.port, store.remote))
        delivery = site.stage("file", [b"data"])
        relay.flowing.clear()
        with monkeypatch.context() as patch, pytest.raises(TransferFailed, match="did not confirm the delivery"):
            patch.setattr(staging, "COMMIT_SECONDS", 0.2)
            patch.setattr(staging, "ABORT_SECONDS", 0.2)
            site.commit(delivery)
        relay.flowing.set()
        with site.staging.sweeping(Timer()):
            eventually(lambda: not site.recorded())
    # S3 hears the commit once the relay flows again.
    assert store.files() in ({}, {"file": b"data"})


@pytest.mark.parametrize("step", ["read", "deliver"])
@pytest.mark.parametrize("store", DISTANT, indirect=True)
def test_cancelling_interrupts_the_wait_for_a_silent_server(store, stager, monkeypatch, step):
    monkeypatch.setattr(staging, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(staging, "ABORT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        silent.settimeout(20)
        site = stager(through(silent.getsockname()[1], store.remote))
        call = pool.submit(lambda: list(site.read()) if step == "read" else site.deliver())
        with silent.accept()[0]:
            site.cancellation.cancel(Terminated("Enough."))
            with pytest.raises(Terminated, match="Enough"):
                call.result(9)


def test_a_commit_follows_the_databases_although_the_caller_has_just_gone(store, stager):
    delivery = (site := stager(store.remote)).stage("file", [b"data"])
    site.cancellation.cancel(Terminated("Enough."))
    site.commit(delivery)
    assert store.files() == {"file": b"data"}


@pytest.mark.parametrize(
    ("store", "setting", "cause"),
    [("ftp", "password", "530"), ("https", "password", "401"), ("s3", "secret_key", "SignatureDoesNotMatch")],
    indirect=["store"],
)
def test_a_wrong_password_fails_and_is_not_shown(store, stager, monkeypatch, setting, cause):
    monkeypatch.setattr(staging, "ABORT_SECONDS", 0.1)
    with pytest.raises(TransferFailed, match=cause) as raised:
        stager(store.remote | {setting: "hunter2"}).deliver()
    assert "hunter2" not in str(raised.value)
    assert store.names() == []


def test_plain_ftp_can_be_anonymous(stager):
    with pyftpdlib(anonymous=True) as store:
        stager(store.remote).deliver()
        assert store.files() == {"file": b"data"}


S3 = {"url": "s3://bucket/", "endpoint": "http://127.0.0.1:9"}
MAIL = {"url": "smtp://127.0.0.1:9", "sender": "grid@site.test", "recipients": ["@lab.test"]}


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ({"url": "ftp://127.0.0.1/", "token": PASSWORD}, "token is set, but ftp:// has no use"),
        ({"url": "ftp://127.0.0.1/", "password": PASSWORD}, "password needs login"),
        ({"url": "http://127.0.0.1/", "token": PASSWORD, "login": "a"}, "login is set"),
        ({"url": "sftp://127.0.0.1/", "login": "a", "password": PASSWORD}, "needs host_key"),
        ({"url": "sftp://127.0.0.1/", "login": "a", "host_key": "x"}, "either key or password"),
        ({"url": "sftp://127.0.0.1/", "login": "a", "password": PASSWORD, "host_key": "SHA256:abc"}, "fingerprint"),
        ({"url": "s3://bucket/"}, "needs endpoint"),
        (S3 | {"write": True}, "needs access_key"),
        (S3 | {"access_key": "a"}, "needs secret_key"),
        (S3 | {"endpoint": "http://127.0.0.1:9/bucket"}, "the bucket in url"),
        ({"url": "file:///no/such/folder/"}, "not a folder"),
        (MAIL | {"recipients": []}, "needs recipients"),
        (MAIL | {"recipients": ["*"]}, "@example.org for a domain"),
        (MAIL | {"sender": "Grid <grid@site.test>"}, "write sender as"),
        (MAIL | {"login": "a", "password": PASSWORD, "encrypt": False}, "in the clear"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(remote, cause):
    with pytest.raises(BadSetting, match=f"(?s)remotes.store: .*{cause}") as raised:
        Remotes({"store": Remote(**remote)})
    assert PASSWORD not in str(raised.value)
