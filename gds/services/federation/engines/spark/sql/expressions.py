"""Translates an expression of DuckDB's tree into Spark's SQL."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gds.resources.duckdb import restricted
from gds.resources.duckdb.names import folded
from gds.resources.sql.names import quote_name
from gds.services.federation.engines.spark.sql import allowed, operations, types
from gds.services.federation.engines.spark.sql.allowed import FunctionSignature, Node
from gds.services.federation.engines.spark.sql.operations import NULL_VALUE, Operations
from gds.services.federation.engines.spark.sql.scopes import FunctionCall, SparkScope, SparkTable
from gds.services.federation.engines.spark.sql.types import BOOLEAN, TEXT, SparkValue, unsupported


@dataclass(frozen=True)
class WebSignature:
    """A web service function as it is registered with Spark."""

    # What Spark calls it.
    name: str
    result: str
    parameter_count: int


@dataclass(frozen=True)
class ExpressionTranslator:
    """The translator of one query's expressions. It hands subqueries back to `query`."""

    operations: Operations
    functions: Mapping[str, WebSignature]
    query: Callable[[Node, SparkScope], SparkTable]
    new_name: Callable[[], str]

    def value(self, node: Node, scope: SparkScope) -> SparkValue:
        def each(*nodes: Node) -> list[SparkValue]:
            return [self.value(child, scope) for child in nodes]

        match node["class"], node["type"]:
            case "COLUMN_REF", _:
                return self._column(node["column_names"], scope)
            case "CONSTANT", _:
                return self._literal(node["literal"])
            case "CAST", _:
                to = self.operations.type_of(f"cast(null as {_type(node['type_expr'])})")
                return self.operations.cast(self.value(node["child"], scope), to)
            case "COMPARISON", sign:
                return self._comparison(f"{{}} {allowed.COMPARISONS[sign]} {{}}", each(node["left"], node["right"]))
            case "BETWEEN", _:
                return self._comparison("{} between {} and {}", each(node["input"], node["lower"], node["upper"]))
            case "CONJUNCTION", word:
                parts = (self.operations.cast(value, BOOLEAN).sql for value in each(*node["children"]))
                return SparkValue(_conjunction(word, list(parts)), BOOLEAN)
            case "OPERATOR", "COMPARE_IN":
                marks = ", ".join(["{}"] * (len(node["children"]) - 1))
                return self._comparison(f"{{}} in ({marks})", each(*node["children"]))
            case "OPERATOR", "OPERATOR_NOT":
                return SparkValue(f"(not {self.operations.cast(each(*node['children'])[0], BOOLEAN).sql})", BOOLEAN)
            case "OPERATOR", "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL" as test:
                words = test.removeprefix("OPERATOR_").replace("_", " ")
                return SparkValue(f"({each(*node['children'])[0].sql} {words})", BOOLEAN)
            case "OPERATOR", "OPERATOR_COALESCE":
                return self._coalesce(node["children"], scope)
            case "CASE", _:
                return self._case(node, scope, self.value)
            case "FUNCTION", _:
                return self._function(node, scope)
            case "WINDOW", _:
                return self._window(node, scope)
            case "SUBQUERY", _ if node["subquery_type"] == "ANY":
                # Spark would give false where the answer is NULL.
                raise unsupported("IN (SELECT ...) as a value, outside the AND and OR of a condition")
            case "SUBQUERY", _:
                table = self.query(node["subquery"]["node"], scope)
                if node["subquery_type"] == "EXISTS":
                    return SparkValue(f"(exists ({table.sql}))", BOOLEAN)
                return table.fields[0].value.named(f"({table.sql})")
        raise unsupported(f"{'*' if node['class'] == 'STAR' else node['type']} inside an expression")

    def condition(self, node: Node, scope: SparkScope) -> str:
        """Translate an expression in a place where NULL and false mean the same."""
        if node["class"] == "CONJUNCTION":
            return _conjunction(node["type"], [self.condition(child, scope) for child in node["children"]])
        if node["class"] == "CASE":
            return self._case(node, scope, lambda *part: SparkValue(self.condition(*part), BOOLEAN)).sql
        test = node["children"][0] if node["type"] == "OPERATOR_NOT" else node
        if test.get("subquery_type") != "ANY":
            return self.operations.cast(self.value(node, scope), BOOLEAN).sql
        table = self.query(test["subquery"]["node"], scope)
        pair = [self.value(test["child"], scope), table.fields[0].value]
        sought, among = self.operations.unify(pair, to_compare=True)
        rows = table.sql if among is pair[1] else f"select {among.sql} from ({table.sql})"
        return f"({sought.sql} {'in' if test is node else 'not in'} ({rows}))"

    def _column(self, path: Sequence[str], scope: SparkScope) -> SparkValue:
        level: SparkScope | None = scope
        while level:
            found, alias = level.find(*path), level.aliases.get(folded(path[0])) if len(path) == 1 else None
            if found and level.is_lateral:
                raise unsupported(f"a LATERAL reference to {'.'.join(path)}")
            if found and not (alias and level.keys is not None and found.value.sql not in level.keys):
                return found.value
            if alias and level is scope:
                others = {name: other for name, other in scope.aliases.items() if other is not alias}
                return self.value(alias, replace(scope, aliases=others, keys=None))
            if alias:
                raise unsupported(f"the alias {path[0]} inside a subquery")
            level = level.outer
        raise unsupported(f"'{'.'.join(path)}', which is not the name of a column")

    def _literal(self, literal: Node) -> SparkValue:
        match literal["kind"]:
            case "NULL_LITERAL":
                return NULL_VALUE
            case "STRING":
                return operations.text_constant(literal["text"])
            case "INTEGER" | "NUMERIC" | "BOOLEAN":
                return self.operations.constant(f"({literal['text']})")
        raise unsupported(f"a literal of the kind {literal['kind']}")

    def _comparison(self, sql: str, values: Sequence[SparkValue]) -> SparkValue:
        unified = self.operations.unify(values, to_compare=True)
        return SparkValue(f"({sql.format(*(value.sql for value in unified))})", BOOLEAN)

    def _coalesce(self, nodes: Sequence[Node], scope: SparkScope) -> SparkValue:
        values = []
        for node in nodes:
            values.append(self.value(node, scope))
            scope = _with_guard(scope, f"({values[-1].sql} is null)")
        values = self.operations.unify(values)
        return types.widest(values).named(f"coalesce({', '.join(value.sql for value in values)})")

    def _case(self, node: Node, scope: SparkScope, result: Callable[[Node, SparkScope], SparkValue]) -> SparkValue:
        conditions, results = [], []
        for check in node["case_checks"]:
            conditions.append(condition := self.condition(check["when_expr"], scope))
            results.append(result(check["then_expr"], _with_guard(scope, condition)))
            scope = _with_guard(scope, f"not ({condition} <=> true)")
        *results, last = values = self.operations.unify([*results, result(node["else_expr"], scope)])
        whens = " ".join(f"when {when} then {then.sql}" for when, then in zip(conditions, results, strict=True))
        return types.widest(values).named(f"(case {whens} else {last.sql} end)")

    def _function(self, node: Node, scope: SparkScope) -> SparkValue:
        name, nodes = node["function_name"].lower(), _arguments(node)
        if name == "if":
            case = {"case_checks": [{"when_expr": nodes[0], "then_expr": nodes[1]}], "else_expr": nodes[2]}
            return self._case(case, scope, self.value)
        if name in allowed.AGGREGATES:
            paths = [child["column_names"] for child in restricted.nodes(node) if child.get("class") == "COLUMN_REF"]
            has_own = any(scope.find(*path) or folded(path[0]) in scope.aliases for path in paths)
            if scope.outer and paths and not has_own:
                # DuckDB gives it to the outer query.
                raise unsupported(f"{name}() of only an outer query's columns")
            scope = replace(scope, keys=None, guards=(), calls=scope.grouping.calls)
            only = f" filter (where {self.condition(node['filter'], scope)})" if node["filter"] else ""
            arguments = [self.value(child, scope) for child in nodes]
            value = self.operations.call(name, allowed.AGGREGATES[name], arguments, only, node["distinct"])
            return value.named(scope.grouping.aggregates.setdefault(value.sql, self.new_name()))
        arguments = [self.value(child, scope) for child in nodes]
        if name in self.functions:
            return self._call(name, arguments, scope)
        return self._rewrite(name, arguments) if name in allowed.REWRITTEN else self.operations.scalar(name, arguments)

    def _rewrite(self, name: str, arguments: Sequence[SparkValue]) -> SparkValue:
        first, second, *rest = arguments
        part = (first.string or "").lower()
        if name == "nullif":
            return first.named(f"if({self._comparison('{} = {}', arguments).sql}, null, {first.sql})")
        if name == "date_part" and part in allowed.DATE_PARTS:
            form = FunctionSignature("s[dt]", allowed.DATE_PARTS[part].format("{1}"))
            return self.operations.call(name, [form], arguments)
        if name == "date_trunc" and part in allowed.TRUNCATIONS:
            return self.operations.call(name, [FunctionSignature("s[dt]", f"date_trunc('{part}', {{1}})")], arguments)
        if name != "like_escape":
            raise unsupported(f"{name}() for {f'the part {part!r}' if part else 'a part that is not in quotes'}")
        if first.type != TEXT or second.string is None or len(escape := rest[0].string or "") != 1:
            raise unsupported("LIKE with ESCAPE, unless the pattern and one escape character are in quotes")
        pattern = types.string_literal(_with_backslashes(second.string, escape))
        return SparkValue(f"({first.sql} like {pattern})", BOOLEAN)

    def _call(self, name: str, arguments: Sequence[SparkValue], scope: SparkScope) -> SparkValue:
        if scope.calls is None:
            raise unsupported(f"{name}() in a join's condition, a LIMIT or VALUES")
        signature = self.functions[name]
        texts = [types.to_text(argument) for argument in arguments]
        # Spark makes a call even in a branch that is not taken, but none is made with a NULL.
        texts = [f"if({' and '.join(scope.guards)}, {text}, null)" if scope.guards else text for text in texts]
        made = [*scope.grouping.calls, *scope.calls]
        same = (call for call in made if (call.function, call.arguments) == (signature.name, texts))
        if not (call := next(same, None)):
            scope.calls.append(call := FunctionCall(signature.name, texts, self.new_name()))
        return SparkValue(types.from_text(call.column, signature.result), signature.result)

    def _window(self, node: Node, scope: SparkScope) -> SparkValue:
        name, scope = node["function_name"].lower(), replace(scope, guards=())
        over = []
        if node["partitions"]:
            over.append(f"partition by {', '.join(self.value(key, scope).sql for key in node['partitions'])}")
        keys = [self.value(order["expression"], scope).sql + direction(order) for order in node["orders"]]
        # Spark wants an order wherever one could matter.
        over.append(f"order by {', '.join(keys) or 'true'}")
        if name in allowed.AGGREGATES:
            unit = "range" if "CURRENT_ROW_RANGE" in (node["start"], node["end"]) else "rows"
            start, end = (
                allowed.BOUNDS[node[end]].format(node[f"{end}_expr"] and self.count(node[f"{end}_expr"], "ROWS"))
                for end in ("start", "end")
            )
            over.append(f"{unit} between {start} and {end}")
        if node["distinct"]:
            raise unsupported("DISTINCT in a window")
        forms = allowed.AGGREGATES.get(name) or allowed.WINDOWS[name]
        arguments = [self.value(child, scope) for child in _arguments(node)]
        return self.operations.call(name, forms, arguments, f" over ({' '.join(over)})")

    def count(self, node: Node, clause: str) -> int:
        value = self.value(node, SparkScope({}))
        number = self.operations.integer_value(self.operations.cast(value, "BIGINT"))
        if number is None or not 0 <= number < 1 << 31:
            raise unsupported(f"{clause} with anything but a number from 0 to {(1 << 31) - 1}")
        return number


