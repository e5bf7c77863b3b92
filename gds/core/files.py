"""The one interface to files, in a resource or on a remote, and safe access to the folders on this machine."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar, runtime_checkable

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE

# The names from the root down. In sorted order, a folder comes just before what it holds.
FilePath: TypeAlias = tuple[str, ...]
# A caller's path once it has been checked: a FilePath in a resource, or an Address from the outbound guard.
Location = TypeVar("Location", contravariant=True)

# Without O_NONBLOCK, opening a named pipe would wait for its writer.
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class FileInfo:
    """A file or a folder, with as much as its store says about it."""

    path: FilePath
    is_folder: bool = False
    size: int | None = None
    modified: float | None = None
    # Anything else that changes with the content, such as an ETag.
    tag: str = ""


class CannotResume(Exception):
    """The server's refusal to begin in the middle of a file."""


class FileChanged(OSError):
    """A file that another program wrote to while we read it."""

    def __init__(self) -> None:
        super().__init__("it changed while it was being read")


@runtime_checkable
class FileSystem(Protocol[Location]):
    """A store of files that can be read. What is not there raises NotFound in a resource, and FileMissing on a remote.

    One that keeps a connection takes one call at a time. Close it after a failure or an unfinished read or listing.
    """

    def stat(self, path: Location, cancellation: Cancellation, /) -> FileInfo:
        """Describe a file. Not every store can describe a folder."""

    def list(self, folder: Location, cancellation: Cancellation, /) -> Iterator[FileInfo]:
        """Stream the files and folders directly in a folder, in any order, without links."""

    def read(self, path: Location, cancellation: Cancellation, /, offset: int = 0) -> Iterator[bytes]:
        """Stream a file from the offset to its end, or raise CannotResume."""

    @property
    def has_checksums(self) -> bool:
        return False

    def checksum(self, path: Location, algorithm: str, cancellation: Cancellation, /) -> str | None:
        """In hexadecimal, if it can be had without fetching the file."""
        return None

    def close(self) -> None:
        """Drop any connection. The next call connects again."""
        return


@runtime_checkable
class WritableFileSystem(FileSystem[Location], Protocol):
    """A store whose files can be written in place. A write shows at once, so write to another name and rename."""

    def write(self, path: Location, chunks: Iterator[bytes], cancellation: Cancellation, /, offset: int = 0) -> None:
        """Return when the store has all the chunks. At offset 0, make the file and its folders."""

    def rename(self, old: Location, new: Location, cancellation: Cancellation, /) -> None:
        """Put a file in place in one step, replacing any file of that name."""

    def remove(self, path: Location, cancellation: Cancellation, /) -> None:
        """Delete a file if it exists."""

    def sync_contents(self, paths: Sequence[Location], /) -> None:
        """Have what was written to these files outlast a power cut, if the store can. A missing file is skipped."""
        return

    def sync_names(self, paths: Sequence[Location], /) -> None:
        """The same for their names, and for those of the folders above them."""
        return


@contextmanager
def open_folder(
    root: Path | str, path: Sequence[str], *, create: bool = False, barred: os.stat_result | None = None
) -> Iterator[int]:
    """A local folder's descriptor. A link on the way, or the barred folder, counts as not there.

    Each name is opened from its parent's descriptor, so no race leads outside the root.
    """
    descriptor = os.open(root, _FOLDER_FLAGS)
    try:
        for name in path:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            descriptor, parent = os.open(name, _FOLDER_FLAGS, dir_fd=descriptor), descriptor
            os.close(parent)
            if barred and os.path.samestat(os.fstat(descriptor), barred):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        yield descriptor
    finally:
        os.close(descriptor)


def read_file(descriptor: int, cancellation: Cancellation, offset: int) -> Iterator[bytes]:
    """Stream an open local file. If it is written to meanwhile, raise FileChanged before giving any new bytes."""
    if not stat.S_ISREG((before := os.fstat(descriptor)).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    os.lseek(descriptor, offset, os.SEEK_SET)
    while True:
        chunk, after = os.read(descriptor, MEGABYTE), os.fstat(descriptor)
        if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise FileChanged
        if not chunk:
            return
        cancellation.check()
        yield chunk
