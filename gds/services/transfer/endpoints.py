"""A file at one end of a copy, and the comparison of two."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Self

from gds.core.cancellation import Cancellation
from gds.core.files import CannotResume, FileSystem, WritableFileSystem
from gds.errors import FailedForGood, FileMissing, NotFound, TransferRefused
from gds.transport.base import Address
from gds.transport.file_system import checksum_of
from gds.transport.guard import Remotes

_ALGORITHMS = ("SHA256", "MD5", "ADLER32")
# Many servers give a file's time in whole seconds.
_SECONDS_TO_SETTLE = 2


@dataclass(frozen=True)
class FileVersion:
    """What tells one version of a file from another. Without `version`, nothing does. Its fields are stored."""

    size: int | None = None
    version: str = ""
    # If not, the file was so new that a further change could have left its version the same.
    is_settled: bool = field(default=True, compare=False)


@contextmanager
def as_caller_errors() -> Iterator[None]:
    """A job does not retry a CallerError, so that is what a missing file and a refusal become."""
    try:
        yield
    except FileMissing as error:
        raise NotFound(error.message) from error
    except FailedForGood as error:
        raise TransferRefused(error.message) from error


@dataclass(frozen=True)
class Endpoint:
    """A file on a remote, as the source, the part or the target of a copy."""

    remotes: Remotes
    # None for a transport that offers only whole deliveries.
    files: FileSystem[Address] | None
    address: Address
    cancellation: Cancellation
    # The same file system, if a part can be written and resumed there.
    writer: WritableFileSystem[Address] | None

    @classmethod
    def of(cls, remotes: Remotes, address: Address, cancellation: Cancellation) -> Self:
        files = remotes.file_system(address)
        return cls(remotes, files, address, cancellation, files if isinstance(files, WritableFileSystem) else None)

    def at(self, address: Address) -> Self:
        """Another file of the same remote, over the same connection."""
        return type(self)(self.remotes, self.files, address, self.cancellation, self.writer)

    def version(self) -> FileVersion:
        if not (files := self.files):
            return FileVersion()
        with as_caller_errors():
            [info] = self.remotes.following(self.address, lambda hop: [files.stat(hop, self.cancellation)])
        if info.modified is None:
            return FileVersion(info.size, info.tag)
        is_settled = time.time() - info.modified > _SECONDS_TO_SETTLE
        return FileVersion(info.size, f"{info.modified} {info.tag}".strip(), is_settled)

    def size(self) -> int | None:
        """None if it is not there."""
        try:
            return self.version().size
        except NotFound:
            return None

    def read(self, offset: int = 0) -> Generator[bytes, None, None]:
        if not (files := self.files):
            # Without a version, its copy is never resumed.
            yield from self.remotes.read(self.address, self.cancellation)
            return
        try:
            with as_caller_errors():
                yield from self.remotes.following(self.address, lambda hop: files.read(hop, self.cancellation, offset))
        except CannotResume:
            with closing(self.read()) as chunks:
                for chunk in chunks:
                    yield chunk[offset:]
                    offset = max(offset - len(chunk), 0)

    @property
    def has_checksums(self) -> bool:
        return bool(self.files and self.files.has_checksums)

    def own_checksum(self, algorithm: str) -> str | None:
        with as_caller_errors():
            return self.files.checksum(self.address, algorithm, self.cancellation) if self.files else None

    def checksum_after(self, relayed: tuple[str, str] | None, algorithm: str) -> str | None:
        """Its own checksum. A local file that has just been relayed would only be read again in the same way."""
        if relayed and relayed[0] == algorithm and self.address.scheme == "file":
            return relayed[1]
        return self.own_checksum(algorithm)

    def has(self, checksum: str) -> bool:
        """Whether its content has that ALGORITHM:HEX."""
        algorithm, _, value = checksum.partition(":")
        if algorithm == "SIZE":
            return str(self.version().size) == value
        return value == (self.own_checksum(algorithm) or checksum_of(self.read(), algorithm))

    def disconnect(self) -> None:
        if self.files:
            self.files.close()


@dataclass(frozen=True)
class Comparison:
    """The checksums of a source and of its copy."""

    algorithm: str
    of_source: str
    of_target: str
    # Where the target's value came from.
    verified_by: str


def compare(source: Endpoint, target: Endpoint, size: int, relayed: tuple[str, str] | None) -> Comparison:
    """`relayed` is an algorithm, and its value for what came from the source through us."""
    if source.has_checksums and target.has_checksums:
        for algorithm in _ALGORITHMS:
            of_source = source.checksum_after(relayed, algorithm)
            if of_source and (of_target := target.own_checksum(algorithm)):
                return Comparison(algorithm, of_source, of_target, "the target's checksum")
    algorithm, of_source = relayed or (_ALGORITHMS[0], None)
    of_source = source.checksum_after(relayed, algorithm) or of_source or checksum_of(source.read(), algorithm)
    if of_target := target.own_checksum(algorithm):
        return Comparison(algorithm, of_source, of_target, "the target's checksum")
    try:
        return Comparison(algorithm, of_source, checksum_of(target.read(), algorithm), "reading the target back")
    except TransferRefused:
        target.disconnect()
        return Comparison("SIZE", str(size), str(target.version().size), "the size, as the target cannot be read")
