"""Reads a local file or folder for an upload. The chunks end without an error only if nothing has changed."""

import os
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from gds.client.file_download import Progress
from gds.errors import BadInput
from gds.soap import tar

# The HTTP library copies each chunk. A larger one would be allocated anew each time, and faulted in page by page.
_CHUNK_BYTES = 1 << 18
# A folder goes in requests of about this size, since each request has a time limit.
_ARCHIVE_BYTES = 256 << 20
_JUNCTION = 0xA0000003
# What macOS's Finder leaves in any folder that it shows.
_FINDER_FILE = ".DS_Store"


class Upload:
    """The source of one upload, and its counts."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._total: int | None = None
        self.files, self.done = 1, 0
        self.skipped: list[Path] = []

    def of_stream(self, file: IO[bytes]) -> Iterator[bytes]:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
            self.done += len(chunk)
            if self._progress:
                self._progress(self.done, self._total)

    def of_file(self, path: Path) -> tuple[Iterator[bytes], datetime | None]:
        """The chunks, and the file's time unless it is a pipe or a device."""
        if not stat.S_ISREG((status := path.stat()).st_mode):
            return self._read(path, None), None
        self._total = status.st_size
        return self._read(path, status), datetime.fromtimestamp(status.st_mtime, UTC)

    def of_folder(self, top: Path, links: str, skip_hidden: bool) -> list[Iterator[bytes]]:
        """One or more archives. The folder is walked at once, so that a refusal comes before anything is sent."""
        if links not in ("refuse", "follow", "skip"):
            raise ValueError(f"links is 'refuse', 'follow' or 'skip', and not {links!r}.")
        archives: list[list[tuple[str, os.stat_result]]] = [[]]
        self.files = self._total = start = 0
        for name, status in self._walk(top, "", links, skip_hidden, (top.stat(),)):
            if stat.S_ISREG(status.st_mode):
                if start < self._total and self._total - start + status.st_size > _ARCHIVE_BYTES:
                    archives.append([])
                    start = self._total
                self.files += 1
                self._total += status.st_size
            archives[-1].append((name, status))
        return [tar.pack(self._member(top, *each) for each in found) for found in archives]

    def _member(self, top: Path, name: str, status: os.stat_result) -> tar.Member:
        if stat.S_ISDIR(status.st_mode):
            return tar.Member(name, None, status.st_mtime)
        return tar.Member(name, status.st_size, status.st_mtime, self._read(top / name, status))

    def _walk(
        self, folder: Path, prefix: str, links: str, skip_hidden: bool, above: tuple[os.stat_result, ...]
    ) -> Iterator[tuple[str, os.stat_result]]:
        for path in sorted(folder.iterdir()):
            if path.name.startswith("."):
                if not (skip_hidden or path.name == _FINDER_FILE):
                    raise BadInput(
                        f"{path} has a name that starts with a dot, which a site cannot hold.",
                        hint="Give --skip-hidden to leave such names out, or upload the folder as one zip or tar file.",
                    )
                self.skipped.append(path)
                continue
            if _is_link(status := path.lstat()):
                if links == "refuse":
                    raise BadInput(
                        f"{path} is a symbolic link, which a site cannot hold.",
                        hint="Give --links follow to upload what links lead to, or --links skip to leave them out.",
                    )
                status = path.stat() if links == "follow" else status
            if _is_link(status) or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                self.skipped.append(path)
                continue
            if any("\ud800" <= character <= "\udfff" for character in path.name):
                raise BadInput(f"The name of {str(path)!a} is not UTF-8.", hint="Rename it.")
            yield prefix + path.name, status
            if stat.S_ISDIR(status.st_mode):
                if links == "follow" and any(os.path.samestat(status, parent) for parent in above):
                    raise BadInput(f"{path} leads to a folder that holds it, so the upload would never end.")
                yield from self._walk(path, f"{prefix}{path.name}/", links, skip_hidden, (*above, status))

    def _read(self, path: Path, before: os.stat_result | None) -> Iterator[bytes]:
        try:
            with path.open("rb", buffering=0) as file:
                yield from self.of_stream(file)
                after = os.fstat(file.fileno())
        except OSError as error:
            # The HTTP library would report it as a broken connection.
            raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
        if before and (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise BadInput(f"{path} changed while it was being read, so nothing was uploaded.", hint="Try again.")


def _is_link(status: os.stat_result) -> bool:
    """Also a junction on Windows."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION
