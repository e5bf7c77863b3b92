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
_JUNCTION = 0xA0000003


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

    def of_folder(self, top: Path, links: str) -> Iterator[bytes]:
        """An archive. The folder is walked at once, so that a refusal comes before anything is sent."""
        if links not in ("refuse", "follow", "skip"):
            raise ValueError(f"links is 'refuse', 'follow' or 'skip', and not {links!r}.")
        found = list(self._walk(top, "", links, (top.stat(),)))
        sizes = [status.st_size for _, status in found if stat.S_ISREG(status.st_mode)]
        self.files, self._total = len(sizes), sum(sizes)
        return tar.pack(
            tar.Member(name, status.st_size, status.st_mtime, self._read(top / name, status))
            if stat.S_ISREG(status.st_mode)
            else tar.Member(name, None, status.st_mtime)
            for name, status in found
        )

    def _walk(
        self, folder: Path, prefix: str, links: str, above: tuple[os.stat_result, ...]
    ) -> Iterator[tuple[str, os.stat_result]]:
        for path in sorted(folder.iterdir()):
            if path.name.startswith("."):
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
                yield from self._walk(path, f"{prefix}{path.name}/", links, (*above, status))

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
