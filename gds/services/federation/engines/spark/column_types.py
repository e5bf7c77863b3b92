"""The type that holds every value of a column. Each worker finds one for its partition, and the server for them all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gds.resources.duckdb import column_types, text_types, values
from gds.resources.duckdb.column_types import DIGITS_OF_A_DOUBLE, NoExactType
from gds.resources.duckdb.text_types import TextType, ViewColumn
from gds.resources.duckdb.worker import FileScan
from gds.rows import Column, text_and_strays
from gds.services.federation.engines.spark.sql import types

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_INTEGERS = {"SMALLINT", "INTEGER", "BIGINT"}


@dataclass(frozen=True)
class PartitionType:
    """The DuckDB type that holds all of a column's values in one partition, or in all."""

    type: str = types.TEXT
    # The most that a number has.
    digits: int = 0
    has_values: bool = False
    # If no type will do, a value that shows why.
    why_not: str = ""
    text_type: TextType | None = None

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> Self:
        return cls(**{**facts, "text_type": facts["text_type"] and TextType.from_dict(facts["text_type"])})

    @property
    def scale(self) -> int:
        return types.scale_of(self.type)


def of_file(
    connection: "DuckDBPyConnection", file: Path, index: int, declared: Column | None
) -> tuple[PartitionType, str]:
    """By the other engine's rules. Also gives DuckDB's SQL for each value, as text that Spark reads exactly."""
    try:
        holding = column_types.find_exact_type(connection, [file], index, declared)
    except NoExactType as why_not:
        return PartitionType(why_not=str(why_not)), "null"
    (column,) = (rows := FileScan(file, [index])).columns
    sql_type = types.TEXT if holding.text_type and not holding.element else holding.view_type or holding.sql_type
    if not types.is_supported(sql_type) or sql_type == "INTERVAL":
        return PartitionType(why_not=f"values of the type {sql_type}"), "null"
    kind = values.column_of("", connection.sqltype(sql_type)).kind

    def text(name: str) -> str:
        value = holding.value(file, column, values.text_of(column, name))
        return values.to_text(f"cast({value} as {sql_type})", kind)

    misfit = None
    if types.SparkValue("", sql_type).family in "dtz":
        connection.register("gds_dates", rows)
        asked = f"select min(v) from (select {text('c0')} as v from gds_dates) where not regexp_full_match(v, ?)"
        ((misfit,),) = connection.execute(asked, [types.DATETIME_PATTERN]).fetchall()
    has_values = any(text_and_strays(batch[0])[0].null_count < len(batch) for batch in rows.batches())
    why = f"the date '{misfit}'" if misfit else ""
    return PartitionType(sql_type, holding.digits, has_values, why, holding.text_type), text(f"c{index}")


def of_all(parts: Sequence[PartitionType]) -> PartitionType:
    """The type for all the partitions together. Raises NoExactType."""
    if why_not := next((part.why_not for part in parts if part.why_not), None):
        raise NoExactType(why_not)
    parts = [part for part in parts if part.has_values] or parts[:1]
    names = {re.sub(r"\(.*", "", part.type) for part in parts}
    whole, scale = max(max(part.digits - part.scale, 0) for part in parts), max(part.scale for part in parts)
    if len({part.type for part in parts}) == 1:
        text_type = text_types.common([part.text_type for part in parts])
        return PartitionType(parts[0].type, whole + scale, text_type=text_type)
    if names <= _INTEGERS:
        return PartitionType("BIGINT", whole)
    if names <= {*_INTEGERS, "DECIMAL"}:
        if whole + scale > values.MOST_DIGITS:
            raise NoExactType(f"numbers of {whole} digits and of {scale} places")
        return PartitionType(f"DECIMAL({max(whole + scale, values.LEAST_DIGITS)},{scale})", whole + scale)
    if names <= {*_INTEGERS, "DECIMAL", types.DOUBLE} and all(part.digits <= DIGITS_OF_A_DOUBLE for part in parts):
        return PartitionType(types.DOUBLE)
    if names == {"DATE", "TIMESTAMP"}:
        return PartitionType("TIMESTAMP")
    raise NoExactType(f"values of the types {' and '.join(sorted(names))}")


def view_column(view: str, name: str, described: str, column: Column, held: PartitionType) -> ViewColumn:
    """Spark has no enums, so there their order is as unknown as that of any other type that it takes as text."""
    text_type = held.text_type and replace(held.text_type, labels=())
    return ViewColumn(view, name, described, column, text_type)
