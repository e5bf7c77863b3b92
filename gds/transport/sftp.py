"""SFTP, with only the host key and the credentials in the remote's settings."""

import re
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import paramiko
from paramiko.pkey import UnknownKeyType

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import BadSetting, TransferFailed, TransferRefused
from gds.transport.base import Address, cause_of, check_settings, in_blocks
from gds.transport.file_session import FileSession, FileStat, WritableFileSession, judging_os_errors
from gds.transport.renaming import Renaming
from gds.transport.sockets import Sockets

REPLY_SECONDS = 60.0
STALL_SECONDS = 600.0
_KEEPALIVE_SECONDS = 60
# A visit's connection may have been dropped as idle after this.
_SECONDS_OF_USE = 30
# Every server takes a write of this size.
_WRITE_BYTES = 1 << 15
# The most that OpenSSH gives for one request. Other servers give less.
_READ_BYTES = 255 << 10


class Sftp(Renaming):
    default_port = 22

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        check_settings(remote, needs=("login", "host_key"), takes=("password", "key"))
        if bool(remote.key) == bool(remote.password):
            raise BadSetting("sftp:// needs either key or password")
        self._host_key = _host_key(remote.host_key or "")
        self._key = _private_key(remote.key) if remote.key else None

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        with self.session("read", address, cancellation) as sftp:
            # It closes with the session, so that a reader that stops early waits for no reply.
            file = sftp.open(address.path, "rb", 0)
            # Not prefetch, which takes in the whole file however slowly it is consumed.
            file.MAX_REQUEST_SIZE = _READ_BYTES
            before, size = file.stat(), 0
            while chunk := file.read(_READ_BYTES):
                size += len(chunk)
                yield chunk
            if size != before.st_size:
                raise OSError(f"the server sent {size} bytes, but holds {before.st_size}")
            if file.stat().st_mtime != before.st_mtime:
                raise OSError("it changed while it was being read")

    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        with self.session("write", address, cancellation) as sftp:
            for folder in map(str, self.folders_to(address.path)):
                _make_folder(sftp, folder)
            with sftp.open(address.path, "wbx", 0) as file:
                size = _write(file, chunks)
            if (stored := sftp.stat(address.path).st_size) != size:
                raise OSError(f"the server holds {stored} bytes, but {size} were sent")

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        with self.session(f"rename {old} to", new, cancellation) as sftp:
            sftp.posix_rename(old.path, new.path)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        with self.session("remove", address, cancellation) as sftp, suppress(FileNotFoundError):
            sftp.remove(address.path)

    def visit(self, cancellation: Cancellation) -> FileSession:
        return _Visit(self, cancellation)

    @contextmanager
    def session(self, action: str, address: Address, cancellation: Cancellation) -> Iterator[paramiko.SFTPClient]:
        password = self.remote.password.get_secret_value() if self.remote.password else None
        too_slow = TransferFailed(f"Could not {action} {address}: the login took more than {REPLY_SECONDS:g} s.")
        with _reporting(action, address, cancellation), ExitStack() as stack:
            sock = Sockets(stack, cancellation, address.networks).lend(address.host, address.port, STALL_SECONDS)
            # Unlike paramiko's SSHClient, its Transport knows no agent, ~/.ssh or known_hosts.
            ssh = stack.enter_context(paramiko.Transport(sock))
            with cancellation.or_after(REPLY_SECONDS, too_slow) as in_time, in_time.calling(ssh.close):
                try:
                    ssh.connect(self._host_key, self.remote.login or "", password, self._key)
                    sftp = ssh.open_sftp_client()
                finally:
                    in_time.check()
            if not sftp or not (channel := sftp.get_channel()):
                raise EOFError
            channel.settimeout(STALL_SECONDS)
            ssh.set_keepalive(_KEEPALIVE_SECONDS)
            yield sftp


