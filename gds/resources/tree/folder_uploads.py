"""The files that a transaction writes to a folder. They wait inside it, so that the commit only renames them."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gds.core.disk import sync, write_chunks
from gds.core.files import open_folder
from gds.core.settings import MEGABYTE, Limits
from gds.errors import DiskFull
from gds.resources.tree.base import Content

_PREFIX = ".gds-upload-"
_BYTES_BETWEEN_CHECKS = 4 * MEGABYTE


@dataclass(frozen=True)
class Upload:
    """The `Content` of a file that waits in the folder."""

    path: Path

    def __call__(self, offset: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(offset)
            yield from iter(partial(file.read, MEGABYTE), b"")


class Uploads:
    """One transaction's `Contents`, in a hidden directory that stays locked for as long as the transaction lives."""

    def __init__(self, root: Path, limits: Limits) -> None:
        self._check_room = partial(check_room, root, limits)
        self._folder = root / f"{_PREFIX}{secrets.token_hex(8)}"
        self._held = ExitStack()
        self._count = 0

    def keep(self, chunks: Iterable[bytes], modified: float | None = None) -> tuple[Content, int]:
        self._check_room()
        if not self._count:
            self._folder.mkdir(0o700)
            try_lock(self._held.enter_context(open_folder(self._folder, ())))
            self._held.callback(shutil.rmtree, self._folder, ignore_errors=True)
        path = self._folder / str(self._count)
        self._count += 1
        with path.open("xb") as file:
            size = write_chunks(file, self._while_there_is_room(chunks))
        if modified is not None:
            os.utime(path, ns=(round(modified * 1e6) * 1000,) * 2)
        return Upload(path), size

    def sync(self) -> None:
        for number in range(self._count):
            sync(self._folder / str(number))

    def close(self) -> None:
        self._held.close()

    def _while_there_is_room(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        unchecked = 0
        for chunk in chunks:
            yield chunk
            if (unchecked := unchecked + len(chunk)) >= _BYTES_BETWEEN_CHECKS:
                self._check_room()
                unchecked = 0


def check_room(root: Path, limits: Limits) -> None:
    """The disk may also hold the site's state, or the owner's other work."""
    disk, least = os.statvfs(root), limits.free_disk_megabytes * MEGABYTE
    if "free_disk_megabytes" not in limits.model_fields_set:
        least = min(least, disk.f_blocks * disk.f_frsize // 10)
    if disk.f_bavail * disk.f_frsize < least:
        raise DiskFull(
            f"The folder's disk would have less than {least // MEGABYTE} MB free (limits.free_disk_megabytes).",
            hint=DiskFull.advice,
        )
    if disk.f_favail < disk.f_files // 100:
        raise DiskFull("The folder's disk has used 99% of its inodes.", hint=DiskFull.advice)


def remove_abandoned(root: Path) -> None:
    """Remove the uploads of servers that have died."""
    for folder in root.glob(f"{_PREFIX}*"):
        with suppress(OSError), open_folder(folder, ()) as held:
            if try_lock(held):
                shutil.rmtree(folder)


def try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
