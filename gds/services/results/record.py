"""What the state database keeps of one kept result."""

import json
from collections.abc import Sequence

from gds import markup
from gds.container.state.database import StateDatabase
from gds.markup import Element
from gds.services.results.state_tables import kept_results


class ResultRecord:
    """A result has an outcome once it has either the `starts` of its file's batches or a `fault`."""

    def __init__(self, state: StateDatabase, path: str) -> None:
        self._state = state
        self._mine = kept_results.c.path == path
        with state.transaction() as database:
            if not (row := database.execute(kept_results.select().where(self._mine)).first()):
                database.execute(kept_results.insert().values(path=path))
        self.is_new = not row
        self.starts: Sequence[int] | None = json.loads(row.starts) if row and row.starts else None
        self.fault: bytes | None = row.fault if row else None

    def note_rows(self, starts: Sequence[int]) -> None:
        self._write(starts=json.dumps(starts))
        self.starts = starts

    def note_fault(self, fault: Element) -> None:
        self.starts, self.fault = None, markup.serialise(fault)
        self._state.eventually(lambda: self._write(starts=None, fault=self.fault))

    def _write(self, **changes: object) -> None:
        with self._state.transaction() as database:
            database.execute(kept_results.update().where(self._mine).values(changes))