class _Visit(WritableFileSession):
    def __init__(self, transport: Sftp, cancellation: Cancellation) -> None:
        self._transport, self._cancellation = transport, cancellation
        self._stack = ExitStack()
        self._sftp: paramiko.SFTPClient | None = None
        self._opened = 0.0

    def stamp(self, address: Address) -> FileStat:
        with self._doing("find", address) as sftp:
            found = sftp.stat(address.path)
        return FileStat(found.st_size) if found.st_mtime is None else FileStat.at(found.st_size, found.st_mtime)

    def read(self, address: Address, offset: int) -> Iterator[bytes]:
        with self._doing("read", address) as sftp:
            file = sftp.open(address.path, "rb", 0)
            file.MAX_REQUEST_SIZE = _READ_BYTES
            file.seek(offset)
            yield from iter(lambda: file.read(_READ_BYTES), b"")
            file.close()

    def write(self, address: Address, offset: int, chunks: Iterator[bytes]) -> None:
        with self._doing("write", address) as sftp:
            for folder in [] if offset else self._transport.folders_to(address.path):
                _make_folder(sftp, str(folder))
            with sftp.open(address.path, "r+b" if offset else "wbx", 0) as file:
                file.seek(offset)
                _write(file, chunks)

    def rename(self, old: Address, new: Address) -> None:
        with self._doing(f"rename {old} to", new) as sftp:
            sftp.posix_rename(old.path, new.path)

    def remove(self, address: Address) -> None:
        with self._doing("remove", address) as sftp, suppress(FileNotFoundError):
            sftp.remove(address.path)

    def close(self) -> None:
        self._sftp = None
        with suppress(TransferFailed):
            self._stack.close()

    @contextmanager
    def _doing(self, action: str, address: Address) -> Iterator[paramiko.SFTPClient]:
        if time.monotonic() > self._opened + _SECONDS_OF_USE:
            self.close()
        if not self._sftp:
            try:
                self._sftp = self._stack.enter_context(self._transport.session(action, address, self._cancellation))
            except TransferFailed as error:
                # paramiko raises the same for a login that timed out.
                if isinstance(error.__cause__, paramiko.AuthenticationException) and "failed." in str(error.__cause__):
                    raise TransferRefused(error.message) from error
                raise
            self._opened = time.monotonic()
        with judging_os_errors(), _reporting(action, address, self._cancellation):
            yield self._sftp


@contextmanager
def _reporting(action: str, address: Address, cancellation: Cancellation) -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
        cancellation.check()
        hint = "The remote's host_key must be the server's own." if "host key" in str(error) else None
        raise TransferFailed(f"Could not {action} {address}: {cause_of(error)}.", hint=hint) from error


def _write(file: paramiko.SFTPFile, chunks: Iterator[bytes]) -> int:
    size = 0
    for block, is_last in in_blocks(chunks, _WRITE_BYTES):
        # Only a write that waits for its answer makes paramiko look at the answers before it.
        file.set_pipelined(not is_last)
        file.write(block)
        size += len(block)
    return size


def _make_folder(sftp: paramiko.SFTPClient, folder: str) -> None:
    try:
        sftp.mkdir(folder)
    except OSError as refusal:
        try:
            sftp.stat(folder)
        except OSError:
            raise refusal from None


def _host_key(line: str) -> paramiko.PKey:
    """The key in a line of a .pub file, of known_hosts, or from ssh-keyscan."""
    if found := re.search(r"(\S+)\s+(AAAA\S+)", line):
        with suppress(ValueError, paramiko.SSHException, UnknownKeyType):
            return paramiko.PKey.from_type_string(found[1], b64decode(found[2]))
    raise BadSetting(
        "host_key is not a public key such as 'ssh-ed25519 AAAA...'",
        hint="Copy the line in the server's /etc/ssh/ssh_host_ed25519_key.pub. A fingerprint is not enough.",
    )


def _private_key(path: Path) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(path)
    except (OSError, ValueError, TypeError, paramiko.SSHException, UnknownKeyType):
        raise BadSetting(
            f"key: {path.name} is not a readable private key without a passphrase",
            hint="Make one with ssh-keygen -t ed25519 -N ''.",
        ) from None
