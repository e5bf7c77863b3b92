"""SQL that turns the text of `gds.rows` into DuckDB's types where they hold it exactly, and back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gds.rows import DATED, FLOATS, Column, Kind

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

TEXT = "VARCHAR"
TYPES = {
    Kind.BOOLEAN: "BOOLEAN",
    Kind.SMALLINT: "SMALLINT",
    Kind.INTEGER: "INTEGER",
    Kind.BIGINT: "BIGINT",
    Kind.REAL: "FLOAT",
    Kind.DOUBLE: "DOUBLE",
    Kind.TEXT: TEXT,
    Kind.BINARY: "BLOB",
    Kind.DATE: "DATE",
    Kind.TIME: "TIME",
    Kind.TIMESTAMP: "TIMESTAMP",
    Kind.INSTANT: "TIMESTAMP WITH TIME ZONE",
}
_KINDS = {
    **{name: kind for kind, name in TYPES.items()},
    **dict.fromkeys(("TINYINT", "UTINYINT"), Kind.SMALLINT),
    **dict.fromkeys(("USMALLINT", "UINTEGER"), Kind.BIGINT),
    **dict.fromkeys(("UBIGINT", "HUGEINT", "UHUGEINT", "BIGNUM"), Kind.DECIMAL),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS"), Kind.TIMESTAMP),
}
MOST_DIGITS = 38
# With fewer, DuckDB keeps a product to 18 digits. With all 38, it rounds a finer number that meets the column.
LEAST_DIGITS = 19


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def enum_of(labels: Sequence[str]) -> str:
    """No label may have a NUL."""
    return "ENUM(" + ", ".join("'" + label.replace("'", "''") + "'" for label in labels) + ")"


def text_of(column: Column, values: str) -> str:
    """`values` is the SQL for a column of a batch."""
    return f"{values}.text" if column.loose else values


def from_text(text: str, sql_type: str, cast: str = "cast") -> str:
    if sql_type == TYPES[Kind.BINARY]:
        return f"unhex({text}[3:])"
    if _KINDS.get(sql_type) in DATED:
        text = rf"if(suffix({text}, ' BC'), regexp_replace({text}, '^(\S+)(.*) BC$', '\1 (BC)\2'), {text})"
    return f"{cast}({text} as {sql_type})"


def to_text(value: str, kind: Kind) -> str:
    text = f"cast({value} as varchar)"
    if kind is Kind.BOOLEAN:
        return f"{text}[1]"
    if kind is Kind.BINARY:
        return rf"'\x' || lower(hex({value}))"
    if kind is Kind.DECIMAL:
        return rf"regexp_replace({text}, '^(-?)\.', '\10.')"
    if kind in FLOATS:
        infinity = f"if({value} > 0, 'Infinity', '-Infinity')"
        return rf"if(isnan({value}), 'NaN', if(isinf({value}), {infinity}, regexp_replace({text}, '\.0$', '')))"
    if kind in DATED:
        return rf"regexp_replace({text}, ' \(BC\)(.*)', '\1 BC')"
    return text


def fits(text: str, kind: Kind) -> str:
    """Whether the type of a kind with one spelling holds a value. The first test is quick, and settles most."""
    if kind is Kind.BOOLEAN:
        return f"coalesce({text} in ('t', 'f'), true)"
    value = from_text(text, TYPES[kind], "try_cast")
    plain = rf"regexp_replace({text}, '(\.\d*[1-9])0+\b|\.0+\b', '\1')"
    return f"""if(cast(try_cast({text} as {TYPES[kind]}) as varchar) is not distinct from {text}, true,
                  {to_text(value, kind)} is not distinct from {plain})"""


def column_of(name: str, sql_type: "DuckDBPyType") -> Column:
    """A type that no kind stands for, such as a list or an interval, is DuckDB's text."""
    if sql_type.id == "decimal":
        precision, scale = (int(str(size)) for _, size in sql_type.children)
        return Column(name, Kind.DECIMAL, "DECIMAL", precision, scale)
    if sql_type.id == "enum":
        return Column(name, Kind.TEXT, "ENUM", labels=tuple(dict[str, Any](sql_type.children)["values"]))
    kind = _KINDS.get(str(sql_type), Kind.TEXT)
    # The sum of integers is a HUGEINT, and should reach a typed format as a number.
    is_whole = kind is Kind.DECIMAL and sql_type.id != "bignum"
    return Column(name, kind, str(sql_type), *((MOST_DIGITS, 0) if is_whole else (None, None)))
