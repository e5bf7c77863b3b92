"""Files on this machine, under a `file:` remote."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE, Remote
from gds.errors import AddressRefused, BadSetting, TransferFailed
from gds.transport.base import Address, cause_of, check_settings
from gds.transport.file_session import FileSession, FileStat, WritableFileSession, checksum_of, judging_os_errors
from gds.transport.renaming import Renaming

_LONGEST_NAME = 255


class LocalFiles(Renaming):
    """The guard has resolved every link in an address. One that appears later is not followed."""

    default_port = 0

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        check_settings(remote)
        if not Path(self._root).is_dir():
            raise BadSetting(f"{self._root} is not a folder")

    def check(self, address: Address) -> str:
        path = super().check(address)
        if any(len(name.encode()) > _LONGEST_NAME for name in path.split("/")):
            raise AddressRefused(f"{address} has a name of more than {_LONGEST_NAME} bytes.")
        with suppress(OSError):
            if not stat.S_ISREG(os.lstat(path).st_mode):
                raise AddressRefused(f"{address} is not a regular file.")
        return path

    def read(self, address: Address, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        with _reporting("read", address), self.folder_of(address) as (folder, name), ExitStack() as stack:
            # Opening a named pipe would otherwise wait for its writer.
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, file)
            if not stat.S_ISREG((before := os.fstat(file)).st_mode):
                raise OSError("it is not a regular file")
            os.lseek(file, offset, os.SEEK_SET)
            while chunk := os.read(file, MEGABYTE):
                cancellation.check()
                yield chunk
            after = os.fstat(file)
            if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise OSError("it changed while it was being read")

    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        self.write(address, 0, chunks)

    def write(self, address: Address, offset: int, chunks: Iterator[bytes]) -> None:
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (0 if offset else os.O_CREAT | os.O_EXCL)
        with (
            _reporting("write", address),
            self.folder_of(address, make=True) as (folder, name),
            os.fdopen(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file,
        ):
            file.seek(offset)
            file.writelines(chunks)
            file.flush()
            os.fsync(file)

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        with _reporting("write", new), self.folder_of(old) as (source, part), self.folder_of(new) as (target, name):
            # A file that was private stays so.
            with suppress(FileNotFoundError):
                if stat.S_ISREG(mode := os.lstat(name, dir_fd=target).st_mode):
                    file = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=source)
                    with os.fdopen(file, "rb"):
                        os.fchmod(file, mode & 0o777)
            os.replace(part, name, src_dir_fd=source, dst_dir_fd=target)
            os.fsync(target)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        absent = suppress(FileNotFoundError, NotADirectoryError)
        with _reporting("remove", address), absent, self.folder_of(address) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def visit(self, cancellation: Cancellation) -> FileSession:
        return _Visit(self, cancellation)

    @contextmanager
    def folder_of(self, address: Address, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds a file, and the file's name."""
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for below in self.folders_to(address.path):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(below.name, dir_fd=folder)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                above, folder = folder, os.open(below.name, flags, dir_fd=folder)
                os.close(above)
            yield folder, PurePosixPath(address.path).name
        finally:
            os.close(folder)


@dataclass
class _Visit(WritableFileSession):
    files: LocalFiles
    cancellation: Cancellation

    def stamp(self, address: Address) -> FileStat:
        with judging_os_errors(), _reporting("find", address), self.files.folder_of(address) as (folder, name):
            found = os.lstat(name, dir_fd=folder)
        return FileStat.at(found.st_size, found.st_mtime, f"{found.st_ino} {found.st_ctime_ns}")

    def read(self, address: Address, offset: int) -> Iterator[bytes]:
        with judging_os_errors():
            yield from self.files.read(address, self.cancellation, offset)

    @property
    def has_checksums(self) -> bool:
        return True

    def checksum(self, address: Address, algorithm: str) -> str:
        return checksum_of(self.read(address, 0), algorithm)

    def write(self, address: Address, offset: int, chunks: Iterator[bytes]) -> None:
        with judging_os_errors():
            self.files.write(address, offset, chunks)

    def rename(self, old: Address, new: Address) -> None:
        with judging_os_errors():
            self.files.rename(old, new, self.cancellation)

    def remove(self, address: Address) -> None:
        with judging_os_errors():
            self.files.remove(address, self.cancellation)


@contextmanager
def _reporting(action: str, address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransferFailed(f"Could not {action} {address}: {cause_of(error)}.") from error
