"""What the state database keeps of one session: its status, last fault, transaction and its stored requests."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress

import sqlalchemy

from gds import markup
from gds.container.state.lease import FencingToken
from gds.core.settings import MEGABYTE, Limits
from gds.errors import LimitExceeded, ServerRestarted
from gds.markup import Element
from gds.perform.document import without_lines
from gds.perform.run import RunStatus
from gds.services.session.state_tables import session_status, stored_requests

# The stored status of a session that comes from a backup, until it has another.
RESTORED = "RESTORED"
_UPDATE = session_status.update().where(session_status.c.path == sqlalchemy.bindparam("which"))


class SessionRecord:
    """A session's row in the state database.

    What is about to begin is written first, or refused. What has happened is written as soon as it can be. A request
    that begins inline changes nothing, so the row shows it as running only once it has turned out long.
    """

    def __init__(self, fence: FencingToken, path: str) -> None:
        self._fence = fence
        self._path = path
        self._lock = threading.RLock()
        with fence.transaction() as database:
            row = database.execute(session_status.select().where(session_status.c.path == path)).first()
            if not row:
                database.execute(session_status.insert().values(path=path, status=RunStatus.IDLE, in_transaction=False))
        self.was_restored = bool(row and row.status == RESTORED)
        self.status = RunStatus.IDLE if not row else RunStatus.ERROR if self.was_restored else RunStatus(row.status)
        self.last_fault: bytes | None = row.last_fault if row else None
        self.was_in_transaction = self._in_transaction = bool(row and row.in_transaction)
        self._stored = self._row()
        self.requests = StoredRequests(fence, path)

    def set_status(self, status: RunStatus, fault: Element | None, *, is_inline: bool) -> None:
        with self._lock:
            if status is RunStatus.PROCESSING and not is_inline:
                self._write(status=status)
            # The fault comes first: whoever sees the status may ask for it at once.
            self.last_fault = self.last_fault if fault is None else markup.serialise(fault)
            self.status = status
            if status is not RunStatus.PROCESSING:
                self.store()

    def set_in_transaction(self, is_open: bool) -> None:
        with self._lock:
            if is_open:
                self._write(in_transaction=True)
            self._in_transaction = is_open
            if not is_open:
                self.store()

    def store(self) -> None:
        with self._lock:
            if self._row() != self._stored:
                self._fence.state.write_eventually(self._catch_up)

    def _catch_up(self) -> None:
        # Once the lease is lost, the row is another server's.
        with self._lock, suppress(ServerRestarted):
            self._write()

    def _write(self, **changes: object) -> None:
        # A write that fails may still have reached the database.
        row, self._stored = self._row() | changes, {}
        self._fence.write(_UPDATE, row | {"which": self._path})
        self._stored = row

    def _row(self) -> dict[str, object]:
        return {"status": self.status, "last_fault": self.last_fault, "in_transaction": self._in_transaction}


class StoredRequests(Mapping[str, Element]):
    """The requests that a session has stored, by name."""

    def __init__(self, fence: FencingToken, path: str) -> None:
        self._fence = fence
        self._path = path
        self._mine = stored_requests.c.path == path

    def __getitem__(self, name: str) -> Element:
        query = sqlalchemy.select(stored_requests.c.definition).where(self._mine, stored_requests.c.name == name)
        with self._fence.transaction() as database:
            definition = database.scalar(query)
        if definition is None:
            raise KeyError(name)
        return without_lines(markup.parse(definition))

    def __iter__(self) -> Iterator[str]:
        query = sqlalchemy.select(stored_requests.c.name).where(self._mine).order_by(stored_requests.c.name)
        with self._fence.transaction() as database:
            return iter(database.scalars(query).all())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def store(self, requests: Mapping[str, Element], limits: Limits) -> None:
        """Each replaces any stored request of its name."""
        if not requests:
            return
        if len({*self, *requests}) > (limit := limits.stored_requests):
            raise LimitExceeded(
                f"A session stores at most {limit} requests (limits.stored_requests).",
                hint="Use a name again.",
            )
        rows = [
            {"path": self._path, "name": name, "definition": markup.serialise(node)} for name, node in requests.items()
        ]
        with self._fence.transaction() as database:
            database.execute(stored_requests.delete().where(self._mine, stored_requests.c.name.in_(requests)))
            database.execute(stored_requests.insert(), rows)
            # definedRequests gives them all in one message.
            size = sqlalchemy.select(sqlalchemy.func.sum(sqlalchemy.func.length(stored_requests.c.definition)))
            if database.execute(size.where(self._mine)).scalar_one() > limits.message_megabytes * MEGABYTE:
                raise LimitExceeded(
                    f"A session stores at most {limits.message_megabytes} MB of requests (limits.message_megabytes).",
                    hint="Use a name again, or send large data as a stream.",
                )
