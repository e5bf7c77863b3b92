"""Plans over tables of one local DuckDB, and runs them there by the letter of their contracts."""

from functools import partial

from gds.core.cancellation import Cancellation
from gds.resources.duckdb.sql import SYNTAX, query_of
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import Purpose
from gds.services.federation.planning.planner import plan_query
from gds.services.federation.predicates import In, all_of
from gds.services.federation.schema import FederatedSchema, Relation, Selection
from gds.services.federation.sources import dialects
from gds.soap.catalog import Table, TableColumn

SPOILED = "cast(error('The plan did not foresee this column.') as varchar)"


class Listed(list):
    def relations(self, cancellation, *, fresh):
        return self


class Rehearsal:
    """Each schema of the database stands for a source."""

    def __init__(self, local):
        self.local, self.members = local, {}
        for schema, name, names, types in local.execute(
            """select schema_name, table_name, list(column_name order by column_index),
                      list(data_type order by column_index)
               from duckdb_columns() where not internal group by all"""
        ).fetchall():
            self.add((schema, name), zip(names, types, strict=True))

    def add(self, path, columns):
        table = Table(*path[-2:], False, tuple(TableColumn(name, sql_type, True) for name, sql_type in columns))
        self.members.setdefault(path[0], Listed()).append(Relation(path, table, []))

    def plan(self, sql, parameters=(), **options):
        find = partial(FederatedSchema(self.members).find, cancellation=Cancellation())
        return plan_query(SYNTAX.parse(sql, Purpose.QUERY), parameters, find, **options)

    def directly(self, sql):
        answer = self.local.sql(sql)
        return answer.columns, sorted(answer.fetchall(), key=repr)

    def run(self, plan):
        """Fetches as little as the plan allows, in each of two orders, and spoils the columns that it does not need."""
        fetched = set()
        for scan in [*plan.scans, *reversed(plan.scans)]:
            keys = [self._keys(it) for it in plan.links if it.to is scan and it.scan in fetched]
            table = scan.relation.table
            names = [it.name for it in table.columns]
            selection = Selection(table, tuple(names), all_of([scan.predicate, *keys]), scan.limit)
            sql, values = dialects.statement("DuckDB", selection)
            self.local.execute(f"create or replace temp table {scan.name}_rows as {sql}", values)
            fetched.add(scan)
            columns = [f"{quote_name(it) if it in scan.computed else SPOILED} as {quote_name(it)}" for it in names]
            columns += [f"#{names.index(it) + 1} as {shadow}" for it, shadow in scan.shadows.items()]
            self.local.execute(
                f"create or replace temp view {scan.name} as select {', '.join(columns)} from {scan.name}_rows"
            )
        query = query_of(*plan.statement())
        answer = self.local.sql(query.statement.filled(query.literals))
        width = len(answer.columns) - len({it.at for it in plan.shown.values()})
        places = [plan.shown[index].at if index in plan.shown else index for index in range(width)]
        rows = answer.project(", ".join(f"#{at + 1}" for at in places)).fetchall()
        return answer.columns[:width], sorted(rows, key=repr)

    def _keys(self, link):
        assert link.column in link.scan.computed
        found = self.local.execute(f"select distinct {quote_name(link.column)} from {link.scan.name}_rows").fetchall()
        keys = tuple(it for (it,) in found if it is not None)
        return all_of([] if any(isinstance(it, float) for it in keys) else [In(link.to_column, keys)])
