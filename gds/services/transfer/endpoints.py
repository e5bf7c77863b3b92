"""A file at one end of a copy, and the comparison of two."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

from gds.core.cancellation import Cancellation
from gds.errors import NotFound, TransferRefused
from gds.transport.base import Address
from gds.transport.file_session import CannotResume, FileSession, FileStat, HasFileSessions, checksum_of
from gds.transport.guard import Remotes

_ALGORITHMS = ("SHA256", "MD5", "ADLER32")


@dataclass
class _WholeFiles(FileSession):
    """For a transport that offers no visit."""

    remotes: Remotes
    cancellation: Cancellation

    def stamp(self, address: Address) -> FileStat:
        return FileStat()

    def read(self, address: Address, offset: int) -> Iterator[bytes]:
        return self.remotes.read(address, self.cancellation)


def visit_to(remotes: Remotes, address: Address, cancellation: Cancellation) -> FileSession:
    transport = remotes.transport(address)
    return (
        transport.visit(cancellation) if isinstance(transport, HasFileSessions) else _WholeFiles(remotes, cancellation)
    )


@dataclass(frozen=True)
class Endpoint:
    remotes: Remotes
    visit: FileSession
    address: Address

    def stamp(self) -> FileStat:
        [stamp] = self.remotes.following(self.address, lambda it: [self.visit.stamp(it)])
        return stamp

    def size(self) -> int | None:
        """None if it is not there."""
        try:
            return self.stamp().size
        except NotFound:
            return None

    def read(self, offset: int = 0) -> Generator[bytes, None, None]:
        try:
            yield from self.remotes.following(self.address, lambda it: self.visit.read(it, offset))
        except CannotResume:
            with closing(self.read()) as chunks:
                for chunk in chunks:
                    yield chunk[offset:]
                    offset = max(offset - len(chunk), 0)

    def own_checksum(self, algorithm: str) -> str | None:
        return self.visit.checksum(self.address, algorithm)

    def has(self, checksum: str) -> bool:
        """Whether its content has that ALGORITHM:HEX."""
        algorithm, _, value = checksum.partition(":")
        if algorithm == "SIZE":
            return str(self.stamp().size) == value
        return value == (self.own_checksum(algorithm) or checksum_of(self.read(), algorithm))


@dataclass(frozen=True)
class Comparison:
    algorithm: str
    of_source: str
    of_target: str
    # Where the target's value came from.
    means: str


def compare(source: Endpoint, target: Endpoint, size: int, passed: tuple[str, str] | None) -> Comparison:
    """`passed` is an algorithm, and its value for what came from the source through us."""
    if source.visit.has_checksums and target.visit.has_checksums:
        for algorithm in _ALGORITHMS:
            if (of_source := source.own_checksum(algorithm)) and (of_target := target.own_checksum(algorithm)):
                return Comparison(algorithm, of_source, of_target, "the target's checksum")
    algorithm, of_source = passed or (_ALGORITHMS[0], None)
    of_source = source.own_checksum(algorithm) or of_source or checksum_of(source.read(), algorithm)
    if of_target := target.own_checksum(algorithm):
        return Comparison(algorithm, of_source, of_target, "the target's checksum")
    try:
        return Comparison(algorithm, of_source, checksum_of(target.read(), algorithm), "reading the target back")
    except TransferRefused:
        target.visit.close()
        return Comparison("SIZE", str(size), str(target.stamp().size), "the size, as the target cannot be read")
