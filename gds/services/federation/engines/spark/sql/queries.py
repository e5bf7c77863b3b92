"""Translates a query of DuckDB's tree into Spark's SQL. Names are resolved here, so none of the caller's is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from gds.resources.duckdb.names import folded
from gds.resources.duckdb.restricted import nodes
from gds.services.federation.engines.spark.sql import allowed
from gds.services.federation.engines.spark.sql.allowed import Node
from gds.services.federation.engines.spark.sql.expressions import ExpressionTranslator, WebSignature, direction
from gds.services.federation.engines.spark.sql.operations import Operations
from gds.services.federation.engines.spark.sql.scopes import FunctionCall, Grouping, SparkField, SparkScope, SparkTable
from gds.services.federation.engines.spark.sql.types import SparkValue, unsupported, widest

# The calls of one function are shared among this many tasks, by their arguments.
CALLING_TASKS = 4


@dataclass(frozen=True)
class _Item:
    """An entry of a select list."""

    name: str
    content: Node | SparkValue
    is_alias: bool = False


@dataclass(frozen=True)
class _Filter:
    """Conditions, a number of calls, then the conditions that need those."""

    early: Sequence[str]
    calls: int
    late: Sequence[str]


class QueryTranslator:
    """The translator of one statement's SELECTs, joins and set operations."""

    def __init__(self, operations: Operations, functions: Mapping[str, WebSignature]) -> None:
        self._operations, self._functions, self._numbers = operations, functions, count()
        self._expressions = ExpressionTranslator(operations, functions, self.query, self._new_name)

    def query(self, node: Node, outer: SparkScope) -> SparkTable:
        """Its SQL is a whole query."""
        scope, definitions = SparkScope(outer.tables, outer=outer), []
        for entry in node["cte_map"]["map"]:
            table, name = self.query(entry["value"]["query_node"], scope), self._new_name()
            definitions.append(f"{name} as ({table.sql})")
            named = SparkTable(name, _renamed(table.fields, entry["value"]["aliases"]))
            scope = replace(scope, tables={**scope.tables, folded(entry["key"]): named})
        modifiers = {modifier["type"]: modifier for modifier in node["modifiers"]}
        orders = modifiers.get("ORDER_MODIFIER", {}).get("orders", [])
        if node["type"] == "SELECT_NODE":
            table, keys = self._select(node, scope, orders, "DISTINCT_MODIFIER" in modifiers)
        else:
            table = self._set_operation(node, scope)
            keys = [_sort_key(order, table.fields) or _refuse_key("a UNION, INTERSECT or EXCEPT") for order in orders]
        sql = f"select {', '.join(field.value.sql for field in table.fields)} from ({table.sql})"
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
        aliases = {folded(item["alias"]): item for item in node["select_list"] if item["alias"]}
        grouping = Grouping()
        below = replace(scope, fields=source.fields, aliases=aliases, calls=grouping.calls, grouping=grouping)
        where = self._filter(node["where_clause"], below)
        listed = [part for item in node["select_list"] for part in self._items(item, below)]
        groups = self._groups(node, listed, below)
        calls: list[FunctionCall] = []
        above = replace(below, calls=calls)
        having = self._filter(node["having"], replace(above, keys=groups))
        items = [self._value(item, above) for item in listed]
        fields = [SparkField("", item.name, of.named(self._new_name())) for item, of in zip(listed, items, strict=True)]
        columns = [(value.sql, field.value.sql) for value, field in zip(items, fields, strict=True)]
        aliased = [field for field, item in zip(fields, listed, strict=True) if item.is_alias]
        keys = []
        for order in orders:
            if not (key := _sort_key(order, fields, aliased)):
                sql = self._expressions.value(order["expression"], above).sql
                if sql not in dict(columns):
                    columns.append((_refuse_key("SELECT DISTINCT") if distinct else sql, self._new_name()))
                key = dict(columns)[sql] + direction(order)
            keys.append(key)
        rows = self._apply_filter(source.sql, where, grouping.calls)
        selected = f"select {'distinct ' * distinct}{', '.join(f'{sql} as {name}' for sql, name in columns)}"
        sql = f"{selected} from {self._apply_filter(mark := f'({self._new_name()} *)', having, calls)}"
        if groups or node["group_sets"] or grouping.aggregates or node["having"]:
            # No literal has a bracket, so whatever looks like one of these keys is that key.
            names = {key: self._new_name() if "(" in key else key for key in sorted(groups, key=len, reverse=True)}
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
            waits = any(self._has_call(child, scope.aliases) for child in nodes(part))
            conditions[waits].append(self._expressions.condition(part, scope))
        return _Filter(conditions[False], len(scope.calls or ()), conditions[True])

    def _apply_filter(self, rows: str, only: _Filter, calls: Sequence[FunctionCall]) -> str:
        rows += _where(only.early)
        for call in calls[: only.calls]:
            rows = self._with_call(call, rows)
        if only.late:
            rows = f"(select * from (select * from {rows}){_where(only.late)})"
        for call in calls[only.calls :]:
            rows = self._with_call(call, rows)
        return rows

    def _has_call(self, node: Node, aliases: Mapping[str, Node]) -> bool:
        if len(path := node.get("column_names", ())) == 1 and (alias := aliases.get(name := folded(path[0]))):
            others = {key: other for key, other in aliases.items() if key != name}
            return any(self._has_call(child, others) for child in nodes(alias))
        return node.get("function_name", "").lower() in self._functions

    def _with_call(self, call: FunctionCall, rows: str) -> str:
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
            raise unsupported("COLUMNS")
        table, excluded = folded(node["relation_name"]), set(map(folded, node["exclude_list"]))
        fields = [field for field in scope.fields if (folded(field.table) == table if table else not field.needs_table)]
        return [_Item(field.name, field.value) for field in fields if folded(field.name) not in excluded]

    def _value(self, item: _Item, scope: SparkScope) -> SparkValue:
        return item.content if isinstance(item.content, SparkValue) else self._expressions.value(item.content, scope)

    def _groups(self, node: Node, items: Sequence[_Item], scope: SparkScope) -> list[str]:
        if node["aggregate_handling"] == "FORCE_AGGREGATES":
            if any(child.get("class") in ("SUBQUERY", "WINDOW") for child in nodes(node["select_list"])):
                raise unsupported("GROUP BY ALL beside a subquery or a window")
            plain = (self._value(item, scope) for item in items if not any(map(_is_aggregate, nodes(item.content))))
            return [value.sql for value in plain if not value.constant]
        keys = (items[at - 1] if (at := _position(key)) else _Item("", key) for key in node["group_expressions"])
        # A constant must look like nothing else, because each key is then replaced by its name.
        values = (self._value(key, scope) for key in keys)
        return [f"coalesce({value.sql}, null, null)" if value.constant else value.sql for value in values]

    def _set_operation(self, node: Node, scope: SparkScope) -> SparkTable:
        parts = [self.query(child, scope) for child in node["children"]]
        selects, fields = self._align([[field.value for field in part.fields] for part in parts])
        word = f" {node['setop_type']} {'all' if node['setop_all'] else 'distinct'} "
        sql = word.join(f"({select} from ({part.sql}))" for select, part in zip(selects, parts, strict=True))
        return SparkTable(sql, _renamed(fields, [field.name for field in parts[0].fields]))

    def _align(self, rows: Sequence[Sequence[SparkValue]]) -> tuple[list[str], list[SparkField]]:
        """A select list for each row, with one type and one name in each column."""
        columns = [self._operations.unify(column) for column in zip(*rows, strict=True)]
        names = [self._new_name() for _ in columns]
        fields = [SparkField("", f"col{at}", widest(column).named(names[at])) for at, column in enumerate(columns)]
        named = ([f"{value.sql} as {names[at]}" for value in column] for at, column in enumerate(columns))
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
                rows = [[self._expressions.value(value, scope) for value in row] for row in node["values"]]
                selects, fields = self._align(rows)
                table, name = SparkTable(f"({' union all '.join(selects)})", fields), node["alias"]
        fields = [SparkField(name, field.name, field.value.named(self._new_name())) for field in table.fields]
        pairs = zip(table.fields, fields, strict=True)
        columns = ", ".join(f"{old.value.sql} as {new.value.sql}" for old, new in pairs)
        return SparkTable(f"(select {columns} from {table.sql})", _renamed(fields, node.get("column_name_alias", [])))

    def _join(self, node: Node, scope: SparkScope) -> SparkTable:
        left = self._source(node["left"], scope)
        right = self._source(node["right"], SparkScope(scope.tables, left.fields, scope, is_lateral=True))
        fields, conditions = [*left.fields, *right.fields], []
        if node["condition"]:
            conditions.append(self._expressions.condition(node["condition"], SparkScope(scope.tables, fields, scope)))
        for name in node["using_columns"]:
            sides = [SparkScope({}, side.fields).find(name) for side in (left, right)]
            if not (sides[0] and sides[1]):
                raise unsupported(f"'{name}', which is not the name of a column")
            pair = [sides[0].value, sides[1].value]
            conditions.append(" = ".join(value.sql for value in self._operations.unify(pair, to_compare=True)))
            joined = pair[node["join_type"] == "RIGHT"]
            if node["join_type"] == "FULL":
                first, second = self._operations.unify(pair)
                joined = SparkValue(f"coalesce({first.sql}, {second.sql})", first.type)
            at = fields.index(sides[0])
            fields = [replace(field, needs_table=True) if field in sides else field for field in fields]
            fields.insert(at, SparkField("", sides[0].name, joined))
        on = " and ".join(conditions) or "true"
        return SparkTable(f"({left.sql} {allowed.JOINS[node['join_type']]} {right.sql} on {on})", fields)

    def _new_name(self) -> str:
        return f"c{next(self._numbers)}"


