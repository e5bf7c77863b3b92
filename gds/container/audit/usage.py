"""Sums the record up, by user and by resource."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sqlalchemy import case, func, select

from gds.container.audit import retention
from gds.container.audit.record import Outcome, WriteOutcome
from gds.container.audit.search import ROWS_CHANGED
from gds.container.state.database import StateDatabase
from gds.container.state.tables import audit_records as records

_SUMMED_AT_ONCE = 10000
_UNSUCCESSFUL = [str(it) for it in (Outcome.FAILED, Outcome.CUT_OFF, Outcome.REFUSED, Outcome.DENIED)]
_FIGURES = {
    "requests": records.c.calls,
    "failed": case((records.c.outcome.in_(_UNSUCCESSFUL), records.c.calls), else_=0),
    **{name: records.c[name] for name in ("rows", "bytes_out", "bytes_in")},
    "rows_changed": case((records.c.writes == WriteOutcome.PENDING.value, 0), else_=ROWS_CHANGED),
}


@dataclass(frozen=True)
class Usage:
    """Each counter has the figures of `_FIGURES`. None stands for callers without a token, or for no resource."""

    by_user: dict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_resource: dict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def since(state: StateDatabase, start: float) -> Usage:
    usage, is_recent, keys = Usage(), records.c.started >= start, (records.c.user, records.c.resource)
    query = select(*keys, *map(func.sum, _FIGURES.values())).where(is_recent).group_by(*keys)
    with state.transaction() as connection:
        first, last = connection.execute(select(func.min(records.c.id), func.max(records.c.id)).where(is_recent)).one()
    for at in range(first, last + 1, _SUMMED_AT_ONCE) if first else ():
        with retention.giving_way(state) as connection:
            rows = connection.execute(query.where(records.c.id.between(at, at + _SUMMED_AT_ONCE - 1))).all()
        for user, resource, *sums in rows:
            figures = {name: int(value or 0) for name, value in zip(_FIGURES, sums, strict=True)}
            usage.by_user[user].update(figures)
            usage.by_resource[resource].update(figures)
    return usage
