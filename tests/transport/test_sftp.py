"""What is particular to SFTP."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest

from gds.errors import BadSetting, FailedForGood, Terminated, TransferFailed
from tests.servers.stores import PASSWORD, openssh, ssh_key

pytestmark = pytest.mark.slow


@pytest.fixture
def store(new_store):
    return new_store("sftp")


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_a_server_with_another_host_key_is_refused(store, stager, tmp_path, kind):
    with pytest.raises(TransferFailed, match="host_key must be the server's own"):
        stager(store.remote, host_key=ssh_key(tmp_path / "other", kind)).deliver()
    assert store.names() == []


def test_a_line_of_known_hosts_gives_the_host_key(store, stager):
    stager(store.remote, host_key=f"[127.0.0.1]:22 {store.remote['host_key']}").deliver()
    assert store.names() == ["file"]


def test_the_accounts_own_keys_are_not_tried(store, stager, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519").symlink_to(store.remote["key"])
    monkeypatch.setenv("HOME", str(tmp_path))
    ssh_key(tmp_path / "other")
    with pytest.raises(FailedForGood, match="Authentication failed"):
        stager(store.remote, key=tmp_path / "other").deliver()


def test_a_key_with_a_passphrase_is_refused_at_the_start(store, stager, tmp_path):
    ssh_key(tmp_path / "locked", passphrase=PASSWORD)
    with pytest.raises(BadSetting, match="without a passphrase"):
        stager(store.remote, key=tmp_path / "locked")


def test_a_password_is_offered(stager, tmp_path):
    """OpenSSH checks passwords only against the machine's own accounts, so paramiko's server listens here."""
    heard, host_key = [], ssh_key(tmp_path / "host")

    class Server(paramiko.ServerInterface):
        def check_auth_password(self, *given):
            heard.append(given)
            return paramiko.AUTH_FAILED

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        remote = {"url": f"sftp://127.0.0.1:{listener.getsockname()[1]}/", "host_key": host_key}
        reading = pool.submit(list, stager(remote, login="alice", password=PASSWORD).read())
        with listener.accept()[0] as client, paramiko.Transport(client) as ssh:
            ssh.add_server_key(paramiko.PKey.from_path(tmp_path / "host"))
            ssh.start_server(server=Server())
            with pytest.raises(TransferFailed, match="Authentication failed"):
                reading.result(20)
    assert heard == [("alice", PASSWORD)]


def test_a_write_that_fails_near_the_end_fails_the_delivery(stager):
    with openssh(most_bytes=100_000) as store:
        (site := stager(store.remote)).stage("file", [bytes(100_000)]).abort()
        with pytest.raises(TransferFailed):
            site.deliver("file", [bytes(200_000)])
        assert store.names() == []


def test_cancelling_a_read_midway_does_not_look_like_its_end(store, stager):
    store.put("file", bytes(4 << 20))
    next(reading := (site := stager(store.remote)).read())
    site.cancellation.cancel(Terminated("Enough."))
    with pytest.raises(Terminated):
        list(reading)


def test_a_missing_library_names_its_extra(store, stager, monkeypatch):
    monkeypatch.delitem(sys.modules, "gds.transport.sftp", raising=False)
    monkeypatch.setitem(sys.modules, "paramiko", None)
    with pytest.raises(BadSetting, match=r"pip install .*\[sftp\]"):
        stager(store.remote)
