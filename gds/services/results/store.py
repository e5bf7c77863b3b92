"""The folder of a site's kept results and uploaded tables, and the disk that they share."""

import hashlib
import shutil
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy

from gds.container.state.database import StateDatabase
from gds.container.state.tables import instances, kept_results
from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import User
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded, ServiceHasTerminated


class ResultStore:
    """A result's file goes by its service's path. Making the store removes all that a crash left behind."""

    def __init__(self, folder: Path, state: StateDatabase, factories: Collection[str]) -> None:
        self._folder = folder
        self._counting = threading.Lock()
        with state.transaction() as database:
            whole = sqlalchemy.select(instances.c.path, instances.c.owner).join(kept_results)
            rows = database.execute(whole.where(kept_results.c.starts.is_not(None)))
            self._owners = {self.file(path): owner for path, owner in rows if path.rpartition("/")[0] in factories}
        wanted = set(self._owners)
        folder.mkdir(mode=0o700, exist_ok=True)
        self._sizes = {file: file.stat().st_size for file in folder.iterdir() if file in wanted}
        self._used: Counter[User] = Counter()
        for file, size in self._sizes.items():
            self._used[self._owners[file]] += size
        for entry in set(folder.iterdir()) - wanted:
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()

    def file(self, path: str) -> Path:
        # A handle is all that a caller needs, so it stays out of listings and messages.
        return self._folder / f"{hashlib.sha256(path.encode()).hexdigest()[:32]}.arrow"

    def add(self, path: str, owner: User) -> None:
        with self._counting:
            self.file(path).touch(mode=0o600)
            self._sizes[self.file(path)], self._owners[self.file(path)] = 0, owner

    def grow(self, path: str, size: int, quotas: UserQuotas) -> None:
        file = self.file(path)
        with self._counting:
            if file not in self._sizes:
                raise ServiceHasTerminated("The kept result has ended.")
            for whose, used, bound in (
                ("The site's", self._used.total(), quotas.total("kept_megabytes")),
                ("Your", self._used[self._owners[file]], quotas.share("kept_megabytes")),
            ):
                if used + size > bound.most * MEGABYTE:
                    raise LimitExceeded(
                        f"{whose} kept results would take more than {bound.most} MB ({bound.source}).",
                        hint="Keep fewer rows or columns, or discard results that you no longer need.",
                    )
            self._sizes[file] += size
            self._used[self._owners[file]] += size

    def remove(self, path: str) -> None:
        with self._counting:
            self._used[self._owners.pop(self.file(path), None)] -= self._sizes.pop(self.file(path), 0)
        self.file(path).unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder for one query of a kept result or a federation."""
        with TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder)