def _renamed(fields: Sequence[SparkField], names: Sequence[str]) -> list[SparkField]:
    return [*(replace(field, name=name) for field, name in zip(fields, names, strict=False)), *fields[len(names) :]]


def _conjuncts(node: Node | None) -> list[Node]:
    if node and node["type"] == "CONJUNCTION_AND":
        return [part for child in node["children"] for part in _conjuncts(child)]
    return [node] if node else []


def _where(conditions: Sequence[str]) -> str:
    return f" where {' and '.join(conditions)}" if conditions else ""


def _is_aggregate(node: Node) -> bool:
    return node.get("function_name", "").lower() in allowed.AGGREGATES


def _position(node: Node) -> int | None:
    return int(node["literal"]["text"]) if node.get("literal", {}).get("kind") == "INTEGER" else None


def _sort_key(order: Node, fields: Sequence[SparkField], named: Sequence[SparkField] | None = None) -> str | None:
    """A key of ORDER BY, if it names columns of the result. Only those `named` go by their names."""
    key = order["expression"]
    if key["class"] == "STAR":
        found = fields
    elif at := _position(key):
        found = [fields[at - 1]]
    else:
        path = list(map(folded, key.get("column_names", ())))
        found = [field for field in (fields if named is None else named) if [folded(field.name)] == path]
        if len(found) > 1:
            raise unsupported(f"ORDER BY {found[0].name}, which is the name of several columns")
    return ", ".join(field.value.sql + direction(order) for field in found) or None


def _refuse_key(query: str) -> str:
    raise unsupported(f"an ORDER BY that is not a column of {query}")
