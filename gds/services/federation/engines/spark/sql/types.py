"""Maps DuckDB's types to Spark's. Every value of a query has DuckDB's type, on either engine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gds.errors import SqlError

TEXT, NULL, BOOLEAN, DOUBLE, INSTANT = "VARCHAR", '"NULL"', "BOOLEAN", "DOUBLE", "TIMESTAMP WITH TIME ZONE"
# Each has the letter of its family, which signatures use.
_TYPES = {
    BOOLEAN: ("b", "boolean"),
    "TINYINT": ("i", "tinyint"),
    "SMALLINT": ("i", "smallint"),
    "INTEGER": ("i", "int"),
    "BIGINT": ("i", "bigint"),
    "HUGEINT": ("n", "decimal(38,0)"),
    "FLOAT": ("f", "float"),
    DOUBLE: ("f", "double"),
    TEXT: ("s", "string"),
    "BLOB": ("x", "binary"),
    "DATE": ("d", "date"),
    "TIMESTAMP": ("t", "timestamp_ntz"),
    INSTANT: ("z", "timestamp_ltz"),
    "INTERVAL": ("v", "interval"),
    NULL: ("0", "void"),
}
_DECIMAL = re.compile(r"DECIMAL\(\d+,(\d+)\)")
# Spark reads more than these, but not as they are meant: it takes no notice of a BC.
DATETIME_PATTERN = r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,6})?(\+00)?)?"


@dataclass(frozen=True)
class SparkValue:
    """A translated expression, with its DuckDB type."""

    # In Spark's SQL. A constant that only DuckDB can hold has none.
    sql: str
    type: str
    # In DuckDB's SQL, if it is a constant.
    constant: str | None = None
    # If it is a literal in quotes, which takes the type of whatever it meets.
    string: str | None = None
    # If it is a source's own number, the most that it has.
    digits: int = 0

    def named(self, name: str) -> "SparkValue":
        """As a column of that name."""
        return SparkValue(name, self.type, digits=self.digits)

    @property
    def family(self) -> str:
        return _family_and_type(self.type)[0]

    @property
    def probe(self) -> str:
        """What stands for it when DuckDB is asked for the type of an expression."""
        return self.constant or ("null" if self.type == NULL else f"(select cast(null as {self.type}))")


def widest(alike: Sequence[SparkValue]) -> SparkValue:
    """The one with most digits, of values that have one type or are NULL."""
    return max(alike, key=lambda value: (value.type != NULL, value.digits))


def unsupported(construct: str) -> SqlError:
    return SqlError(
        f"A query on Spark may not use {construct}.",
        hint="Only what means the same on both engines is sent there. Write it another way, or ask a federation "
        "without `spark`.",
    )


def cast(sql: str, sql_type: str) -> str:
    return f"cast({sql} as {_family_and_type(sql_type)[1]})"


def string_literal(text: str) -> str:
    """Whatever could be an escape or a variable to Spark goes in hexadecimal."""
    return (
        f"'{text}'" if re.fullmatch(r"[\w %#.,:+-]*", text, re.ASCII) else f"cast(x'{text.encode().hex()}' as string)"
    )


def from_text(text: str, sql_type: str) -> str:
    """`text` is SQL for a value as `gds.rows` spells it."""
    if sql_type == "BLOB":
        return f"unhex(substr({text}, 3))"
    return text if sql_type == TEXT else cast(text, sql_type)


def to_text(value: SparkValue) -> str:
    """SQL for its text, for a web service."""
    if value.type == "BLOB":
        return f"concat(chr(92), 'x', lower(hex({value.sql})))"
    text = cast(value.sql, TEXT)
    return f"concat({text}, '+00')" if value.type == INSTANT else text


def scale_of(sql_type: str) -> int:
    return int(found[1]) if (found := _DECIMAL.fullmatch(sql_type)) else 0


def is_supported(sql_type: str) -> bool:
    return sql_type in _TYPES or bool(_DECIMAL.fullmatch(sql_type))


def _family_and_type(sql_type: str) -> tuple[str, str]:
    if not is_supported(sql_type):
        raise unsupported(f"the type {sql_type}")
    return _TYPES.get(sql_type) or ("n", sql_type.lower())
