"""SFTP, with only the host key and the credentials in the remote's settings."""

import re
import stat
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import paramiko
from paramiko.pkey import UnknownKeyType

from gds.core.cancellation import Cancellation
from gds.core.files import FileChanged, FileInfo, FilePath, WritableFileSystem
from gds.core.settings import Remote
from gds.errors import BadSetting, FailedForGood, TransferFailed
from gds.transport.base import Address, cause_of, check_settings, in_blocks
from gds.transport.file_system import ReusedConnection, failure_class, path_of
from gds.transport.renaming import Renaming
from gds.transport.sockets import Sockets

REPLY_SECONDS = 60.0
STALL_SECONDS = 600.0
_KEEPALIVE_SECONDS = 60
# Every server takes a write of this size.
_WRITE_BYTES = 1 << 15
# The most that OpenSSH gives for one request. Other servers give less.
_READ_BYTES = 255 << 10


class Sftp(Renaming):
    """The `sftp:` transport. A delivery is verified by its size."""

    default_port = 22

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        check_settings(remote, needs=("login", "host_key"), takes=("password", "key"))
        if bool(remote.key) == bool(remote.password):
            raise BadSetting("sftp:// needs either key or password")
        self._host_key = _host_key(remote.host_key or "")
        self._key = _private_key(remote.key) if remote.key else None

    def file_system(self) -> "SftpFileSystem":
        return SftpFileSystem(self)

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        with closing(self.file_system()) as files:
            yield from files.read(address, cancellation, verify=True)

    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        with closing(self.file_system()) as files:
            files.write(address, chunks, cancellation, verify=True)

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        with closing(self.file_system()) as files:
            files.rename(old, new, cancellation)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        with closing(self.file_system()) as files:
            files.remove(address, cancellation)

    def log_in(
        self, action: str, address: Address, cancellation: Cancellation, stack: ExitStack
    ) -> paramiko.SFTPClient:
        password = self.remote.password.get_secret_value() if self.remote.password else None
        too_slow = TransferFailed(f"Could not {action} {address}: the login took more than {REPLY_SECONDS:g} s.")
        sockets = Sockets(stack, cancellation, address.networks)
        # Unlike paramiko's SSHClient, its Transport knows no agent, ~/.ssh or known_hosts.
        ssh = stack.enter_context(paramiko.Transport(sockets.lend(address.host, address.port, STALL_SECONDS)))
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
        return sftp


class SftpFileSystem(WritableFileSystem[Address]):
    """The files on an SFTP server, over one connection."""

    def __init__(self, transport: Sftp) -> None:
        self._transport = transport
        self._connection: ReusedConnection[paramiko.SFTPClient] = ReusedConnection()

    def stat(self, address: Address, cancellation: Cancellation) -> FileInfo:
        with self._connected("find", address, cancellation) as sftp:
            return _file_info(path_of(address), sftp.stat(address.path))

    def list(self, folder: Address, cancellation: Cancellation) -> Iterator[FileInfo]:
        with self._connected("list", folder, cancellation) as sftp:
            # Reading further ahead would leave replies unread at the end, which the next call would trip over.
            for entry in sftp.listdir_iter(folder.path, read_aheads=1):
                if entry.st_mode is None or stat.S_ISREG(entry.st_mode) or stat.S_ISDIR(entry.st_mode):
                    yield _file_info((*path_of(folder), entry.filename), entry)

    def read(
        self, address: Address, cancellation: Cancellation, offset: int = 0, *, verify: bool = False
    ) -> Iterator[bytes]:
        with self._connected("read", address, cancellation) as sftp:
            # Not in a `with`, so that a reader that stops early waits for no reply.
            file = sftp.open(address.path, "rb", 0)
            # Not prefetch, which takes in the whole file however slowly it is consumed.
            file.MAX_REQUEST_SIZE = _READ_BYTES
            before = file.stat() if verify else None
            file.seek(offset)
            yield from iter(partial(file.read, _READ_BYTES), b"")
            if before and file.tell() != before.st_size:
                raise OSError(f"the server sent {file.tell()} bytes, but holds {before.st_size}")
            if before and file.stat().st_mtime != before.st_mtime:
                raise FileChanged
            file.close()

    def write(
        self,
        address: Address,
        chunks: Iterator[bytes],
        cancellation: Cancellation,
        offset: int = 0,
        *,
        verify: bool = False,
    ) -> None:
        with self._connected("write", address, cancellation) as sftp:
            for folder in [] if offset else self._transport.folders_to(address.path):
                _make_folder(sftp, str(folder))
            with sftp.open(address.path, "r+b" if offset else "wbx", 0) as file:
                file.seek(offset)
                for block, is_last in in_blocks(chunks, _WRITE_BYTES):
                    # Only a write that waits for its answer makes paramiko look at the answers before it.
                    file.set_pipelined(not is_last)
                    file.write(block)
                size = file.tell()
            if verify and (stored := sftp.stat(address.path).st_size) != size:
                raise OSError(f"the server holds {stored} bytes, but {size} were sent")

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        with self._connected(f"rename {old} to", new, cancellation) as sftp:
            sftp.posix_rename(old.path, new.path)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        with self._connected("remove", address, cancellation) as sftp, suppress(FileNotFoundError):
            sftp.remove(address.path)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _connected(self, action: str, address: Address, cancellation: Cancellation) -> Iterator[paramiko.SFTPClient]:
        try:
            yield self._connection.get(cancellation, partial(self._transport.log_in, action, address, cancellation))
        except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError, UnicodeDecodeError) as error:
            cancellation.check()
            hint = "The remote's host_key must be the server's own." if _is_wrong_host_key(error) else None
            failure = FailedForGood if _is_refused_login(error) else failure_class(error)
            raise failure(f"Could not {action} {address}: {cause_of(error)}.", hint=hint) from error


def _is_wrong_host_key(error: Exception) -> bool:
    """paramiko has no class for it."""
    return "host key" in str(error)


def _is_refused_login(error: Exception) -> bool:
    """paramiko raises the same class for a login that timed out."""
    return isinstance(error, paramiko.AuthenticationException) and "failed." in str(error)


def _file_info(path: FilePath, found: paramiko.SFTPAttributes) -> FileInfo:
    is_folder = stat.S_ISDIR(found.st_mode or 0)
    return FileInfo(path, is_folder, None if is_folder else found.st_size, found.st_mtime)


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
