"""A job's row in the state database. It is held in memory, and written through."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gds import markup
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobState, JobStatus
from gds.container.state.lease import FencingToken
from gds.container.state.tables import jobs
from gds.errors import ServerRestarted


class JobRecord:
    """What cannot be written is not changed, so a server that has lost its lease changes nothing."""

    memo: str

    def __init__(self, term: FencingToken, path: str, rules: JobRules, first: Callable[[], JobState]) -> None:
        """The rules and the first standing are those of a job that has no row yet."""
        self.term, self._path, self._is_closed = term, path, False
        with term.transaction() as state:
            row = state.execute(jobs.select().where(jobs.c.path == path)).first()
        if row:
            self.rules, self.standing, self.memo = (
                JobRules(markup.parse(row.rules)),
                JobState.read(row.standing),
                row.memo,
            )
            if self.standing.status is JobStatus.RUNNING:
                # Its last server died during an attempt, which is still due.
                self.change(status=JobStatus.WAITING)
        else:
            self.rules, self.standing, self.memo = rules, replace(first(), **_titles(rules)), ""
            stored = {"rules": markup.serialise(rules.node), "standing": self.standing.written(), "memo": ""}
            with term.transaction() as state:
                state.execute(jobs.insert().values(path=path, **stored))

    def change(self, *, rules: JobRules | None = None, memo: str | None = None, **standing: Any) -> None:
        """All of it, or nothing. Call it with the job's lock held."""
        if self._is_closed:
            raise ServerRestarted("The server has let go of the job.", hint="Try again.")
        changed = replace(self.standing, **standing | (_titles(rules) if rules else {}))
        if changed == self.standing and not rules and memo is None:
            return
        columns: dict[str, object] = {"standing": changed.written()}
        columns |= {"rules": markup.serialise(rules.node)} if rules else {}
        columns |= {"memo": memo} if memo is not None else {}
        with self.term.transaction() as state:
            state.execute(jobs.update().where(jobs.c.path == self._path).values(columns))
        self.standing, self.rules, self.memo = changed, rules or self.rules, self.memo if memo is None else memo

    def close(self) -> None:
        self._is_closed = True


def _titles(rules: JobRules) -> dict[str, Any]:
    return {"kind": markup.local_name(rules.node), "name": rules.text("name")}
