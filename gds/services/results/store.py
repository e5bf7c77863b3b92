"""The folder of a site's kept results and uploaded tables, and the disk that they share."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy

from gds.container.state.database import StateDatabase
from gds.container.state.tables import instances
from gds.core.disk import DiskBudget, DiskLimit
from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import SlotLimit, User
from gds.core.settings import Limits
from gds.errors import LimitExceeded, ServiceHasTerminated
from gds.rows import Rows, schema_of
from gds.rows.files import RowsFile, RowsFileWriter
from gds.services.results.settings import ResultLimits
from gds.services.results.state_tables import kept_results
from gds.soap.lifetime import LifetimePolicy

# Its name in the state folder.
FOLDER = "kept"


class ResultStore:
    """The files of kept results and uploaded tables, each under a key. A result's key is its service's path.

    Making the store removes all that a crash left behind.
    """

    def __init__(self, folder: Path, state: StateDatabase) -> None:
        self._folder, self._budget = folder, DiskBudget()
        with state.transaction() as database:
            whole = sqlalchemy.select(instances.c.path, instances.c.owner).join(kept_results)
            rows = database.execute(whole.where(kept_results.c.starts.is_not(None)))
            owners = {self.file(path): owner for path, owner in rows}
        folder.mkdir(mode=0o700, exist_ok=True)
        for entry in list(folder.iterdir()):
            if entry in owners:
                self._budget.record(entry, entry.stat().st_size, owners[entry])
            elif entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()

    def file(self, key: str) -> Path:
        return self._folder / file_name(key)

    def add(self, key: str) -> None:
        self.file(key).touch(mode=0o600)

    def write(
        self,
        key: str,
        rows: Rows,
        owner: User,
        quotas: UserQuotas,
        contents: str = "kept results",
        hint: str = "Keep fewer rows or columns, or discard results that you no longer need.",
    ) -> RowsFile:
        """Durably fill a file that has been added. `contents` and `hint` are for the error at the limit."""
        file = self.file(key)

        def limit(whose: str, bound: SlotLimit) -> DiskLimit:
            message = f"{whose} {contents} would take more than {bound.most} MB ({bound.source})."
            return DiskLimit(bound.most, LimitExceeded(message, hint=hint))

        def charge(size: int) -> None:
            if not file.exists():
                raise ServiceHasTerminated("The kept result has ended.")
            total, share = quotas.total("kept_megabytes"), quotas.share("kept_megabytes")
            self._budget.charge(file, size, limit("The site's", total), owner, limit("Your", share))

        try:
            # The schema is in both the header and the footer.
            charge(2 * (schema := schema_of(rows.columns)).serialize().size)
            with RowsFileWriter(file, charge=charge, must_exist=True) as writer:
                writer.begin(schema)
                for batch in rows.batches:
                    writer.write(batch)
                return writer.finish(durable=True)
        finally:
            # A charge may have raced with the file's removal.
            if not file.exists():
                self._budget.release(file)

    def remove(self, key: str) -> None:
        self.file(key).unlink(missing_ok=True)
        self._budget.release(self.file(key))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder for one query of a kept result or a federation."""
        with TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder)


def file_name(key: str) -> str:
    """A handle is all that a caller needs, so it stays out of listings and messages."""
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.arrow"


def kept_policy(limits: Limits) -> LifetimePolicy:
    return LifetimePolicy(ResultLimits.of(limits).kept_seconds, limits.longest_kept_seconds)
