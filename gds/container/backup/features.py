"""What a feature of the site adds to a backup, and how it mends its state after a restore."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import sqlalchemy

from gds import markup
from gds.container.jobs.state import JobState, JobStatus
from gds.container.state.keys import undecryptable
from gds.container.state.tables import jobs
from gds.core import plugins
from gds.errors import GdsError, ServerRestarted
from gds.soap import faults, lifetime


@dataclass(frozen=True)
class Restoration:
    """A state that is about to be restored. The site may have gone on after the backup, and others will remember."""

    # In a transaction, with its keys, and at the latest revision.
    state: sqlalchemy.Connection
    # When the backup was taken, and the present time.
    taken: float
    now: float
    # The state that it replaces, if there is one that can be read. It has no keys, and may be of an older revision.
    replaced: sqlalchemy.Connection | None
    # Sentences for the owner.
    notes: list[str] = field(default_factory=list)

    def error(self, consequence: str, hint: str) -> GdsError:
        when = lifetime.format_time(int(self.taken))
        return ServerRestarted(f"The site was restored from a backup of {when}. {consequence}", hint=hint)

    def jobs(self, *kinds: str) -> Iterator[tuple[Any, JobState]]:
        """The row and the state of each job of those kinds."""
        readable = jobs.c.path.not_in(undecryptable(self.state))
        for path, standing in self.state.execute(sqlalchemy.select(jobs.c.path, jobs.c.standing).where(readable)).all():
            if (state := JobState.read(standing)).kind in kinds:
                yield self.state.execute(jobs.select().where(jobs.c.path == path)).one(), state

    def change_job(self, path: str, **columns: object) -> None:
        self.state.execute(jobs.update().where(jobs.c.path == path).values(columns))

    def fail_job(self, path: str, state: JobState, error: GdsError) -> None:
        """It waits until its creator starts it."""
        fault = markup.serialise(faults.to_xml(error, path, self.now)).decode()
        self.change_job(path, standing=replace(state, status=JobStatus.FAILED, fault=fault).to_json())


class BackupFeature:
    """The base class of what a `gds.backup` entry point names."""

    # The folders of `state_dir` of which a backup takes only what `files` names. It takes all of any other.
    folders: tuple[str, ...] = ()

    def files(self, state: sqlalchemy.Connection, is_here: sqlalchemy.ColumnElement[bool]) -> Iterator[Path]:
        """The files that the state refers to, relative to `state_dir`. They must never change once it does.

        The state has no keys, and may be of an older revision. `is_here` is true of this server's `instances`.
        """
        return iter(())

    def restore(self, restoration: Restoration) -> None:
        """Change whatever would be wrong now that the site has gone back in time."""


def installed_features() -> list[BackupFeature]:
    return [feature() for feature in plugins.load_all("backup")]
