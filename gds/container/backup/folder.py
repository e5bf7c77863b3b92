"""The names that backups and restores use in a state folder, and the replacement of that folder's content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gds.container.state.database import RESTORING
from gds.core import disk
from gds.errors import BadSetting

BACKUP_LOCK, BACKUP_WORK, RESTORE_WORK = "backup.lock", "backup.part", "restore.part"
# Then comes a time.
_REPLACED = "before-restore-"


def is_reserved(name: str) -> bool:
    """Whether an entry of the state folder is no part of the state. A disk may ignore case."""
    own = ("lock", "lost+found", BACKUP_LOCK, BACKUP_WORK, RESTORE_WORK, RESTORING)
    return name.lower() in own or name.lower().startswith(_REPLACED)


def state_in(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_reserved(entry.name))


def check_is_ours(folder: Path) -> None:
    """The server could not use the files that another account made there."""
    if folder.stat().st_uid != os.geteuid():
        raise BadSetting(f"server.state_dir: {folder} belongs to another account.", hint="Run the command as that one.")


@contextmanager
def work_folder(path: Path) -> Iterator[Path]:
    """An empty folder for the block. Hold a lock, because it first removes what a crash has left there."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(0o700)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


class Replacement:
    """A work folder whose part `new` is to become the state. The old state is kept in a folder beside it."""

    def __init__(self, work: Path, stamp: str) -> None:
        self._work = work
        self.new, self.old = work / "new", work / f"{_REPLACED}{stamp}"
        self.new.mkdir(0o700)
        self.old.mkdir(0o700)

    def commit(self) -> Path | None:
        """It gives the folder that has the old state, if there was any."""
        folder = self._work.parent
        self._work.rename(folder / RESTORING)
        disk.sync(folder)
        finish_replacement(folder)
        return kept if (kept := folder / self.old.name).exists() else None


def finish_replacement(folder: Path) -> None:
    """No server starts until this is done. If it is cut short, it can be run again."""
    if not (work := folder / RESTORING).exists():
        return
    for old in work.glob(f"{_REPLACED}*"):
        for entry in state_in(folder):
            entry.replace(old / entry.name)
        disk.sync(old)
        if any(old.iterdir()):
            old.rename(folder / old.name)
        else:
            old.rmdir()
        disk.sync(work)
    for entry in work.glob("new/*"):
        entry.rename(folder / entry.name)
    disk.sync(folder)
    shutil.rmtree(work)
    disk.sync(folder)
