"""Changes many names in a folder as one, with a journal by which a crash is undone.

New contents are first written to a hidden workspace. Each step then moves the old file in there, and the new one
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

from gds.core.cancellation import Cancellation
from gds.core.disk import begin_sync, sync
from gds.core.files import FilePath, open_folder
from gds.resources.tree.base import TreeChange

_WORKSPACE = ".gds-commit"
_JOURNAL = "journal"


@dataclass(frozen=True)
class CommitStep:
    """One entry of the journal: the old file at a path moves out, a new one moves in, or both."""

    number: int
    path: FilePath
    moves_out: bool
    moves_in: bool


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


class Workspace:
    """The hidden folder that holds a commit's journal, and its old and new files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / _WORKSPACE
        self._unsynced: list[Path] = []

    def prepare(self, number: int, change: TreeChange, cancellation: Cancellation) -> None:
        if not change.content:
            self._new(number).mkdir()
            return
        with self._new(number).open("xb") as file:
            for chunk in change.content(0):
                cancellation.check()
                file.write(chunk)
            begin_sync(file)
        self._unsynced.append(self._new(number))

    def sync_prepared(self) -> None:
        while self._unsynced:
            sync(self._unsynced.pop())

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
            new, old = self._new(step.number), self._old(step.number)
            if step.moves_in and not new.exists():
                with suppress(FileNotFoundError), open_folder(self._root, step.path[:-1]) as parent:
                    os.rename(step.path[-1], new, src_dir_fd=parent)
            if old.exists():
                with open_folder(self._root, step.path[:-1]) as parent:
                    os.rename(old, step.path[-1], dst_dir_fd=parent)
        self._finish(steps)

    def _apply(self, step: CommitStep) -> None:
        new, old = self._new(step.number), self._old(step.number)
        with open_folder(self._root, step.path[:-1]) as parent:
            if step.moves_out:
                os.rename(step.path[-1], old, src_dir_fd=parent)
                if old.is_dir() and any(old.iterdir()):
                    raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
            if step.moves_out and step.moves_in:
                facts = old.lstat()
                with suppress(PermissionError):
                    os.chown(new, facts.st_uid, facts.st_gid)
                new.chmod(stat.S_IMODE(facts.st_mode) & 0o777)
            if step.moves_in:
                os.rename(new, step.path[-1], dst_dir_fd=parent)

    def _finish(self, steps: list[CommitStep]) -> None:
        """Make the names as they are now durable, and then final."""
        for folder in {step.path[:-1] for step in steps}:
            with suppress(FileNotFoundError), open_folder(self._root, folder) as descriptor:
                os.fsync(descriptor)
        (self._folder / _JOURNAL).unlink()
        sync(self._folder)

    def _new(self, number: int) -> Path:
        return self._folder / f"{number}.new"

    def _old(self, number: int) -> Path:
        return self._folder / f"{number}.old"
