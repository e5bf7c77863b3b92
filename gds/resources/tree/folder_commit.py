"""Changes many names in a folder as one, with a journal by which a crash is undone.

New contents are first moved to a hidden workspace. Each step then moves the old file in there, and the new one
to its path. Removing the journal is the commit: while it exists, the steps are taken back.
"""

import errno
import json
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from gds.core.disk import sync
from gds.core.files import FilePath, open_folder

_WORKSPACE = ".gds-commit"
_JOURNAL = "journal"
ABSENT = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True)
class CommitStep:
    """One entry of the journal: the old file at a path moves out, a new one moves in, or both."""

    number: int
    path: FilePath
    moves_out: bool
    moves_in: bool
    # For a file that comes from another path: the number of the step that moves it out, and its inode.
    source: int | None = None
    inode: int | None = None


@contextmanager
def workspace(root: Path) -> Iterator["Workspace"]:
    """The caller holds the folder's lock."""
    (root / _WORKSPACE).mkdir(0o700)
    try:
        yield Workspace(root)
    finally:
        try:
            recover(root)
        except OSError as error:
            logging.getLogger(__name__).error("Cannot tidy %s until its next write: %s", root / _WORKSPACE, error)


def recover(root: Path) -> None:
    """Undo a commit that was cut short, and remove its workspace. This too can be cut short and run again."""
    if (root / _WORKSPACE).is_dir():
        Workspace(root).undo()
        shutil.rmtree(root / _WORKSPACE)


def put_in_place(root: Path, step: CommitStep, file: Path) -> None:
    """Commit one durable file. A single rename is atomic, and needs no journal."""
    with open_folder(root, step.path[:-1]) as parent:
        if step.moves_out:
            _take_permissions(file, os.lstat(step.path[-1], dir_fd=parent))
        os.rename(file, step.path[-1], dst_dir_fd=parent)
        os.fsync(parent)


def _take_permissions(new: Path, old: os.stat_result) -> None:
    # Only root may change the owner, but any member of the group may change that.
    with suppress(OSError):
        os.chown(new, -1, old.st_gid)
        os.chown(new, old.st_uid, -1)
    new.chmod(old.st_mode & 0o2777 | 0o700 if stat.S_ISDIR(old.st_mode) else old.st_mode & 0o777)


class Workspace:
    """The hidden folder that holds a commit's journal, and its old and new files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / _WORKSPACE

    def prepare(self, number: int, file: Path | None, original: os.stat_result | None) -> None:
        """Take the new file of a step, which is already durable, or make its new folder."""
        if file:
            file.rename(self._new(number))
        else:
            self._new(number).mkdir()
        if original:
            _take_permissions(self._new(number), original)

    def switch(self, steps: list[CommitStep]) -> None:
        (draft := self._folder / "draft").write_text(json.dumps(list(map(astuple, steps))))
        sync(draft)
        draft.rename(self._folder / _JOURNAL)
        sync(self._folder)
        sync(self._root)
        try:
            for step in steps:
                self._apply(step)
            self._finish(steps)
        except OSError:
            self.undo()
            raise

    def undo(self) -> None:
        if not (journal := self._folder / _JOURNAL).exists():
            return
        steps = [CommitStep(number, tuple(path), *moves) for number, path, *moves in json.loads(journal.read_text())]
        for step in reversed(steps):
            new, old = self._incoming(step), self._old(step.number)
            if step.moves_in and not new.exists():
                with suppress(*ABSENT), open_folder(self._root, step.path[:-1]) as parent:
                    # A moved file is also missing from the workspace while it is at its first path.
                    if step.inode in (None, os.lstat(step.path[-1], dir_fd=parent).st_ino):
                        os.rename(step.path[-1], new, src_dir_fd=parent)
            if old.exists():
                with open_folder(self._root, step.path[:-1]) as parent:
                    os.rename(old, step.path[-1], dst_dir_fd=parent)
        self._finish(steps)

    def _apply(self, step: CommitStep) -> None:
        new, old = self._incoming(step), self._old(step.number)
        with open_folder(self._root, step.path[:-1]) as parent:
            if step.moves_out:
                os.rename(step.path[-1], old, src_dir_fd=parent)
                if old.is_dir() and any(old.iterdir()):
                    raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
            if step.moves_out and step.moves_in and step.source is None:
                _take_permissions(new, old.lstat())
            if step.moves_in:
                # On a file system that ignores case, an earlier step may have taken the name.
                if os.access(step.path[-1], os.F_OK, dir_fd=parent):
                    raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
                os.rename(new, step.path[-1], dst_dir_fd=parent)

    def _finish(self, steps: list[CommitStep]) -> None:
        """Make the names as they are now durable, and then final."""
        for folder in {step.path[:-1] for step in steps}:
            with suppress(*ABSENT), open_folder(self._root, folder) as descriptor:
                os.fsync(descriptor)
        (self._folder / _JOURNAL).unlink()
        sync(self._folder)

    def _incoming(self, step: CommitStep) -> Path:
        return self._new(step.number) if step.source is None else self._old(step.source)

    def _new(self, number: int) -> Path:
        return self._folder / f"{number}.new"

    def _old(self, number: int) -> Path:
        return self._folder / f"{number}.old"
