"""A query of DuckDB's tree, in Spark's SQL. Every name is resolved here, so none of the caller's reaches Spark."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from gds.resources.duckdb.names import folded
from gds.resources.duckdb.restricted import nodes
from gds.services.federation.engines.spark import allowed
from gds.services.federation.engines.spark.allowed import Node
from gds.services.federation.engines.spark.expressions import Expressions, Signature, direction
from gds.services.federation.engines.spark.operations import Operations
from gds.services.federation.engines.spark.scopes import FunctionCall, Grouping, SparkField, SparkScope, SparkTable
from gds.services.federation.engines.spark.types import SparkValue, refusal, widest

# The calls of one function are shared among this many tasks, by their arguments.
CALLING_TASKS = 4


@dataclass(frozen=True)
class _Item:
    """Of a select list."""

    name: str
    content: Node | SparkValue
    is_alias: bool = False


@dataclass(frozen=True)
class _Filter:
    """Conditions, a number of calls, then the conditions that need those."""

    early: Sequence[str]
    calls: int
    late: Sequence[str]


class Queries:
    def __init__(self, operations: Operations, functions: Mapping[str, Signature]) -> None:
        self._operations, self._functions, self._numbers = operations, functions, count()
        self._expressions = Expressions(operations, functions, self.query, self._new_name)

    def query(self, node: Node, outer: SparkScope) -> SparkTable:
        """Its SQL is a whole query."""
        scope, definitions = SparkScope(outer.tables, outer=outer), []
        for entry in node["cte_map"]["map"]:
            table, name = self.query(entry["value"]["query_node"], scope), self._new_name()
            definitions.append(f"{name} as ({table.sql})")
            named = SparkTable(name, _renamed(table.fields, entry["value"]["aliases"]))
            scope = replace(scope, tables={**scope.tables, folded(entry["key"]): named})
        modifiers = {it["type"]: it for it in node["modifiers"]}
        orders = modifiers.get("ORDER_MODIFIER", {}).get("orders", [])
        if node["type"] == "SELECT_NODE":
            table, keys = self._select(node, scope, orders, "DISTINCT_MODIFIER" in modifiers)
        else:
            table = self._combined(node, scope)
            keys = [_among(it, table.fields) or _no_key("a UNION, INTERSECT or EXCEPT") for it in orders]
        sql = f"select {', '.join(it.value.sql for it in table.fields)} from ({table.sql})"
        sql += f" order by {', '.join(keys)}" if keys else ""
        for part in ("limit", "offset"):
            if number := modifiers.get("LIMIT_MODIFIER", {}).get(part):
                sql += f" {part} {self._expressions.count(number, part.upper())}"
        return SparkTable(f"with {', '.join(definitions)} {sql}" if definitions else sql, table.fields)

    def _select(
        self, node: Node, scope: SparkScope, orders: Sequence[Node], distinct: bool
    ) -> tuple[SparkTable, list[str]]:
        """The keys to order by are among its columns, or follow them."""
        source = self._source(node["from_table"], scope)
        aliases = {folded(it["alias"]): it for it in node["select_list"] if it["alias"]}
        grouping = Grouping()
        below = replace(scope, fields=source.fields, aliases=aliases, calls=grouping.calls, grouping=grouping)
        where = self._filter(node["where_clause"], below)
        listed = [it for item in node["select_list"] for it in self._items(item, below)]
        groups = self._groups(node, listed, below)
        calls: list[FunctionCall] = []
        above = replace(below, calls=calls)
        having = self._filter(node["having"], replace(above, keys=groups))
        items = [self._value(it, above) for it in listed]
        fields = [SparkField("", it.name, of.named(self._new_name())) for it, of in zip(listed, items, strict=True)]
        columns = [(value.sql, it.value.sql) for value, it in zip(items, fields, strict=True)]
        aliased = [it for it, item in zip(fields, listed, strict=True) if item.is_alias]
        keys = []
        for order in orders:
            if not (key := _among(order, fields, aliased)):
                sql = self._expressions.value(order["expression"], above).sql
                if sql not in dict(columns):
                    columns.append((_no_key("SELECT DISTINCT") if distinct else sql, self._new_name()))
                key = dict(columns)[sql] + direction(order)
            keys.append(key)
        rows = self._filtered(source.sql, where, grouping.calls)
        selected = f"select {'distinct ' * distinct}{', '.join(f'{sql} as {name}' for sql, name in columns)}"
        sql = f"{selected} from {self._filtered(mark := f'({self._new_name()} *)', having, calls)}"
        if groups or node["group_sets"] or grouping.aggregates or node["having"]:
            # No literal has a bracket, so whatever looks like one of these keys is that key.
            names = {it: self._new_name() if "(" in it else it for it in sorted(groups, key=len, reverse=True)}
            for key, name in names.items():
                sql = sql.replace(key, name)
            made = names | (grouping.aggregates or {"count(*)": self._new_name()})
            rows = f"select {', '.join(f'{sql} as {name}' for sql, name in made.items())} from {rows}"
            rows += f" group by {', '.join(names)}" if names else ""
        else:
            rows = f"select * from {rows}"
        return SparkTable(sql.replace(mark, f"({rows})"), fields), keys

    def _filter(self, node: Node | None, scope: SparkScope) -> _Filter:
        conditions: dict[bool, list[str]] = {False: [], True: []}
        for part in _conjuncts(node):
            waits = any(self._has_call(it, scope.aliases) for it in nodes(part))
            conditions[waits].append(self._expressions.condition(part, scope))
        return _Filter(conditions[False], len(scope.calls or ()), conditions[True])

    def _filtered(self, rows: str, only: _Filter, calls: Sequence[FunctionCall]) -> str:
        rows += _where(only.early)
        for call in calls[: only.calls]:
            rows = self._calling(call, rows)
        if only.late:
            rows = f"(select * from (select * from {rows}){_where(only.late)})"
        for call in calls[only.calls :]:
            rows = self._calling(call, rows)
        return rows

    def _has_call(self, node: Node, aliases: Mapping[str, Node]) -> bool:
        if len(path := node.get("column_names", ())) == 1 and (alias := aliases.get(name := folded(path[0]))):
            others = {key: it for key, it in aliases.items() if key != name}
            return any(self._has_call(it, others) for it in nodes(alias))
        return node.get("function_name", "").lower() in self._functions

    def _calling(self, call: FunctionCall, rows: str) -> str:
        """Equal arguments meet in one task, which makes that call once."""
        names = [self._new_name() for _ in call.arguments]
        given = "".join(f", {sql} as {name}" for sql, name in zip(call.arguments, names, strict=True))
        sharing = ", ".join([str(CALLING_TASKS if names else 1), *names])
        shared = f"select /*+ repartition({sharing}) */ * from (select *{given} from {rows})"
        made = f"select *, {call.function}({', '.join(['true', *names])}) as {call.column} from ({shared})"
        # A shuffle saves the results. Without one, a sort would make the calls twice, first for its sample.
        return f"(select /*+ repartition({CALLING_TASKS}) */ * from ({made}))"

    def _items(self, node: Node, scope: SparkScope) -> list[_Item]:
        if node["class"] != "STAR":
            return [_Item(node["alias"] or node.get("column_names", [""])[-1], node, bool(node["alias"]))]
        if node["columns"]:
            raise refusal("COLUMNS")
        table, excluded = folded(node["relation_name"]), set(map(folded, node["exclude_list"]))
        fields = [it for it in scope.fields if (folded(it.table) == table if table else not it.needs_table)]
        return [_Item(it.name, it.value) for it in fields if folded(it.name) not in excluded]

    def _value(self, item: _Item, scope: SparkScope) -> SparkValue:
        return item.content if isinstance(item.content, SparkValue) else self._expressions.value(item.content, scope)

    def _groups(self, node: Node, items: Sequence[_Item], scope: SparkScope) -> list[str]:
        if node["aggregate_handling"] == "FORCE_AGGREGATES":
            if any(it.get("class") in ("SUBQUERY", "WINDOW") for it in nodes(node["select_list"])):
                raise refusal("GROUP BY ALL beside a subquery or a window")
            plain = (self._value(it, scope) for it in items if not any(map(_is_aggregate, nodes(it.content))))
            return [it.sql for it in plain if not it.constant]
        keys = (items[at - 1] if (at := _position(it)) else _Item("", it) for it in node["group_expressions"])
        # A constant must look like nothing else, because each key is then replaced by its name.
        return [
            f"coalesce({it.sql}, null, null)" if it.constant else it.sql
            for it in (self._value(key, scope) for key in keys)
        ]

    def _combined(self, node: Node, scope: SparkScope) -> SparkTable:
        parts = [self.query(it, scope) for it in node["children"]]
        selects, fields = self._aligned([[it.value for it in part.fields] for part in parts])
        word = f" {node['setop_type']} {'all' if node['setop_all'] else 'distinct'} "
        sql = word.join(f"({select} from ({part.sql}))" for select, part in zip(selects, parts, strict=True))
        return SparkTable(sql, _renamed(fields, [it.name for it in parts[0].fields]))

    def _aligned(self, rows: Sequence[Sequence[SparkValue]]) -> tuple[list[str], list[SparkField]]:
        """A select list for each row, with one type and one name in each column."""
        columns = [self._operations.alike(it) for it in zip(*rows, strict=True)]
        fields = [SparkField("", f"col{at}", widest(it).named(self._new_name())) for at, it in enumerate(columns)]
        named = ([f"{it.sql} as {to.value.sql}" for it in column] for column, to in zip(columns, fields, strict=True))
        return [f"select {', '.join(row)}" for row in zip(*named, strict=True)], fields

    def _source(self, node: Node, scope: SparkScope) -> SparkTable:
        """Its SQL can follow FROM."""
        match node["type"]:
            case "EMPTY":
                return SparkTable(f"(select 1 as {self._new_name()})", [])
            case "JOIN":
                return self._join(node, scope)
            case "BASE_TABLE":
                table, name = scope.tables[folded(node["table_name"])], node["alias"] or node["table_name"]
            case "SUBQUERY":
                table, name = self.query(node["subquery"]["node"], scope), node["alias"]
                table = replace(table, sql=f"({table.sql})")
            case _:
                rows = [[self._expressions.value(it, scope) for it in row] for row in node["values"]]
                selects, fields = self._aligned(rows)
                table, name = SparkTable(f"({' union all '.join(selects)})", fields), node["alias"]
        fields = [SparkField(name, it.name, it.value.named(self._new_name())) for it in table.fields]
        columns = ", ".join(f"{old.value.sql} as {it.value.sql}" for old, it in zip(table.fields, fields, strict=True))
        return SparkTable(f"(select {columns} from {table.sql})", _renamed(fields, node.get("column_name_alias", [])))

    def _join(self, node: Node, scope: SparkScope) -> SparkTable:
        left = self._source(node["left"], scope)
        right = self._source(node["right"], SparkScope(scope.tables, left.fields, scope, is_lateral=True))
        fields, conditions = [*left.fields, *right.fields], []
        if node["condition"]:
            conditions.append(self._expressions.condition(node["condition"], SparkScope(scope.tables, fields, scope)))
        for name in node["using_columns"]:
            sides = [SparkScope({}, it.fields).find(name) for it in (left, right)]
            if not (sides[0] and sides[1]):
                raise refusal(f"'{name}', which is not the name of a column")
            pair = [sides[0].value, sides[1].value]
            conditions.append(" = ".join(it.sql for it in self._operations.alike(pair, to_compare=True)))
            joined = pair[node["join_type"] == "RIGHT"]
            if node["join_type"] == "FULL":
                first, second = self._operations.alike(pair)
                joined = SparkValue(f"coalesce({first.sql}, {second.sql})", first.type)
            at = fields.index(sides[0])
            fields = [replace(it, needs_table=True) if it in sides else it for it in fields]
            fields.insert(at, SparkField("", sides[0].name, joined))
        on = " and ".join(conditions) or "true"
        return SparkTable(f"({left.sql} {allowed.JOINS[node['join_type']]} {right.sql} on {on})", fields)

    def _new_name(self) -> str:
        return f"c{next(self._numbers)}"


def _renamed(fields: Sequence[SparkField], names: Sequence[str]) -> list[SparkField]:
    return [*(replace(it, name=name) for it, name in zip(fields, names, strict=False)), *fields[len(names) :]]


def _conjuncts(node: Node | None) -> list[Node]:
    if node and node["type"] == "CONJUNCTION_AND":
        return [it for child in node["children"] for it in _conjuncts(child)]
    return [node] if node else []


def _where(conditions: Sequence[str]) -> str:
    return f" where {' and '.join(conditions)}" if conditions else ""


def _is_aggregate(node: Node) -> bool:
    return node.get("function_name", "").lower() in allowed.AGGREGATES


def _position(node: Node) -> int | None:
    return int(node["literal"]["text"]) if node.get("literal", {}).get("kind") == "INTEGER" else None


def _among(order: Node, fields: Sequence[SparkField], named: Sequence[SparkField] | None = None) -> str | None:
    """A key of ORDER BY, if it names columns of the result. Only those `named` go by their names."""
    key = order["expression"]
    if key["class"] == "STAR":
        found = fields
    elif at := _position(key):
        found = [fields[at - 1]]
    else:
        path = list(map(folded, key.get("column_names", ())))
        found = [it for it in (fields if named is None else named) if [folded(it.name)] == path]
        if len(found) > 1:
            raise refusal(f"ORDER BY {found[0].name}, which is the name of several columns")
    return ", ".join(it.value.sql + direction(order) for it in found) or None


def _no_key(query: str) -> str:
    raise refusal(f"an ORDER BY that is not a column of {query}")
