"""Keeps a query from comparing a `TextType`, such as an enum, by its text.

In the plan that is read here, each such column is a DuckDB enum of its own. An enum passes through subqueries and
aggregates unchanged, and DuckDB adds a cast wherever it takes one for text. So the plan shows every use.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NoReturn

from duckdb import DuckDBPyConnection

from gds.errors import ValueDoesNotFit
from gds.resources.duckdb import plans, values
from gds.resources.duckdb.column_types import abbreviate
from gds.resources.duckdb.parse_tree import without_locations
from gds.resources.duckdb.plans import BoundPlan, Node, function_name, keyed_operands, type_of
from gds.resources.duckdb.restricted import nodes
from gds.resources.duckdb.text_types import TextType, ViewColumn, right_spelling
from gds.resources.sql.names import quote_name


class _Use(Enum):
    # The value may become the result.
    CARRY = auto()
    TEXT = auto()
    EQUALITY = auto()
    ORDER = auto()


_EQUALITIES = {
    f"COMPARE_{name}" for name in ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
}
_NAMES = {
    _Use.CARRY: """any_value arbitrary array_agg array_extract array_value constant_or_null first first_value lag last
        last_value lead list list_extract list_value nth_value row struct_extract struct_pack unnest""",
    _Use.TEXT: """|| array_length cardinality concat concat_ws count format json_array json_object len length printf
        string_agg to_json typeof""",
    _Use.EQUALITY: """approx_count_distinct array_contains contains hash histogram list_contains list_distinct
        list_has_all list_has_any list_position mode @> <@ && array_has array_position list_has""",
    _Use.ORDER: "arg_max arg_min greatest least list_reverse_sort list_sort max max_by median min min_by quantile_disc",
}
_FUNCTIONS = {name: use for use, names in _NAMES.items() for name in names.split()}
# Their first argument is only picked.
_PICKERS = ("arg_max", "arg_min", "max_by", "min_by")
# They do the same for citext as for text.
_CASELESS = {"lower", "upper", "~~*", "!~~*", "left", "right", "substring", "substr", "trim", "md5"}
# Each round casts the constants of one more level of a nest such as `greatest(coalesce(r, 'G'), 'PG') < 'R'`.
_DEEPEST_NEST = 16
_SUSPECT = "gds_suspect"


@dataclass(frozen=True)
class _Marked:
    column: ViewColumn
    type: TextType


class Comparisons:
    """The check of how one query uses its columns that have a `TextType`."""

    def __init__(self, columns: Sequence[ViewColumn]) -> None:
        self._marked: dict[tuple[str, ...], _Marked] = {}
        # For `plans.placeholder_views`.
        self.types: dict[tuple[str, str], str] = {}
        for index, column in enumerate(columns):
            if column.type:
                mark = column.type.labels or (f"gds_text_type_{index}",)
                self._marked.setdefault(mark, _Marked(column, column.type))
                self.types[column.view, column.name] = column.placeholder(mark)

    def text_type(self, labels: Sequence[str]) -> TextType | None:
        """That of a result's column, by the labels that it has in the placeholder views."""
        return marked.type if (marked := self._marked.get(tuple(labels))) else None

    def as_text(self, sql_type: str) -> str:
        """A nested type of the plan, with the placeholder enums in it as the text that they are."""
        for mark, marked in self._marked.items():
            sql_type = sql_type if marked.type.labels else sql_type.replace(values.enum_of(mark), values.TEXT)
        return sql_type

    def with_typed_constants(self, connection: DuckDBPyConnection, sql: str) -> tuple[str, BoundPlan]:
        """DuckDB takes `r <= 'PG'` to compare texts, so a label beside its enum gets a cast to that enum."""
        plan = BoundPlan.of(connection, sql)
        for _ in range(_DEEPEST_NEST if any(marked.type.labels for marked in self._marked.values()) else 0):
            if not (casts := _in_every_copy(dict(self._labels(plan)), plan.parsed)):
                break
            text = sql.encode()
            for (start, length), sql_type in sorted(casts.items(), reverse=True):
                constant = text[start : start + length]
                text = b"%b cast(%b as %b) %b" % (text[:start], constant, sql_type.encode(), text[start + length :])
            plan = BoundPlan.of(connection, sql := text.decode())
        return sql, plan

    def refuse_unbound(self, error: str) -> None:
        """For a query that would be right if those columns were plain text."""
        if untyped := [marked.column for marked in self._marked.values() if not marked.type.labels]:
            described = " or ".join(_in_lower_case(column.described) for column in untyped)
            hint = "Cast the column to varchar to work with its text."
            raise ValueDoesNotFit(f"The query takes {described} for plain text: {error}", hint=hint)

    def check(self, plan: BoundPlan) -> None:
        uses = list(_uses(plan)) if self._marked else []
        of_text = {use for _, operand, use in uses if _has_text(operand)}
        for parent, operand, use in uses:
            if not (marked := self._mark(value := plan.uncast(operand))):
                continue
            is_text = self._mark(operand) is not marked
            if is_text and not _has_text(operand):
                _refuse(marked, f"compare with a {type_of(operand)['id']}")
            if not is_text and marked.type.labels:
                continue
            needs: set[_Use | None] = {use or (_Use.TEXT if is_text else _Use.ORDER)}
            # It is text from here on, so any comparison of text may be of it. Beside another word it is meant to be.
            if is_text and use is _Use.CARRY and not (marked.type.labels and _has_other_word(plan, parent, marked)):
                needs = of_text
            if _Use.ORDER in needs:
                _refuse(marked, "order beside text or another type" if marked.type.labels else "order")
            if _Use.EQUALITY in needs and not marked.type.has_equality:
                _refuse(marked, "compare")
            name = function_name(parent)
            if use is None and value is not operand and marked.type.ignores_case and name not in _CASELESS:
                _refuse(marked, "search")

    def _mark(self, node: Node) -> _Marked | None:
        labels = (tuple(info["values"]) for info in nodes(type_of(node)) if info.get("type") == "ENUM_TYPE_INFO")
        return next((self._marked[mark] for mark in labels if mark in self._marked), None)

    def _labels(self, plan: BoundPlan) -> Iterator[tuple[plans.Location, str]]:
        """The location of each constant that meets only one enum and others of its labels, and that enum."""
        for parent in nodes(plan.tree):
            if "expression_class" not in parent or _use(parent, "children", 1) not in (_Use.ORDER, _Use.CARRY):
                continue
            alike = [plan.uncast(operand) for operand in _alike(parent)]
            constants = [operand for operand in alike if plans.text_constant(operand) is not None]
            others = [operand for operand in alike if operand["type"] != "VALUE_CONSTANT"]
            marks = {self._mark(other) if type_of(other)["id"] == "ENUM" else None for other in others}
            labels = marked.type.labels if len(marks) == 1 and (marked := marks.pop()) else ()
            if all(plans.text_constant(constant) in labels for constant in constants):
                yield from ((plans.location(constant), values.enum_of(labels)) for constant in constants)


