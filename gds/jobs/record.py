"""A job's row in the state database. It is held in memory, and written through."""

from dataclasses import replace
from typing import Any

from gds import markup
from gds.jobs.rules import Rules
from gds.jobs.standing import Standing
from gds.state.lease import Term
from gds.state.tables import jobs


class Record:
    """What cannot be written is not changed, so a server that has lost its lease changes nothing."""

    def __init__(self, term: Term, path: str, rules: Rules, standing: Standing) -> None:
        """The rules and the standing are those of a job that has no row yet."""
        self.term, self._path = term, path
        self.rules, self.standing, self.memo = rules, standing, ""
        with term.transaction() as state:
            if row := state.execute(jobs.select().where(jobs.c.path == path)).first():
                self.rules, self.standing = Rules(markup.parse(row.rules)), Standing.read(row.standing)
                self.memo = row.memo
            else:
                stored = {"rules": markup.serialise(rules.node), "standing": standing.written(), "memo": ""}
                state.execute(jobs.insert().values(path=path, **stored))

    def change(self, *, rules: Rules | None = None, memo: str | None = None, **standing: Any) -> None:
        """All of it, or nothing. Call it with the job's lock held."""
        changed = replace(self.standing, **standing)
        columns: dict[str, object] = {"standing": changed.written()}
        columns |= {"rules": markup.serialise(rules.node)} if rules else {}
        columns |= {"memo": memo} if memo is not None else {}
        with self.term.transaction() as state:
            state.execute(jobs.update().where(jobs.c.path == self._path).values(columns))
        self.standing, self.rules, self.memo = changed, rules or self.rules, self.memo if memo is None else memo
