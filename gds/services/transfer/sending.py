"""Brings the bytes that a file's restart marker lacks into its part: directly, or relayed through us."""

import hashlib
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from isal import isal_zlib

from gds.container.jobs.context import AuditedTransfer
from gds.core.settings import MEGABYTE
from gds.services.transfer.endpoints import Endpoint
from gds.services.transfer.file_status import FileEntry, FileStatusStore
from gds.transport.base import Address
from gds.transport.file_session import WritableFileSession
from gds.transport.gridftp.file_session import FtpFileSession
from gds.transport.gridftp.third_party import NotDirect, ThirdParty
from gds.transport.restart_marker import RestartMarker

_SECONDS_BETWEEN_MARKERS = 10


class FileSender:
    """A file goes in stretches. The target confirms each, and that is stored before the next begins."""

    def __init__(
        self, ledger: FileStatusStore, names: tuple[str, str], source: Endpoint, movement: AuditedTransfer
    ) -> None:
        self._ledger, self._names, self._source, self._movement = ledger, names, source, movement
        self._stretch = ledger.attempt.context.container.limits.marker_megabytes * MEGABYTE
        # Of what has been relayed.
        self.offset = 0
        self._adler: int | None = 1
        self.sha256 = hashlib.sha256()

    @property
    def entry(self) -> FileEntry:
        return self._ledger.entry(*self._names)

    def change(self, **changes: Any) -> None:
        self._ledger.change(*self._names, **changes)

    def fill(self, writer: WritableFileSession, part: Address, streams: int) -> tuple[str, str] | None:
        """The algorithm and value of a checksum of the source, if it has passed through us."""
        reader, size, route = self._source.visit, self.entry.size, "relayed"
        if size and isinstance(reader, FtpFileSession) and isinstance(writer, FtpFileSession):
            try:
                writer.make_folders(part)
                self._send_directly(ThirdParty(reader, self._source.address, writer, part, streams), size)
                return None
            except NotDirect as reason:
                route += f", because {reason}" if str(reason) else ""
        if size and size == self.entry.marker.unbroken:
            return self._adler_so_far()
        is_resumed = self.entry.marker.unbroken > 0
        self.change(route=route, marker=RestartMarker().plus([(0, self.entry.marker.unbroken)]))
        self._relay(writer, part)
        return self._adler_so_far() if is_resumed else ("SHA256", self.sha256.hexdigest())

    def passing(self) -> Generator[bytes, None, None]:
        """The source's content from the marker on."""
        self.offset, self._adler = self.entry.marker.unbroken, self.entry.adler
        with closing(self._source.read(self.offset)) as chunks:
            for chunk in filter(None, chunks):
                self.offset += len(chunk)
                self.sha256.update(chunk)
                self._adler = None if self._adler is None else isal_zlib.adler32(chunk, self._adler)
                self._count(self.offset, len(chunk))
                yield chunk

    def _relay(self, writer: WritableFileSession, part: Address) -> None:
        with closing(self.passing()) as chunks:
            # Even an empty file has one stretch.
            first: bytes | None = next(chunks, b"")
            while first is not None:
                writer.write(part, self.entry.marker.unbroken, chain([first], self._rest_of_stretch(chunks)))
                self.change(marker=RestartMarker().plus([(0, self.offset)]), adler=self._adler)
                first = next(chunks, None)

    def _rest_of_stretch(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        entry, deadline = self.entry, time.monotonic() + _SECONDS_BETWEEN_MARKERS
        end = entry.marker.unbroken + self._stretch
        while not entry.can_resume or (self.offset < end and time.monotonic() < deadline):
            if (chunk := next(chunks, None)) is None:
                return
            yield chunk

    def _send_directly(self, servers: ThirdParty, size: int) -> None:
        def arrived(more: RestartMarker) -> bool:
            old = self.entry.marker
            if (new := old.plus((start, min(end, size)) for start, end in more.spans)) != old:
                self.change(marker=new, adler=None)
                self._count(new.size, new.size - old.size)
            return new != old

        is_resumed = bool(self.entry.marker.spans)
        self.change(route="direct")
        while (marker := self.entry.marker).unbroken < size:
            end = min(marker.unbroken + self._stretch, size)
            servers.send(marker.plus([(end, size)]), arrived)
            if self.entry.marker == marker:
                # A server that sends no marker is taken at its word.
                arrived(RestartMarker(((0, end),)))
        if is_resumed:
            self._count(size, servers.mend_head(size))

    def _adler_so_far(self) -> tuple[str, str] | None:
        """Unlike SHA-256, it can be carried on from a stored value."""
        adler = self.entry.adler
        return None if adler is None or self._source.visit.has_checksums else ("ADLER32", f"{adler:08x}")

    def _count(self, done: int, moved: int) -> None:
        self._movement.size += moved
        self._ledger.reach(self._names[1], done, moved)
