"""What a transport offers beyond whole files, so that a copy can be resumed and checked."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from isal import isal_zlib

from gds.core.cancellation import Cancellation
from gds.errors import NotFound, TransferFailed, TransferRefused
from gds.transport.base import Address

# Many servers give a file's time in whole seconds.
_SECONDS_TO_SETTLE = 2


@dataclass(frozen=True)
class FileStat:
    """What tells one version of a file from another. Without `version`, nothing does."""

    size: int | None = None
    version: str = ""
    # If not, the file was so new that a further change could have left its version the same.
    is_settled: bool = field(default=True, compare=False)

    @classmethod
    def at(cls, size: int | None, modified: float, tag: str = "") -> "FileStat":
        return cls(size, f"{modified} {tag}".strip(), time.time() - modified > _SECONDS_TO_SETTLE)


class CannotResume(Exception):
    """The server will not begin in the middle of a file."""


class FileSession(Protocol):
    """A run of calls to one remote, on one thread. Close it after any failure.

    An absent file raises NotFound, a refusal that will not pass TransferRefused, and all else TransferFailed.
    """

    def stamp(self, address: Address) -> FileStat: ...

    def read(self, address: Address, offset: int) -> Iterator[bytes]:
        """From there to the end."""

    @property
    def has_checksums(self) -> bool:
        return False

    def checksum(self, address: Address, algorithm: str) -> str | None:
        """In hexadecimal, if it can be had without fetching the file."""
        return None

    def close(self) -> None:
        """The next call connects again."""
        return


@runtime_checkable
class WritableFileSession(FileSession, Protocol):
    def write(self, address: Address, offset: int, chunks: Iterator[bytes]) -> None:
        """It returns when the server has them all. At offset 0 it makes the file and its folders."""

    def rename(self, old: Address, new: Address) -> None: ...

    def remove(self, address: Address) -> None:
        """Delete a file if it exists."""


@runtime_checkable
class HasFileSessions(Protocol):
    def visit(self, cancellation: Cancellation) -> FileSession:
        """It connects only when it is used."""


def checksum_of(chunks: Iterable[bytes], algorithm: str) -> str:
    if algorithm == "ADLER32":
        running = 1
        for chunk in chunks:
            running = isal_zlib.adler32(chunk, running)
        return f"{running:08x}"
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def judging_os_errors() -> Iterator[None]:
    try:
        yield
    except TransferFailed as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise NotFound(error.message) from error
        if isinstance(error.__cause__, PermissionError | IsADirectoryError | NotADirectoryError):
            raise TransferRefused(error.message) from error
        raise
