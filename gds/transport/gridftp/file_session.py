"""A visit to an FTP or GridFTP server, which keeps its connection from one call to the next."""

import ftplib
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from gds.core.cancellation import Cancellation
from gds.errors import NotFound, TransferFailed, TransferRefused
from gds.transport.base import Address
from gds.transport.file_session import CannotResume, FileStat, WritableFileSession
from gds.transport.gridftp.channels import STALL_SECONDS, ControlChannel, DataChannel
from gds.transport.gridftp.transport import ABSENT, SLOWEST_BYTES_PER_SECOND, GridFtp, delete, make_folder, reporting
from gds.transport.sockets import Sockets

# An older connection may have been dropped as idle, and what was delegated on it may have expired.
_SECONDS_OF_USE = 30
# Globus gives the code 500 to nearly every failure, so only its words tell.
_FOR_GOOD = re.compile("Permission denied|not allowed|Is a directory|not a file|Read-only file system", re.IGNORECASE)


def is_for_good(reply: str) -> bool:
    # Some servers also say 530 when they have too many callers, and 550 when their disk is full.
    is_refusal = reply.startswith(("530", "550", "553")) and not re.search("(?i)many|maxim|space|quota", reply)
    return is_refusal or bool(_FOR_GOOD.search(reply))


class FtpFileSession(WritableFileSession):
    def __init__(self, transport: GridFtp, cancellation: Cancellation) -> None:
        self.transport, self._cancellation = transport, cancellation
        self._stack = ExitStack()
        self._control: ControlChannel | None = None
        self._opened = 0.0
        self._is_globus = self._has_checksums = False
        # Whether the connection has been set up to exchange data with another server.
        self.is_third_party = False

    @contextmanager
    def doing(self, action: str, address: Address) -> Iterator[ControlChannel]:
        if time.monotonic() > self._opened + _SECONDS_OF_USE:
            self.close()
        with self.judging(action, address):
            if not self._control:
                sockets = Sockets(self._stack, self._cancellation, address.networks)
                self._control = control = self.transport.log_in(address, sockets, delegate=True)
                self._opened, self._is_globus = time.monotonic(), control.is_globus
                self._has_checksums = "CKSM" in control.features
                control.ask("TYPE I")
            self.transport.check_can_name(self._control, address)
            yield self._control

    @contextmanager
    def judging(self, action: str, address: Address) -> Iterator[None]:
        try:
            with reporting(action, address):
                yield
        except TransferFailed as error:
            if not isinstance(error.__cause__, ftplib.error_perm):
                raise
            words = str(error.__cause__).replace(address.path, "")
            if ABSENT.search(words):
                raise NotFound(error.message) from error
            if _FOR_GOOD.search(words):
                raise TransferRefused(error.message) from error
            if not self._is_globus and words.startswith("550") and action == "find":
                raise NotFound(error.message) from error
            if not self._is_globus and is_for_good(words):
                raise TransferRefused(error.message) from error
            raise

    def stamp(self, address: Address) -> FileStat:
        with self.doing("find", address) as control:
            size = int(control.ask(f"SIZE {address.path}"))
            with suppress(ftplib.error_perm, ValueError):
                text = control.ask(f"MDTM {address.path}")
                modified = datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
                return FileStat.at(size, modified.timestamp(), text[14:])
            return FileStat(size)

    def read(self, address: Address, offset: int) -> Iterator[bytes]:
        with self._streaming("read", address) as control:
            yield from self._data(control, f"RETR {address.path}", offset).read()

    def write(self, address: Address, offset: int, chunks: Iterator[bytes]) -> None:
        if not offset:
            self.make_folders(address)
        with self._streaming("write", address) as control:
            data = self._data(control, f"STOR {address.path}", offset)
            for chunk in chunks:
                data.write(chunk)
            data.finish()

    def make_folders(self, address: Address) -> None:
        with self.doing("write", address) as control:
            for folder in self.transport.folders_to(address.path):
                make_folder(control, str(folder))

    @property
    def has_checksums(self) -> bool:
        return self._has_checksums

    def checksum(self, address: Address, algorithm: str, length: int = -1) -> str | None:
        with self.doing("verify", address) as control, suppress(ftplib.error_perm):
            if self._has_checksums:
                seconds = STALL_SECONDS + int(control.ask(f"SIZE {address.path}")) / SLOWEST_BYTES_PER_SECOND
                return control.ask(f"CKSM {algorithm} 0 {length} {address.path}", seconds).lower().zfill(8)
        return None

    def rename(self, old: Address, new: Address) -> None:
        with self.doing(f"rename {old} to", new) as control:
            control.rename(old.path, new.path)

    def remove(self, address: Address) -> None:
        with self.doing("remove", address) as control:
            delete(control, address.path)

    def close(self) -> None:
        self._control, self.is_third_party, self._is_globus = None, False, False
        self._stack.close()

    def _streaming(self, action: str, address: Address) -> AbstractContextManager[ControlChannel]:
        if self.is_third_party:
            self.close()
        return self.doing(action, address)

    def _data(self, control: ControlChannel, command: str, offset: int) -> DataChannel:
        try:
            return DataChannel(control, command, encrypt=self.transport.remote.encrypt, offset=offset)
        except ftplib.Error as refusal:
            # ProFTPD says 451 unless its owner allows restarts.
            if offset and not control.is_globus and str(refusal).startswith(("451", "50", "554")):
                self.close()
                raise CannotResume from refusal
            raise
