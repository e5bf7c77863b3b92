"""The files on an FTP or GridFTP server, and what its refusals mean."""

import ftplib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from gds.core.cancellation import Cancellation
from gds.core.files import CannotResume, FileInfo, WritableFileSystem
from gds.errors import AddressRefused, FailedForGood, FileMissing, TransferFailed
from gds.transport.base import Address
from gds.transport.file_system import ReusedConnection, path_of
from gds.transport.gridftp.channels import LONGEST_REPLY, ControlChannel, DataChannel
from gds.transport.gridftp.gsi import Credential, GsiError
from gds.transport.renaming import Renaming
from gds.transport.sockets import Sockets

# Globus gives the code 500 to nearly every failure, so only its words tell.
_MISSING = re.compile("PATH_NOT_FOUND|No such file or directory|Not a directory|File name too long")
_PERMANENT = re.compile("Permission denied|not allowed|Is a directory|not a file|Read-only file system", re.IGNORECASE)


class FtpFileSystem(WritableFileSystem[Address]):
    """The files on an FTP or GridFTP server, over one control connection.

    Without `delegate` a GSI login is quicker, but must open no data channel.
    """

    # It is known only after the first call.
    has_checksums = False

    def __init__(self, transport: Renaming, *, delegate: bool) -> None:
        self.remote, self._folders_to, self._delegate = transport.remote, transport.folders_to, delegate
        self._connection: ReusedConnection[ControlChannel] = ReusedConnection()
        # Whether the connection has been set up to exchange data with another server.
        self.is_third_party = False

    def stat(self, address: Address, cancellation: Cancellation) -> FileInfo:
        with self.connected("find", address, cancellation) as control:
            size = control.size_of(address.path)
            with suppress(ftplib.error_perm, ValueError):
                modified = control.ask(f"MDTM {address.path}")
                return FileInfo(path_of(address), False, size, _timestamp(modified), modified[14:])
            return FileInfo(path_of(address), size=size)

    def list(self, folder: Address, cancellation: Cancellation) -> Iterator[FileInfo]:
        """By MLSD (RFC 3659), as the older LIST has no fixed format and NLST does not tell files from folders."""
        with self.connected("list", folder, cancellation) as control:
            # Globus would list a file as if it were a folder that holds it.
            control.ask(f"CWD {folder.path}")
        data, rest = self._open_data("list", "MLSD", folder, cancellation), b""
        with self.reporting("list", folder):
            for chunk in data.read():
                *lines, rest = (rest + chunk).split(b"\r\n")
                yield from filter(None, (_parse_entry(folder, line.decode()) for line in lines))
                if len(rest) > LONGEST_REPLY:
                    break
            if rest:
                raise ValueError("a line of the listing has no end")

    def read(self, address: Address, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        data = self._open_data("read", "RETR", address, cancellation, offset)
        with self.reporting("read", address):
            yield from data.read()

    def write(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation, offset: int = 0) -> None:
        if not offset:
            self.make_folders(address, cancellation)
        data = self._open_data("write", "STOR", address, cancellation, offset)
        # The producer runs outside `reporting`, so that its own errors pass unchanged.
        for chunk in chunks:
            with self.reporting("write", address):
                data.write(chunk)
        with self.reporting("write", address):
            data.finish()

    def make_folders(self, address: Address, cancellation: Cancellation) -> None:
        with self.connected("write", address, cancellation) as control:
            for folder in self._folders_to(address.path):
                _make_folder(control, str(folder))

    def checksum(self, address: Address, algorithm: str, cancellation: Cancellation, length: int = -1) -> str | None:
        with self.connected("verify", address, cancellation) as control, suppress(ftplib.error_perm):
            if control.has_checksums:
                return control.checksum_of(address.path, algorithm, control.size_of(address.path), length)
        return None

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        with self.connected(f"rename {old} to", new, cancellation) as control:
            control.rename(old.path, new.path)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        with self.connected("remove", address, cancellation) as control:
            try:
                control.ask(f"DELE {address.path}")
            except (ftplib.error_perm, ftplib.error_temp) as refusal:
                is_missing = _MISSING.search(str(refusal).replace(address.path, ""))
                if not is_missing and (control.is_globus or _exists(control, address.path)):
                    raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def connected(self, action: str, address: Address, cancellation: Cancellation) -> Iterator[ControlChannel]:
        with self.reporting(action, address):
            control = self._connection.get(cancellation, partial(self._log_in, address, cancellation))
            _check_can_name(control, address)
            yield control

    @contextmanager
    def reporting(self, action: str, address: Address) -> Iterator[None]:
        """Turn whatever the network or the server does wrong into TransferFailed."""
        try:
            yield
        except (ftplib.Error, OSError, ValueError, GsiError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            reply = cause.replace(address.path, "") if isinstance(error, ftplib.error_perm) else ""
            hint = error.hint if isinstance(error, GsiError) else None
            failure = self._failure_class(reply, action)
            raise failure(f"Could not {action} {address}: {_one_line(cause)}", hint=hint) from error

    def _failure_class(self, reply: str, action: str) -> type[TransferFailed]:
        if _MISSING.search(reply):
            return FileMissing
        if _PERMANENT.search(reply):
            return FailedForGood
        if (control := self._connection.current) and control.is_globus:
            return TransferFailed
        if reply.startswith("550") and action == "find":
            return FileMissing
        return FailedForGood if is_permanent(reply) else TransferFailed

    def _log_in(self, address: Address, cancellation: Cancellation, stack: ExitStack) -> ControlChannel:
        remote, sockets = self.remote, Sockets(stack, cancellation, address.networks)
        if remote.proxy and remote.ca_dir:
            credential = Credential.read(remote.proxy)
            credential.check_current()
            control = ControlChannel(sockets, address.host, address.port)
            control.secure(credential, remote.ca_dir, delegate=self._delegate)
            control.login(":globus-mapping:", "unused")
            control.features = {"DCAU", "CKSM"}
        else:
            control = ControlChannel(sockets, address.host, address.port)
            control.login(remote.login or "", remote.password.get_secret_value() if remote.password else "")
            control.learn_features()
        control.ask("TYPE I")
        self.has_checksums, self.is_third_party = control.has_checksums, False
        return control

    def _open_data(
        self, action: str, command: str, address: Address, cancellation: Cancellation, offset: int = 0
    ) -> DataChannel:
        assert self._delegate
        if self.is_third_party:
            self.close()
        with self.connected(action, address, cancellation) as control:
            try:
                return DataChannel(control, f"{command} {address.path}", encrypt=self.remote.encrypt, offset=offset)
            except ftplib.Error as refusal:
                # ProFTPD says 451 unless its owner allows restarts.
                if offset and not control.is_globus and str(refusal).startswith(("451", "50", "554")):
                    self.close()
                    raise CannotResume from refusal
                raise


def is_permanent(reply: str) -> bool:
    # Some servers also say 530 when they have too many callers, and 550 when their disk is full.
    is_refusal = reply.startswith(("530", "550", "553")) and not re.search("(?i)many|maxim|space|quota", reply)
    return is_refusal or bool(_PERMANENT.search(reply))


def _parse_entry(folder: Address, line: str) -> FileInfo | None:
    """A line of MLSD, such as `type=file;size=4; name`, unless it is for a link, a device or the folder itself."""
    text, _, name = line.partition(" ")
    facts = dict(re.findall("([^=;]+)=([^;]*);", text.lower()))
    if not name or "type" not in facts:
        raise ValueError(f"the listing has the malformed line {line[:200]!r}")
    if facts["type"] not in ("file", "dir") or "unix.slink" in facts or name in (".", ".."):
        return None
    size = int(facts["size"]) if facts["type"] == "file" and "size" in facts else None
    modified = _timestamp(facts["modify"]) if "modify" in facts else None
    return FileInfo((*path_of(folder), name), facts["type"] == "dir", size, modified)


def _timestamp(text: str) -> float:
    return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()


def _check_can_name(control: ControlChannel, address: Address) -> None:
    if control.is_globus:
        check_globus_can_name(address)
    elif not address.path.isascii():
        if "UTF8" not in control.features:
            raise AddressRefused(f"{address} has characters outside ASCII, and its server does not offer UTF-8.")
        with suppress(ftplib.error_perm):
            control.ask("OPTS UTF8 ON")


def check_globus_can_name(address: Address) -> None:
    if address.scheme == "ftp" and not address.path.isascii():
        raise AddressRefused(
            f"{address} has characters outside ASCII, which Globus drops from names sent over ftp://.",
            hint="Choose an ASCII name, or use a gsiftp:// remote.",
        )


def _exists(control: ControlChannel, path: str) -> bool:
    """Some plain servers give no reason for a refusal."""
    try:
        return bool(control.ask(f"SIZE {path}"))
    except ftplib.error_perm:
        return False


def _make_folder(control: ControlChannel, folder: str) -> None:
    try:
        control.ask(f"MKD {folder}")
    except ftplib.error_perm as refusal:
        # Asking afterwards also covers another delivery that has just made it.
        try:
            control.ask(f"CWD {folder}")
        except ftplib.error_perm:
            raise refusal from None


def _one_line(reply: str) -> str:
    """A reply as one line, with its code said once. A cut keeps the end, where the deepest cause is."""
    first, *rest = reply.splitlines() or [""]
    lines = [re.sub(r"^(\d{3})-", r"\1 ", first), *(re.sub(r"^\d{3}[- ]", "", line) for line in rest)]
    text = "; ".join(dict.fromkeys(line.strip() for line in lines if line.strip() not in ("", "End.")))
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= 1000 else f"{text[:300]} ... {text[-700:]}"
