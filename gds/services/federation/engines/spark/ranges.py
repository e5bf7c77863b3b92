"""Cuts a large fragment into ranges of its integer key. Each key lies in exactly one, whatever the table holds."""

from collections.abc import Sequence
from dataclasses import replace

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, Terminated
from gds.rows.catalog import Table
from gds.services.federation.fetching.sizes import SingleRow
from gds.services.federation.predicates import ALWAYS, Compare, Predicate, all_of
from gds.services.federation.schema import Replica, Selection
from gds.services.federation.sources.service import ServiceSource

ROWS_OF_A_RANGE = 250_000
_MOST_RANGES = 16
_SECONDS = 5
_INTEGERS = ("SMALLINT", "INT", "INTEGER", "MEDIUMINT", "BIGINT")


def key_of(tables: Sequence[Table]) -> str | None:
    """The column that is the whole primary key of all those replicas, and is never NULL."""
    keys = {table.primary_key for table in tables}
    if len(keys) != 1 or len(key := keys.pop()) != 1:
        return None
    columns = [column for table in tables for column in table.columns if (column.name,) == key]
    is_sound = all(column.sql_type.removesuffix(" UNSIGNED") in _INTEGERS and not column.nullable for column in columns)
    return key[0] if is_sound else None


def of(replica: Replica, key: str, cancellation: Cancellation) -> list[Predicate]:
    """One that holds of every row, unless the table is large and its source says so soon."""
    source, all_keys = replica.source, Selection(replica.table, (key,))
    assert isinstance(source, ServiceSource)
    keys, some = source.statement(all_keys)[0], source.statement(replace(all_keys, limit=2 * ROWS_OF_A_RANGE))[0]
    if source.statement(replace(all_keys, predicate=Compare(key, "<", 0)))[0] == keys:
        # Each range would fetch the whole table.
        return [ALWAYS]
    sql = (
        f"with gds_low (k) as ({keys}), gds_high (k) as ({keys}), gds_some (k) as ({some}) "
        "select (select min(k) from gds_low), (select max(k) from gds_high), (select count(*) from gds_some)"
    )
    try:
        with cancellation.or_after(_SECONDS, Terminated("It takes too long.")) as soon:
            source.query(sql, (), answer := SingleRow(), soon)
        low, high, rows = (int(value or 0) for value in answer.values)
    except (GdsError, ValueError):
        # If the source has failed, its fetch will say so.
        cancellation.check()
        return [ALWAYS]
    if rows < 2 * ROWS_OF_A_RANGE:
        return [ALWAYS]
    count = min((high - low + 1) // ROWS_OF_A_RANGE, _MOST_RANGES)
    cuts = [low + (high - low + 1) * at // count for at in range(1, count)]
    starts, ends = [Compare(key, ">=", cut) for cut in cuts], [Compare(key, "<", cut) for cut in cuts]
    return [ends[0], *map(all_of, zip(starts, ends[1:], strict=False)), starts[-1]] if cuts else [ALWAYS]
