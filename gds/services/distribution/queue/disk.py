"""The folders of one server's queues, and the disk that they share."""

import hashlib
import shutil
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import sqlalchemy

from gds.container.ogsi.container import Container
from gds.container.state.tables import jobs
from gds.core.disk import sync
from gds.core.limits.semaphore import User
from gds.core.settings import MEGABYTE
from gds.errors import QueueFull


class QueueDisk:
    """A queue's folder goes by its job's path. Making the disk removes the folders of jobs that are gone."""

    def __init__(self, root: Path, container: Container) -> None:
        self._root, self._quotas = root, container.quotas
        self._counting = threading.Lock()
        self._sizes: dict[User, Counter[Path]] = {}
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

    def grow(self, folder: Path, owner: User, size: int) -> None:
        with self._counting:
            own = self._sizes.setdefault(owner, Counter())
            for whose, used, bound in (
                ("The server's", sum(it.total() for it in self._sizes.values()), self._quotas.total),
                ("Your", own.total(), self._quotas.share),
            ):
                if used + size > (most := bound("distribution_megabytes")).most * MEGABYTE:
                    raise QueueFull(f"{whose} subscriptions would take more than {most.most} MB ({most.source}).")
            own[folder] += size

    def recount(self, folder: Path, owner: User) -> None:
        size = 0
        for file in folder.glob("*"):
            with suppress(FileNotFoundError):
                size += file.stat().st_size
        with self._counting:
            self._sizes[owner] = +Counter({**self._sizes.get(owner, {}), folder: size})
