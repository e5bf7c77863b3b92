"""The list of all that a query on Spark may hold. tests/federation/spark compares each entry on the two engines."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gds.services.federation.engines.spark.sql.types import string_literal, unsupported

Node = dict[str, Any]


@dataclass(frozen=True)
class FunctionSignature:
    """One form of a DuckDB function, and its translation."""

    # A pattern of the arguments' families (see `types`). A + follows an integer constant above 0, and a = follows 0.
    takes: str
    # In Spark's SQL. It is then cast to the type that DuckDB gives the call. An aggregate's OVER goes at `{over}`.
    sql: str
    # What the arguments are cast to first: the call's "own" type, their "common" one, or the type named.
    through: str | None = None


_INT, _COUNT = "i[+=]?", "i[+=]"
_EXACT, _NUMBER, _ANY = "[in][+=]?", "[inf][+=]?", "[binfsxdtz][+=]?"
_SPACES = string_literal(" \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))))
# Spark's upper and lower depend on a letter's neighbours, may give several for one, and use another Unicode version.
_UPPER, _LOWER = "translate({0}, {upper})", "translate({0}, {lower})"
# DuckDB's has no escape character unless it is given one.
_LIKE = "{0} like replace({1}, chr(92), repeat(chr(92), 2))"
_ILIKE = _LIKE.format(_LOWER, _LOWER.replace("{0}", "{1}"))
_ROUND = "coalesce(nanvl(round({0} * 1e{n}d, 0) / 1e{n}d + 0 * ({0} * 1e{n}d), null), {0})"
DATE_PARTS = {
    **{part: f"{part}({{0}})" for part in ("year", "quarter", "month", "day", "dayofyear")},
    **{part: f"{part}(cast({{0}} as timestamp_ntz))" for part in ("hour", "minute", "second")},
    "week": "weekofyear({0})",
    "isodow": "weekday({0}) + 1",
}


def _arithmetic(sign: str) -> list[FunctionSignature]:
    sql = f"{{0}} {sign} {{1}}"
    return [
        FunctionSignature(_INT * 2, sql, "own"),
        FunctionSignature(_EXACT * 2, sql),
        FunctionSignature(_NUMBER * 2, sql, "own"),
    ]


def _trim(side: str) -> list[FunctionSignature]:
    return [
        FunctionSignature("s", f"trim({side} {_SPACES} from {{0}})"),
        FunctionSignature("ss", f"trim({side} {{1}} from {{0}})"),
    ]


def _rounding(name: str, step: str) -> list[FunctionSignature]:
    return [FunctionSignature("n", f"{name}({{0}})"), FunctionSignature(_NUMBER, f"rint({{0}}) {step}", "own")]


_SCALARS: dict[str, list[FunctionSignature]] = {
    "+": [
        *_arithmetic("+"),
        FunctionSignature("d" + _INT, "date_add({0}, cast({1} as int))"),
        FunctionSignature("[dt]v", "cast({0} as timestamp_ntz) + {1}"),
    ],
    "-": [
        *_arithmetic("-"),
        FunctionSignature(_NUMBER, "- {0}"),
        FunctionSignature("d" + _INT, "date_sub({0}, cast({1} as int))"),
        FunctionSignature("dd", "datediff({0}, {1})"),
        FunctionSignature("[dt]v", "cast({0} as timestamp_ntz) - {1}"),
    ],
    "*": _arithmetic("*"),
    # To divide by zero gives an infinity or NaN.
    "/": [
        FunctionSignature(_NUMBER + r"i\+", "{0} / {1}", "own"),
        FunctionSignature(_NUMBER * 2, "coalesce(try_divide({0}, {1}), {0} * pow({1}, -1))", "own"),
    ],
    "//": [FunctionSignature(_INT * 2, "{0} div {1}", "own")],
    "% mod": [FunctionSignature(_EXACT * 2, "{0} % {1}")],
    "abs": [FunctionSignature(_NUMBER, "abs({0})")],
    "round": [
        FunctionSignature(_EXACT, "round({0})"),
        FunctionSignature("f", "round({0})", "DOUBLE"),
        FunctionSignature(_EXACT + _COUNT, "round({0}, {n})"),
        FunctionSignature("f" + _COUNT, _ROUND, "DOUBLE"),
    ],
    "floor": _rounding("floor", "- if(rint({0}) > {0}, 1, 0)"),
    "ceil ceiling": _rounding("ceil", "+ if(rint({0}) < {0}, 1, 0)"),
    "sqrt": [FunctionSignature(_NUMBER, "sqrt({0})", "DOUBLE")],
    "least": [FunctionSignature(f"({_ANY}|0){{2,}}", "least({all})", "common")],
    "greatest": [FunctionSignature(f"({_ANY}|0){{2,}}", "greatest({all})", "common")],
    "||": [FunctionSignature("[si][+=]?" * 2, "concat({all})", "VARCHAR")],
    "concat": [FunctionSignature("([si][+=]?)+", "concat_ws('', {all})", "VARCHAR")],
    "length len char_length": [FunctionSignature("s", "length({0})")],
    "lower": [FunctionSignature("s", _LOWER)],
    "upper": [FunctionSignature("s", _UPPER)],
    "substring substr": [FunctionSignature(rf"si\+({_COUNT})?", "substring({all})")],
    "left": [FunctionSignature("s" + _COUNT, "left({all})")],
    "right": [FunctionSignature("s" + _COUNT, "right({all})")],
    "trim": _trim("both"),
    "ltrim": _trim("leading"),
    "rtrim": _trim("trailing"),
    "replace": [FunctionSignature("sss", "replace({all})")],
    "contains": [FunctionSignature("ss", "contains({all})")],
    "starts_with prefix": [FunctionSignature("ss", "startswith({all})")],
    "ends_with suffix": [FunctionSignature("ss", "endswith({all})")],
    "strpos instr position": [FunctionSignature("ss", "instr({all})")],
    "~~": [FunctionSignature("ss", _LIKE)],
    "!~~": [FunctionSignature("ss", f"not ({_LIKE})")],
    "~~*": [FunctionSignature("ss", _ILIKE)],
    "!~~*": [FunctionSignature("ss", f"not ({_ILIKE})")],
    **{name: [FunctionSignature("[dt]", sql)] for name, sql in DATE_PARTS.items()},
    # Only of constants, which DuckDB works out. INTERVAL is made of these.
    "to_years to_months to_weeks to_days to_hours to_minutes to_seconds trunc": [],
}
SCALARS = {name: forms for names, forms in _SCALARS.items() for name in names.split()}

_SUM_OF_INTEGERS = "sum({distinct}cast({0} as decimal(38,0))){over}"
_SUM, _OVER_COUNT = "sum({distinct}{0}){over}", " / nullif(count({distinct}{0}){over}, 0)"
AGGREGATES = {
    "count_star": [FunctionSignature("", "count(*){over}")],
    "count": [FunctionSignature("", "count(*){over}"), FunctionSignature(_ANY, "count({distinct}{0}){over}")],
    "sum": [FunctionSignature(_INT, _SUM_OF_INTEGERS), FunctionSignature("[nf]", _SUM)],
    # Spark's own would round to a few more places than the column has.
    "avg": [
        FunctionSignature(_INT, f"cast({_SUM_OF_INTEGERS} as double){_OVER_COUNT}"),
        FunctionSignature("[nf]", f"cast({_SUM} as double){_OVER_COUNT}"),
    ],
    **{name: [FunctionSignature(_ANY, f"{name}({{0}}){{over}}")] for name in ("min", "max")},
    "any_value": [FunctionSignature(_ANY, "min({0}){over}")],
    **{name: [FunctionSignature("b", f"{name}({{0}}){{over}}")] for name in ("bool_and", "bool_or")},
}
# They have no frame.
WINDOWS = {
    **{name: [FunctionSignature("", f"{name}(){{over}}")] for name in ("row_number", "rank", "dense_rank")},
    **{name: [FunctionSignature(f"{_ANY}({_COUNT})?", f"{name}({{all}}){{over}}")] for name in ("lag", "lead")},
}
# `expressions` rewrites these in terms of the rest.
REWRITTEN = ("if", "nullif", "date_part", "date_trunc", "like_escape")
TRUNCATIONS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")

# From which families to which, and how.
CASTS = [
    ("[bi]", "i", "{0}"),
    ("n", "i", "round({0})"),
    ("f", "i", "rint({0})"),
    ("[in]", "n", "{0}"),
    ("[inf]", "f", "{0}"),
    ("[bi]", "s", "{0}"),
    ("i", "b", "{0}"),
    ("[dtz]", "[dtz]", "{0}"),
    ("0", ".", "{0}"),
]
COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "is distinct from",
    "COMPARE_NOT_DISTINCT_FROM": "is not distinct from",
}
JOINS = {"INNER": "join", "LEFT": "left join", "RIGHT": "right join", "FULL": "full join"}
BOUNDS = {
    "UNBOUNDED_PRECEDING": "unbounded preceding",
    "UNBOUNDED_FOLLOWING": "unbounded following",
    "CURRENT_ROW_RANGE": "current row",
    "CURRENT_ROW_ROWS": "current row",
    "EXPR_PRECEDING_ROWS": "{} preceding",
    "EXPR_FOLLOWING_ROWS": "{} following",
}

# For each node of DuckDB's tree, by its class or else its type, the parts that may be filled in.
_CALL = "function_name qualified_name arguments distinct"
_PARTS = {
    "SELECT_NODE": "modifiers cte_map select_list from_table where_clause group_expressions group_sets having",
    "SET_OPERATION_NODE": "modifiers cte_map setop_all children",
    "DISTINCT_MODIFIER": "",
    "ORDER_MODIFIER": "orders",
    "LIMIT_MODIFIER": "limit offset",
    **dict.fromkeys(("ORDER_DEFAULT", "ASCENDING", "DESCENDING"), "null_order expression"),
    "EMPTY": "",
    "BASE_TABLE": "table_name qualified_name column_name_alias",
    "EXPRESSION_LIST": "values",
    "JOIN": "left right condition using_columns is_implicit nearest_count nearest_order_type",
    "SUBQUERY": "subquery child column_name_alias",
    "STAR": "relation_name exclude_list columns",
    "COLUMN_REF": "column_names",
    "CONSTANT": "literal",
    "CAST": "child type_expr",
    "TYPE": "type_name qualified_name children",
    "COMPARISON": "left right",
    "BETWEEN": "input lower upper",
    "CONJUNCTION": "children",
    "OPERATOR": "children",
    "CASE": "case_checks else_expr",
    "FUNCTION": f"{_CALL} schema is_operator filter order_bys",
    "WINDOW": f"{_CALL} partitions orders start_expr end_expr",
}
_COMMON_PARTS = ("class", "type", "alias", "query_location", "query_location_length")
_CHOICES: dict[str, Collection[str]] = {
    "aggregate_handling": ("STANDARD_HANDLING", "FORCE_AGGREGATES"),
    "setop_type": ("UNION", "INTERSECT", "EXCEPT"),
    "limit_type": ("ROW_COUNT",),
    "join_type": JOINS,
    "ref_type": ("REGULAR", "CROSS"),
    "subquery_type": ("SCALAR", "EXISTS", "ANY"),
    "comparison_type": ("INVALID", "COMPARE_EQUAL"),
    "start": BOUNDS,
    "end": BOUNDS,
    "exclude_clause": ("NO_OTHER",),
}
_TYPES_OF_CLASS: dict[str, Collection[str]] = {
    "COMPARISON": COMPARISONS,
    "OPERATOR": ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE", "COMPARE_IN"),
}
_WORDS = {
    "distinct_on_targets": "DISTINCT ON",
    "replace_list": "* REPLACE",
    "rename_list": "* RENAME",
    "expr": "COLUMNS",
    "try_cast": "TRY_CAST",
    "filter_expr": "FILTER in a window",
    "RECURSIVE_CTE_NODE": "WITH RECURSIVE",
}


def check(node: Node, own_functions: Collection[str]) -> None:
    """Refuse an object of DuckDB's tree that is not on the list, as far as that can be told without types."""
    if not (kind := node.get("class") or node.get("type")):
        return
    if kind not in _PARTS:
        raise unsupported(_describe(kind) + (f" {node['function']['function_name']}()" if "function" in node else ""))
    if name := node.get("function_name", "").lower():
        lists = (AGGREGATES, WINDOWS) if kind == "WINDOW" else (SCALARS, AGGREGATES, REWRITTEN, own_functions)
        if not any(name in names for names in lists) or node.get("schema") not in (None, "", "main"):
            raise unsupported(describe_call(".".join(node["qualified_name"]["path"])))
        if node.get("order_bys", {}).get("orders"):
            raise unsupported(f"ORDER BY inside {name}()")
    if node["type"] not in _TYPES_OF_CLASS.get(kind, [node["type"]]):
        raise unsupported(_describe(node["type"]))
    if node.get("group_sets", []) not in ([], [list(range(len(node.get("group_expressions", []))))]):
        raise unsupported("GROUPING SETS, ROLLUP or CUBE")
    for part, value in node.items():
        if part in _CHOICES:
            if value not in _CHOICES[part]:
                raise unsupported(f"{_describe(value)} as the {part.replace('_', ' ')}")
        elif value and part not in _COMMON_PARTS and part not in _PARTS[kind].split():
            raise unsupported(_describe(part))


def describe_call(name: str) -> str:
    return f"{name}()" if name[0].isalpha() else f"the operator {name}"


def _describe(word: str) -> str:
    return _WORDS.get(word) or word.removeprefix("OPERATOR_").replace("_", " ").upper()
