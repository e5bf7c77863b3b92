"""Changes many names in a folder as one, with a journal by which a crash is undone.

New contents are first written to a hidden workspace. Each step then moves the old file in there, and the new one
to its place. Removing the journal is the commit: while it exists, the steps are taken back.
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
from gds.core.disk import sync
from gds.resources.tree.base import Place, TreeChange

_WORKSPACE = ".gds-commit"
_JOURNAL = "journal"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class CommitStep:
    number: int
    place: Place
    moves_out: bool
    moves_in: bool


@contextmanager
def opened_folder(root: Path, place: Place, barred: os.stat_result | None = None) -> Iterator[int]:
    """A folder's descriptor. A link on the way, or the barred folder, counts as not there."""
    descriptor = os.open(root, _FOLDER)
    try:
        for name in place:
            descriptor, parent = os.open(name, _FOLDER, dir_fd=descriptor), descriptor
            os.close(parent)
            if barred and os.path.samestat(os.fstat(descriptor), barred):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        yield descriptor
    finally:
        os.close(descriptor)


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
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / _WORKSPACE

    def prepare(self, number: int, change: TreeChange, cancellation: Cancellation) -> None:
        if not change.content:
            self._new(number).mkdir()
            return
        with self._new(number).open("xb") as file:
            for chunk in change.content():
                cancellation.check()
                file.write(chunk)
        sync(self._new(number))

    def switch(self, steps: list[CommitStep]) -> None:
        (draft := self._folder / "draft").write_text(json.dumps(list(map(astuple, steps))))
        sync(draft)
        draft.rename(self._folder / _JOURNAL)
        sync(self._folder)
        sync(self._root)
        try:
            for step in steps:
                self._take(step)
            self._settle(steps)
        except OSError:
            self.undo()
            raise

    def undo(self) -> None:
        if not (journal := self._folder / _JOURNAL).exists():
            return
        steps = [CommitStep(number, tuple(place), *moves) for number, place, *moves in json.loads(journal.read_text())]
        for step in reversed(steps):
            new, old = self._new(step.number), self._old(step.number)
            if step.moves_in and not new.exists():
                with suppress(FileNotFoundError), opened_folder(self._root, step.place[:-1]) as parent:
                    os.rename(step.place[-1], new, src_dir_fd=parent)
            if old.exists():
                with opened_folder(self._root, step.place[:-1]) as parent:
                    os.rename(old, step.place[-1], dst_dir_fd=parent)
        self._settle(steps)

    def _take(self, step: CommitStep) -> None:
        new, old = self._new(step.number), self._old(step.number)
        with opened_folder(self._root, step.place[:-1]) as parent:
            if step.moves_out:
                os.rename(step.place[-1], old, src_dir_fd=parent)
                if old.is_dir() and any(old.iterdir()):
                    raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
            if step.moves_out and step.moves_in:
                facts = old.lstat()
                with suppress(PermissionError):
                    os.chown(new, facts.st_uid, facts.st_gid)
                new.chmod(stat.S_IMODE(facts.st_mode) & 0o777)
            if step.moves_in:
                os.rename(new, step.place[-1], dst_dir_fd=parent)

    def _settle(self, steps: list[CommitStep]) -> None:
        """Make the names as they are now durable, and then final."""
        for folder in {step.place[:-1] for step in steps}:
            with suppress(FileNotFoundError), opened_folder(self._root, folder) as descriptor:
                os.fsync(descriptor)
        (self._folder / _JOURNAL).unlink()
        sync(self._folder)

    def _new(self, number: int) -> Path:
        return self._folder / f"{number}.new"

    def _old(self, number: int) -> Path:
        return self._folder / f"{number}.old"
