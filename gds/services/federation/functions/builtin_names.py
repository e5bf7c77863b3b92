"""The names that mean something in a query before any service is imported."""

from dataclasses import dataclass
from functools import cache

# DuckDB's parser turns these into something else, so its catalogue does not list them.
_REWRITTEN = ("date", "ifnull", "unlist")


@dataclass(frozen=True)
class BuiltinNames:
    keywords: frozenset[str]
    # Keywords, types and functions.
    taken: frozenset[str]
    # Functions that may give another result each time.
    volatile: frozenset[str]


@cache
def vocabulary() -> BuiltinNames:
    import duckdb
    from sqlglot.dialects import DuckDB

    with duckdb.connect(config={"threads": 1, "autoload_known_extensions": False}) as connection:
        functions = connection.execute("select function_name, stability from duckdb_functions()").fetchall()
        types = connection.execute("select type_name from duckdb_types()").fetchall()
        keywords = frozenset(it for (it,) in connection.execute("from duckdb_keywords() select #1").fetchall())
    # The planner would read a call of one of sqlglot's functions as that.
    parsed = [*DuckDB.parser_class.FUNCTIONS, *DuckDB.parser_class.FUNCTION_PARSERS]
    names = [*(name for name, *_ in functions + types), *keywords, *parsed, *_REWRITTEN]
    volatile = frozenset(name for name, stability in functions if stability == "VOLATILE")
    return BuiltinNames(keywords, frozenset(name.lower() for name in names), volatile)
