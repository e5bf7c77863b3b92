"""What the transports share in offering a `gds.core.files.FileSystem`."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Generic, Protocol, TypeVar, runtime_checkable

from isal import isal_zlib

from gds.core.cancellation import Cancellation
from gds.core.files import FilePath, FileSystem
from gds.errors import FailedForGood, FileMissing, TransferFailed
from gds.transport.base import Address

# An older connection may have been dropped as idle, and what was delegated on it may have expired.
_REUSE_SECONDS = 30

Connection = TypeVar("Connection")


@runtime_checkable
class OpensFileSystems(Protocol):
    """A transport whose file systems keep a connection. One that has none to keep is itself a FileSystem."""

    def file_system(self) -> FileSystem[Address]:
        """A new one, which connects when it is first used."""


class ReusedConnection(Generic[Connection]):
    """A connection that is kept from one call to the next."""

    def __init__(self) -> None:
        self.current: Connection | None = None
        self._stack = ExitStack()
        self._cancellation: Cancellation | None = None
        self._expiry = 0.0

    def get(self, cancellation: Cancellation | None, connect: Callable[[ExitStack], Connection]) -> Connection:
        """If only the signal that a connection was made with can interrupt it, give that signal."""
        if self.current is None or cancellation is not self._cancellation or time.monotonic() > self._expiry:
            self.close()
            self.current = connect(self._stack)
            self._cancellation, self._expiry = cancellation, time.monotonic() + _REUSE_SECONDS
        return self.current

    def close(self) -> None:
        self.current = None
        self._stack.close()


def path_of(address: Address) -> FilePath:
    """The names from the server's root down."""
    return tuple(filter(None, address.path.split("/")))


def failure_class(error: Exception) -> type[TransferFailed]:
    if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
        return FailedForGood
    return FileMissing if isinstance(error, FileNotFoundError) else TransferFailed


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
