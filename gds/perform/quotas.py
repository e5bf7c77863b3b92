"""Each user's quotas that the state database counts: sessions and kept results held, and rows and bytes read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy

from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.container.state.instances import MARK_BYTES
from gds.container.state.tables import instances, quota_usage
from gds.core.settings import MEGABYTE
from gds.errors import SiteBusy
from gds.soap import lifetime

# The `subject` of a refusal that only the next period lifts.
READ_QUOTA = "limits.quota_seconds"


@contextmanager
def one_more(container: Container, caller: Caller, content: bytes, setting: str, what: str) -> Iterator[None]:
    """The block makes an instance whose content begins so. It counts against the user's share of `setting`."""
    quotas = container.quotas
    if (share := quotas.share(setting)) == quotas.total(setting):
        yield
        return
    held = sqlalchemy.select(sqlalchemy.func.count()).where(
        instances.c.owner == caller.name, instances.c.mark == content[:MARK_BYTES]
    )
    with quotas.counting, container.state.exclusively(f"instances of {caller.name}"):
        with container.state.transaction() as state:
            count = state.execute(held).scalar_one()
        if count >= share.most:
            raise SiteBusy(
                f"The limit of {share.most} {what} for one user is reached ({share.source}).",
                hint="Destroy those that you no longer use." if caller.name else "Callers without a token share it.",
            )
        yield


class ReadQuota:
    """One user's quota of rows and bytes read."""

    def __init__(self, container: Container, user: str | None) -> None:
        self._container = container
        self._limits = container.limits
        self._user = user or ""
        self._period: float | None = None

    def spend(self, rows: int, size: int) -> None:
        """Before the data moves on. One statement checks and counts, so requests and servers cannot overspend."""
        most_rows, megabytes = self._limits.quota_rows, self._limits.quota_megabytes
        if not ((most_rows and rows) or (megabytes and size)):
            return
        self._open_period()
        new_rows, new_size = quota_usage.c.row_count + rows, quota_usage.c.byte_count + size
        fits = [new_rows <= most_rows] if most_rows and rows else []
        fits += [new_size <= megabytes * MEGABYTE] if megabytes else []
        spending = quota_usage.update().where(self._mine, *fits).values(row_count=new_rows, byte_count=new_size)
        with self._container.state.transaction() as state:
            if state.execute(spending).rowcount:
                return
        if most_rows and rows and self.used()[0] + rows > most_rows:
            exceeded = f"{most_rows} rows (limits.quota_rows)"
        else:
            exceeded = f"{megabytes} MB (limits.quota_megabytes)"
        raise SiteBusy(
            f"The request would take you past your quota of {exceeded}.",
            hint=f"Ask for less, or wait for the next period, at {lifetime.format_time(self.renewal())}.",
            subject=READ_QUOTA,
        )

    def used(self) -> tuple[int, int]:
        """Rows and bytes, in this period."""
        current = quota_usage.select().where(self._mine, quota_usage.c.since >= self._start())
        with self._container.state.transaction() as state:
            usage = state.execute(current).first()
        return (usage.row_count, usage.byte_count) if usage else (0, 0)

    def renewal(self) -> float:
        return self._start() + self._limits.quota_seconds

    @property
    def _mine(self) -> sqlalchemy.ColumnElement[bool]:
        return quota_usage.c.name == self._user

    def _start(self) -> float:
        return self._container.clock() // self._limits.quota_seconds * self._limits.quota_seconds

    def _open_period(self) -> None:
        if self._period == (start := self._start()):
            return
        fresh = {"since": start, "row_count": 0, "byte_count": 0}
        # Another server may insert the user's row first.
        with suppress(sqlalchemy.exc.IntegrityError), self._container.state.transaction() as state:
            if state.execute(quota_usage.select().where(self._mine)).first():
                state.execute(quota_usage.update().where(self._mine, quota_usage.c.since < start).values(fresh))
            else:
                state.execute(quota_usage.insert().values(name=self._user, **fresh))
        self._period = start
