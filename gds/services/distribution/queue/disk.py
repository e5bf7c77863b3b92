"""The folders of one server's queues, and the disk that they share."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import sqlalchemy

from gds.container.ogsi.container import Container
from gds.container.state.tables import jobs
from gds.core.disk import DiskBudget, DiskLimit, sync
from gds.core.limits.semaphore import SlotLimit, User
from gds.errors import QueueFull


class QueueDisk:
    """A queue's folder goes by its job's path. Making the disk removes the folders of jobs that are gone."""

    def __init__(self, root: Path, container: Container) -> None:
        self._root, self._quotas = root, container.quotas
        self._budget = DiskBudget()
        with container.state.transaction() as state:
            wanted = set(map(self.folder, state.scalars(sqlalchemy.select(jobs.c.path))))
        for folder in set(root.glob("*")) - wanted:
            shutil.rmtree(folder, ignore_errors=True)

    def folder(self, path: str) -> Path:
        return self._root / hashlib.sha256(path.encode()).hexdigest()[:32]

    def make(self, folder: Path) -> None:
        for part in (self._root.parent, self._root, folder):
            if not part.exists():
                part.mkdir(mode=0o700, exist_ok=True)
                sync(part.parent)

    def charge(self, folder: Path, owner: User, size: int) -> None:
        def limit(whose: str, bound: SlotLimit) -> DiskLimit:
            message = f"{whose} subscriptions would take more than {bound.most} MB ({bound.source})."
            return DiskLimit(bound.most, QueueFull(message))

        total, share = self._quotas.total("distribution_megabytes"), self._quotas.share("distribution_megabytes")
        self._budget.charge(folder, size, limit("The server's", total), owner, limit("Your", share))

    def recount(self, folder: Path, owner: User) -> None:
        size = 0
        for file in folder.glob("*"):
            with suppress(FileNotFoundError):
                size += file.stat().st_size
        self._budget.record(folder, size, owner)
