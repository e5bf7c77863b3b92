"""The kept results' part in a backup."""

from collections.abc import Iterator
from pathlib import Path

import sqlalchemy

from gds.container.backup.features import BackupFeature
from gds.container.state.tables import instances
from gds.services.results.state_tables import kept_results
from gds.services.results.store import FOLDER, file_name


class KeptResults(BackupFeature):
    """It saves the file of each result that is whole. One that is being made fails, as after a crash."""

    folders = (FOLDER,)

    def files(self, state: sqlalchemy.Connection, is_here: sqlalchemy.ColumnElement[bool]) -> Iterator[Path]:
        whole = sqlalchemy.select(instances.c.path).join(kept_results).where(kept_results.c.starts.is_not(None))
        return (Path(FOLDER, file_name(path)) for path in state.scalars(whole.where(is_here)).all())