def check_spellings(
    connection: DuckDBPyConnection, sql: str, plan: BoundPlan, views: Collection[str], columns: Sequence[ViewColumn]
) -> None:
    """A UUID in capitals is the same UUID to its database, and another text to the engine.

    If the query has such a constant, a second plan with placeholders for the columns shows what it is compared with.
    """
    constants = {plans.text_constant(node) for node in nodes(plan.tree) if node.get("type") == "VALUE_CONSTANT"}
    suspects = [
        column for column in columns if any(right_spelling(column.source, text) for text in filter(None, constants))
    ]
    for type_name in {column.source.type_name for column in suspects}:
        alike = [column for column in suspects if column.source.type_name == type_name]
        types = {(column.view, column.name): column.placeholder([_SUSPECT]) for column in alike}
        with plans.placeholder_views(connection, views, types):
            marked = BoundPlan.of(connection, sql)
        for text in filter(None, constants if marked.error else _constants_beside_suspects(marked)):
            if right := right_spelling(alike[0].source, text):
                described = " or ".join([alike[0].described, *(_in_lower_case(other.described) for other in alike[1:])])
                raise ValueDoesNotFit(
                    f"{described} is compared as text, so {abbreviate(text)} would miss its value.",
                    hint=f"Write the value {right}.",
                )


def _constants_beside_suspects(plan: BoundPlan) -> Iterator[str | None]:
    for node in nodes(plan.tree):
        is_search = _FUNCTIONS.get(function_name(node)) is _Use.EQUALITY
        if is_search or str(node.get("comparison") or node.get("type")).startswith("COMPARE_"):
            sides = [list(_sources_of_value(plan, operand)) for operand in plans.operands(node)]
            for side in sides:
                if any(info.get("values") == [_SUSPECT] for source in side for info in nodes(type_of(source))):
                    # In `coalesce(bits, 'none') = 'none'`, the constant stands for no value of the column.
                    own = set(map(plans.text_constant, side))
                    yield from (text for each in sides for text in map(plans.text_constant, each) if text not in own)


def _sources_of_value(plan: BoundPlan, node: Node) -> Iterator[Node]:
    """The expression itself, or the parts that a CASE, a coalesce, a row or a list passes on."""
    node = plan.uncast(node)
    if node["type"] in ("CASE_EXPR", "OPERATOR_COALESCE") or function_name(node) in ("row", "list_value"):
        for part in _alike(node) or node["children"]:
            yield from _sources_of_value(plan, part)
    else:
        yield node


