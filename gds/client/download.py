"""Downloads that outlast a broken connection and, to a file, the end of the process."""

import errno
import hashlib
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BufferedRandom
from pathlib import Path
from urllib.parse import quote

import requests

from gds.client.http import chunks_of
from gds.client.link import HttpLink, raising_unreachable
from gds.errors import (
    CallerError,
    GdsError,
    IncompleteResult,
    ServerRestarted,
    ServerUnavailable,
    ServiceUnreachable,
    StateUnavailable,
)
from gds.soap import addresses
from gds.soap.downloads import END_BYTES, END_MARK, Download
from gds.soap.reply import EndMarked

# What a break can lose, and so the least that a connection must carry to be of use.
_CHUNK_BYTES = 1 << 16
_SILENT_SECONDS = 60
# The service encodes again all that we already have, and is silent meanwhile. It is never this slow.
_SKIPPED_BYTES_A_SECOND = 2 << 20
_TRANSIENT = (ServiceUnreachable, ServerRestarted, ServerUnavailable, StateUnavailable)


class Backoff:
    """The pauses between attempts to reach a site. It gives up when `seconds` of them have brought nothing."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.note_progress()

    def note_progress(self) -> None:
        self._failing_since: float | None = None

    def pause_after(self, error: GdsError) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        spent = time.monotonic() - self._failing_since
        if spent >= self._seconds or not isinstance(error, _TRANSIENT):
            raise error
        time.sleep(min(0.02 + spent / 2, 5))


@dataclass(frozen=True)
class DownloadSource:
    """A file at a service, which can be downloaded from any byte on and checked against its digest."""

    http: requests.Session
    handle: str
    download: Download
    lossless: bool
    retry_seconds: float
    # Called with the count of bytes that we have.
    on_bytes: Callable[[int], None]

    def chunks(self) -> Iterator[bytes]:
        """They end without an error only if they are the whole file."""
        if not (yield from self._remaining(0, hashlib.sha256())):
            raise self._damaged()

    @contextmanager
    def draft(self, final: Path) -> Iterator[Path]:
        """The whole file, under a hidden name beside `final`. What a failure leaves is taken up by the next call."""
        prefix = f".gds-{short_digest(final.name)}-"
        path = final.with_name(f"{prefix}{short_digest(f'{self.handle} {self.download.name} {self.lossless}')}.part")
        with open_locked(path, final) as file:
            try:
                # What was there may have been damaged, or come from another version of the service.
                for _ in range(2):
                    if self._complete(file):
                        break
                    file.truncate(0)
                else:
                    raise self._damaged()
            except BaseException as error:
                if isinstance(error, CallerError) or not os.fstat(file.fileno()).st_size:
                    _allow_moving(file)
                    path.unlink()
                raise
            os.fsync(file.fileno())
            _allow_moving(file)
            yield path
            path.unlink(missing_ok=True)
        for stale in final.parent.glob(f"{prefix}*.part"):
            with suppress(OSError), open_locked(stale, final) as file:
                _allow_moving(file)
                stale.unlink()

    def save(self, final: Path) -> None:
        if final.exists() and not final.is_file():
            # A pipe or a device cannot be replaced.
            with final.open("wb") as stream:
                stream.writelines(self.chunks())
            return
        with self.draft(final := final.resolve()) as draft:
            draft.replace(final)

    def _complete(self, file: BufferedRandom) -> bool:
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        rest = self._remaining(file.tell(), digest)
        while True:
            try:
                file.write(next(rest))
            except StopIteration as end:
                return bool(end.value)
            file.flush()

    def _remaining(self, size: int, digest: "hashlib._Hash") -> Generator[bytes, None, bool]:
        """The bytes after the first `size`. It returns whether, with those, they are the service's file."""
        retries = Backoff(self.retry_seconds)
        while True:
            self.on_bytes(size)
            try:
                for data in (body := EndMarked(self._attempt(size), END_BYTES)):
                    size += len(data)
                    digest.update(data)
                    yield data
                    self.on_bytes(size)
                    retries.note_progress()
                if len(body.end) == END_BYTES and body.end.startswith(END_MARK):
                    return body.end == END_MARK + digest.digest()
                raise ServiceUnreachable(f"The connection to {self.handle} broke after {size} bytes.")
            except GdsError as error:
                retries.pause_after(error)

    def _attempt(self, size: int) -> Iterator[bytes]:
        url = self.handle + addresses.STREAMS + quote(replace(self.download, from_byte=size).name, safe="/=&")
        url += "?lossless=true" if self.lossless else ""
        seconds = _SILENT_SECONDS + size / _SKIPPED_BYTES_A_SECOND
        with raising_unreachable(self.handle), HttpLink(self.http).open("GET", url, seconds=seconds) as response:
            yield from chunks_of(response, _CHUNK_BYTES)

    def _damaged(self) -> GdsError:
        return IncompleteResult(f"The bytes from {self.handle} do not match its checksum.", hint="Fetch it again.")


@contextmanager
def open_locked(
    path: Path, final: Path, if_busy: str = "Another download is writing this file"
) -> Iterator[BufferedRandom]:
    # It is slow to load, and most commands download nothing.
    from filelock import lock_descriptor

    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(path, flags, 0o666)
    except OSError as error:
        error.filename = str(final)
        raise
    with os.fdopen(descriptor, "a+b") as file:
        busy = OSError(errno.EBUSY, if_busy, str(final))
        if not lock_descriptor(descriptor, blocking=False):
            raise busy
        # The other may have finished, and renamed the file, since we opened it.
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(descriptor))):
            raise busy
        if final.exists():
            # Nobody may read the draft who could not read the file, and we must be able to open it again.
            path.chmod(final.stat().st_mode & 0o777 | 0o600)
        yield file


def _allow_moving(file: BufferedRandom) -> None:
    """Windows neither renames nor removes an open file. That also protects it from us once another has opened it."""
    if sys.platform == "win32":
        file.close()


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
