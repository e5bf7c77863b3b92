"""A caller's SQL and parameters, as DuckDB is to run them."""

import re
from collections.abc import Sequence
from decimal import Decimal

from gds.errors import SqlError
from gds.resources.duckdb import values
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.relational import Parameter, RowParameter, Untyped
from gds.resources.sql.statement import SqlSyntax, Statement

SYNTAX = SqlSyntax(
    r"[eE]'(?:[^'\\]|\\.|'')*'?",
    r"'[^']*'?",
    r'"[^"]*"?',
    r"(?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?:(?P=tag)|\Z)",
    nested_comments=True,
    line_ends=r"\r\n",
)
_FRACTION = re.compile(r"\s*[-+]?(?=[0-9]*[.eE])([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")


def query_of(statement: Statement, parameters: Sequence[Parameter]) -> DuckDbQuery:
    untyped = {index: parameter for index, parameter in enumerate(parameters) if isinstance(parameter, Untyped)}
    fractions = {index: _number(parameter) for index, parameter in untyped.items() if _FRACTION.fullmatch(parameter)}
    return DuckDbQuery(statement, list(map(_literal, parameters)), fractions)


def _literal(parameter: Parameter) -> str:
    """DuckDB streams only a query that has no parameters."""
    match parameter:
        case None:
            return " null "
        case RowParameter():
            return values.literal(parameter.text)
        case str():
            return values.literal(parameter)
        case bytes():
            return f" unhex('{parameter.hex()}') "
        case bool():
            return f" {parameter} "
        case float():
            return f" cast('{parameter!r}' as double) "
    return _number(str(parameter))


def _number(text: str) -> str:
    """DuckDB would read a number with an exponent, or with too many digits, as a double."""
    number = Decimal(text)
    _, digits, exponent = number.as_tuple()
    if isinstance(exponent, str) or max(len(digits) + exponent, 1) + max(-exponent, 0) > values.MOST_DIGITS:
        raise SqlError(f"DuckDB cannot hold the parameter {text[:60]} exactly.", hint="Give it the type double.")
    return f"({number:f})"