def _has_text(expression: Node) -> bool:
    return any(part.get("id") == "VARCHAR" for part in nodes(type_of(expression)))


def _in_lower_case(described: str) -> str:
    return described[0].lower() + described[1:]


def _uses(plan: BoundPlan) -> Iterator[tuple[Node, Node, _Use | None]]:
    """Each operand with its parent. The use is None in a function that is not listed."""
    # A correlated subquery is joined back on the outer query's own values, whose text will do for that.
    rejoined = {
        id(condition)
        for join in nodes(plan.tree)
        if join.get("type") == "LOGICAL_DELIM_JOIN"
        for condition in join.get("conditions", ())
        if condition.get("comparison") == "COMPARE_NOT_DISTINCT_FROM"
    }
    for parent in nodes(plan.tree):
        yield from ((parent, output, _Use.EQUALITY) for output in plans.compared_outputs(parent))
        is_added_cast = parent.get("type") == "OPERATOR_CAST" and not plan.is_written(parent)
        if id(parent) not in rejoined and not is_added_cast:
            for index, (key, operand) in enumerate(keyed_operands(parent)):
                yield parent, operand, _use(parent, key, index)


def _use(parent: Node, key: str, index: int) -> _Use | None:
    node_type, name = str(parent.get("comparison") or parent.get("type")), function_name(parent)
    if key in ("groups", "distinct_targets", "partitions") or node_type in _EQUALITIES:
        return _Use.EQUALITY
    if "null_order" in parent or node_type.startswith("COMPARE_"):
        return _Use.ORDER
    if node_type in ("OPERATOR_CAST", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        return _Use.TEXT
    use = _Use.CARRY if not name or (name in _PICKERS and not index) else _FUNCTIONS.get(name)
    is_distinct = parent.get("aggregate_type") == "DISTINCT" or parent.get("distinct")
    return _Use.EQUALITY if is_distinct and use is not _Use.ORDER else use


def _alike(parent: Node) -> list[Node]:
    """The operands that DuckDB gives one type."""
    if parent["type"] == "CASE_EXPR":
        return [*(case_check["then_expr"] for case_check in parent["case_checks"]), parent["else_expr"]]
    return [] if function_name(parent) in (*_PICKERS, "row", "struct_pack") else list(parent.get("children", ()))


def _has_other_word(plan: BoundPlan, parent: Node, marked: _Marked) -> bool:
    if "then_expr" in parent:
        parent = next(
            node for node in nodes(plan.tree) if any(check is parent for check in node.get("case_checks", ()))
        )
    operands = _alike(parent) if "expression_class" in parent else []
    words = map(plans.text_constant, map(plan.uncast, operands))
    return any(word is not None and word not in marked.type.labels for word in words)


def _in_every_copy(casts: Mapping[plans.Location, str], parsed: Node) -> dict[plans.Location, str]:
    """An expression that is both selected and grouped by is in the plan once, and must stay the same in the SQL."""

    def constants(expression: Node) -> list[plans.Location]:
        return [plans.location(node) for node in nodes(expression) if node.get("class") == "CONSTANT"]

    copies: dict[str, list[list[plans.Location]]] = {}
    for expression in nodes(parsed) if casts else ():
        if expression.get("class") not in (None, "CONSTANT") and casts.keys() & set(_own_constants(expression)):
            copies[without_locations(expression | {"alias": ""})] = []
    for expression in nodes(parsed) if copies else ():
        if "class" in expression and (key := without_locations(expression | {"alias": ""})) in copies:
            copies[key].append(constants(expression))
    found: dict[plans.Location, str] = {}
    for locations in (same for each in copies.values() for same in zip(*each, strict=True)):
        if sql_type := next((casts[location] for location in locations if location in casts), None):
            found |= dict.fromkeys(locations, sql_type)
    return found


def _own_constants(tree: Node | list[Node]) -> Iterator[plans.Location]:
    """The locations of those that are in no deeper expression."""
    for child in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(child, dict) and child.get("class") == "CONSTANT":
            yield plans.location(child)
        elif isinstance(child, list) or (isinstance(child, dict) and "class" not in child):
            yield from _own_constants(child)


def _refuse(marked: _Marked, verb: str) -> NoReturn:
    labels = ", ".join(map(abbreviate, marked.type.labels[:10]))
    as_text = f"cast({quote_name(marked.column.name)} as varchar) to work with its text."
    kind = f"{marked.column.described} is of the type {marked.type.name}"
    instead = f"Use it only with its own type or its labels, such as {labels}. Or write" if labels else "Write"
    raise ValueDoesNotFit(f"{kind}, which the engine cannot {verb} as its database does.", hint=f"{instead} {as_text}")