def direction(order: Node) -> str:
    """Unless a query says otherwise, DuckDB puts NULL last in both directions."""
    nulls = "first" if order["null_order"] == "NULLS FIRST" else "last"
    return f" {'desc' if order['type'] == 'DESCENDING' else 'asc'} nulls {nulls}"


def _arguments(node: Node) -> list[Node]:
    if any(argument["name"] for argument in node["arguments"]):
        raise unsupported(f"a named argument of {node['function_name']}()")
    return [argument["expression"] for argument in node["arguments"]]


def _type(node: Node) -> str:
    if any(size.get("literal", {}).get("kind") != "INTEGER" for size in node["children"]):
        raise unsupported(f"the type {node['type_name']}")
    sizes = ", ".join(size["literal"]["text"] for size in node["children"])
    return quote_name(node["type_name"]) + (f"({sizes})" if sizes else "")


def _conjunction(conjunction: str, parts: Sequence[str]) -> str:
    word = " and " if conjunction == "CONJUNCTION_AND" else " or "
    return f"({word.join(parts)})"


def _with_guard(scope: SparkScope, guard: str) -> SparkScope:
    return replace(scope, guards=(*scope.guards, guard))


def _with_backslashes(pattern: str, escape: str) -> str:
    """The pattern of a LIKE with Spark's own escape, which may stand only before a wildcard or itself."""

    def rewritten(found: re.Match[str]) -> str:
        if found[0] == escape:
            raise unsupported("a LIKE pattern that ends in its escape character")
        return "\\" * (found[0][-1] in "%_\\") + found[0][-1]

    return re.sub(rf"{re.escape(escape)}.?|\\", rewritten, pattern, flags=re.DOTALL)
