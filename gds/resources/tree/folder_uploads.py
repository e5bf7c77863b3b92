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
from gds.core.settings import MEGABYTE
from gds.resources.tree.base import Content

_PREFIX = ".gds-upload-"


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

    def __init__(self, root: Path) -> None:
        self._folder = root / f"{_PREFIX}{secrets.token_hex(8)}"
        self._held = ExitStack()
        self._count = 0

    def keep(self, chunks: Iterable[bytes], modified: float | None = None) -> tuple[Content, int]:
        if not self._count:
            self._folder.mkdir(0o700)
            try_lock(self._held.enter_context(open_folder(self._folder, ())))
            self._held.callback(shutil.rmtree, self._folder, ignore_errors=True)
        path = self._folder / str(self._count)
        self._count += 1
        with path.open("xb") as file:
            size = write_chunks(file, chunks)
        if modified is not None:
            os.utime(path, ns=(round(modified * 1e6) * 1000,) * 2)
        return Upload(path), size

    def sync(self) -> None:
        for number in range(self._count):
            sync(self._folder / str(number))

    def close(self) -> None:
        self._held.close()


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
